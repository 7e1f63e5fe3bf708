"""A GPU's steps on a CPU: its kernels built by g++, in any order that its streams allow."""

import ctypes
import random
from pathlib import Path

from planfleet.algorithms.acceleration.cuda import kernels
from planfleet.algorithms.acceleration.cuda.schedule import schedule
from planfleet.algorithms.acceleration.cuda.steps import Pass, Steps
from planfleet.algorithms.acceleration.tape import build

STREAMS = 4
_ENTRY = (
    'extern "C" void run_{0}(int b, int t, long long* a) {{ launch<planfleet::{0}>(b, t, a); }}'
)


class EmulatedGraph:
    def __init__(self, recording):
        self._steps, self._draw = Steps(recording), random.Random(0)
        self._turns = schedule(self._steps.uses, self._steps.kept, STREAMS)
        launches = [step for step in self._steps.steps if isinstance(step, kernels.Launch)]
        texts = dict.fromkeys(launch.text for launch in launches)
        source, names = kernels.source(texts)
        header = Path(__file__).with_suffix(".h").read_text()
        library = build._loaded("\n".join([header, source, *map(_ENTRY.format, names)]), ["-O0"])
        self._functions = {
            text: library[f"run_{name}"] for text, name in zip(texts, names, strict=True)
        }

    def replay(self):
        work = Pass(self._steps, "cpu", self._launch)
        for index in self._order():
            work.free(self._turns[index].frees)
            work.run(self._steps.steps[index])
        self.result = work.result()

    def release(self):
        pass

    def _order(self):
        """On a GPU a capture fixes each draw of noise. Here they must keep their order."""
        queues = [
            [n for n, turn in enumerate(self._turns) if turn.stream == s] for s in range(STREAMS)
        ]
        draws = [n for n, step in enumerate(self._steps.steps) if getattr(step, "is_random", False)]
        done = set()

        def is_ready(index):
            earlier = [n for n in draws if n < index] if index in draws else []
            return done.issuperset(self._turns[index].waits + earlier)

        while ready := [queue for queue in queues if queue and is_ready(queue[0])]:
            done.add(index := self._draw.choice(ready).pop(0))
            yield index
        assert len(done) == len(self._turns)

    def _launch(self, launch, addresses):
        arguments = (ctypes.c_int64 * (1 + len(addresses)))(launch.rows, *addresses)
        self._functions[launch.text](launch.blocks, launch.threads, arguments)
