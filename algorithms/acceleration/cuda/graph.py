"""Captures a recording's steps on several streams, and replays them."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch

from planfleet.algorithms.acceleration.comparison import taken_back
from planfleet.algorithms.acceleration.compiler import BuildError
from planfleet.algorithms.acceleration.cuda import nvrtc
from planfleet.algorithms.acceleration.cuda.kernels import Launch
from planfleet.algorithms.acceleration.cuda.schedule import schedule
from planfleet.algorithms.acceleration.cuda.steps import Pass, Steps
from planfleet.algorithms.acceleration.recording import ONE_THREAD, Recording
from planfleet.common.reports import log

_STREAMS = 8


class CudaGraph:
    """A recording as one CUDA graph. Each replay overwrites `result`."""

    result: Any

    def __init__(self, recording: Recording, device: str) -> None:
        self._recording, self._device, self._steps = recording, device, Steps(recording)
        try:
            with torch.cuda.device(device):
                nvrtc.build(step.text for step in self._steps.steps if isinstance(step, Launch))
        except BuildError as error:
            log.warning("Compiling failed, so the GPU runs unfused operations: %s", error)
            self._steps = Steps(recording, fused=False)
        self._turns = schedule(self._steps.uses, self._steps.kept, _STREAMS)
        self.capture()

    def capture(self) -> None:
        """With the precision that torch's products have now. It changes no state."""
        self._graph, self.result = torch.cuda.CUDAGraph(), None
        for generator in self._recording.generators.values():
            if generator.device.type == "cuda":
                self._graph.register_generator_state(generator)
        with ONE_THREAD, torch.cuda.device(self._device):
            first = _streams(torch.cuda.current_device())[0]
            with taken_back(self._recording), _alone_on(first):
                self._run()  # Torch's libraries set themselves up for each stream.
            # Other threads may be copying the next batches.
            options: dict[str, Any] = {"capture_error_mode": "thread_local"}
            with _alone_on(first), torch.cuda.graph(self._graph, stream=first, **options):
                self.result = self._run()

    def replay(self) -> None:
        self._graph.replay()

    def release(self) -> None:
        """A graph keeps its memory."""

    def _run(self) -> Any:
        first, *others = streams = _streams(torch.cuda.current_device())
        work, ends = Pass(self._steps, self._device, nvrtc.run), list[torch.cuda.Event]()
        for stream in others:
            stream.wait_stream(first)
        try:
            for step, turn in zip(self._steps.steps, self._turns, strict=True):
                with torch.cuda.stream(stream := streams[turn.stream]):
                    for other in turn.waits:
                        stream.wait_event(ends[other])
                    work.free(turn.frees)
                    work.run(step)
                    ends.append(stream.record_event())
        finally:
            for stream in others:
                first.wait_stream(stream)
        return work.result()


@contextlib.contextmanager
def _alone_on(stream: torch.cuda.Stream) -> Iterator[None]:
    """It also restores the current stream after a capture that fails."""
    torch.cuda.synchronize()
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        torch.cuda.synchronize()


@functools.cache
def _streams(device: int) -> list[torch.cuda.Stream]:
    """The same for all graphs, since cuBLAS keeps a workspace for each stream that it has met."""
    return [torch.cuda.Stream(device) for _ in range(_STREAMS)]
