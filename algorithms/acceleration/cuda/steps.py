"""A recording as kernels, products and calls of torch, and the memory of one pass through them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from planfleet.algorithms.acceleration.compiler import codegen, passes
from planfleet.algorithms.acceleration.compiler.fusion import Kernel, fuse
from planfleet.algorithms.acceleration.compiler.lowering import lower
from planfleet.algorithms.acceleration.compiler.program import Product
from planfleet.algorithms.acceleration.compiler.recomputing import recomputed
from planfleet.algorithms.acceleration.cuda import kernels, layout
from planfleet.algorithms.acceleration.cuda.kernels import Launch
from planfleet.algorithms.acceleration.cuda.schedule import Use
from planfleet.algorithms.acceleration.recording import Call, Recording
from planfleet.algorithms.acceleration.trees import leaves, mapped
from planfleet.algorithms.acceleration.views import View

Step = Launch | Product | Call


class Steps:
    """What a GPU runs for a recording, in order, with the buffers that each step uses."""

    def __init__(self, recording: Recording, fused: bool = True) -> None:
        self.recording, self.nbytes = recording, recording.nbytes
        self.kept = {*(view.buffer for view in leaves(View, recording.result)), *recording.lasting}
        self.steps: list[Step] = list(recording.calls)
        self.uses = [_use(call) for call in recording.calls]
        if fused:
            self._fuse()

    def _fuse(self) -> None:
        program = lower(self.recording, threads=None)
        nodes = passes.without_transposing(program.nodes, self.recording.lasting)
        nodes = recomputed(passes.without_dead(nodes, self.kept), self.kept)
        nodes = layout.with_padding(program, passes.without_dead(nodes, self.kept))
        steps = fuse(map(layout.in_short_rows, nodes))
        codes = codegen.generate(steps, self.kept)
        self.nbytes, self.steps, self.uses = program.nbytes, [], []
        for step in steps:
            reads, writes = _use(step)
            if isinstance(step, Kernel):
                self.steps.append(kernels.launch(step, codes[step]))
                writes &= {access.buffer for access in codes[step].pointers}
            else:
                self.steps.append(step)
            self.uses.append(Use(reads, writes))


def _use(step: Kernel | Product | Call) -> Use:
    return Use({view.buffer for view in step.reads}, {view.buffer for view in step.writes})


class Pass:
    """One run through the steps. A buffer is made by the first step that uses it."""

    def __init__(
        self, steps: Steps, device: str, launch: Callable[[Launch, Sequence[int]], None]
    ) -> None:
        self._steps, self._device, self._launch = steps, device, launch
        lasting = steps.recording.lasting.items()
        self._storages = {buffer: tensor.untyped_storage() for buffer, tensor in lasting}

    @torch.no_grad()
    def run(self, step: Step) -> None:
        if isinstance(step, Launch):
            addresses = [
                self._storage(own.buffer).data_ptr() + own.offset * own.dtype.itemsize
                for own in step.pointers
            ]
            self._launch(step, addresses)
        elif isinstance(step, Product):
            a, b, out = mapped(View, self._tensor, (step.a, step.b, step.out))
            torch.mm(a[0], b[0], out=out[0]) if len(out) == 1 else torch.bmm(a, b, out=out)
        else:
            args, kwargs = mapped(View, self._tensor, (step.args, step.kwargs))
            results: list[Any] = leaves(object, step.function(*args, **kwargs))
            for view, result in zip(step.results, results, strict=True):
                if view is not None:
                    self._storages.setdefault(view.buffer, result.untyped_storage())

    def free(self, buffers: Sequence[int]) -> None:
        for buffer in buffers:
            del self._storages[buffer]

    def result(self) -> Any:
        return mapped(View, self._tensor, self._steps.recording.result)

    def _tensor(self, view: View) -> Tensor:
        return view.on(self._storage(view.buffer))

    def _storage(self, buffer: int) -> torch.UntypedStorage:
        if buffer not in self._storages:
            device = "cpu" if buffer in self._steps.recording.on_host else self._device
            self._storages[buffer] = torch.UntypedStorage(self._steps.nbytes[buffer], device=device)
        return self._storages[buffer]
