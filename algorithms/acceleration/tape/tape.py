"""A recording as a list of native steps on fixed memory, and their replay."""

import ctypes
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from planfleet.algorithms.acceleration.compiler import codegen, passes
from planfleet.algorithms.acceleration.compiler.fusion import Access, Kernel, Step, fuse
from planfleet.algorithms.acceleration.compiler.lowering import lower
from planfleet.algorithms.acceleration.compiler.program import VALUES_PER_THREAD, Product
from planfleet.algorithms.acceleration.compiler.recomputing import recomputed
from planfleet.algorithms.acceleration.recording import Call, Recording, aten
from planfleet.algorithms.acceleration.tape import arena, build
from planfleet.algorithms.acceleration.trees import leaves, mapped
from planfleet.algorithms.acceleration.views import View
from planfleet.common.machine import cpu_count

_MULTIPLICATIONS_PER_THREAD = 2**19
_LEAST_OFFERED = 2**23
"""Multiplications of a product for which a learner with one thread wakes a helper."""


class Tape:
    """A recording as native steps on a CPU. Each replay overwrites `result`.

    If the recording changes no state, then what follows from weights alone, such as their packed
    form, is computed again only after a change that torch knows of. One through `.data` is missed.
    """

    def __init__(self, recording: Recording) -> None:
        self._lasting, self._threads = recording.lasting, torch.get_num_threads()
        self._has_helper = bool(recording.state) and cpu_count() > 1
        weights = {} if recording.state else _weights(recording)
        self._watched, self._versions = list(weights.values()), [-1]
        self._changed = [recording.lasting[view.buffer] for view in recording.state]
        results = {view.buffer for view in leaves(View, recording.result)}
        needed, constant = {*results, *recording.lasting}, {*weights, *recording.literals}

        program = lower(recording, self._threads)
        nodes = passes.without_transposing(program.nodes, recording.lasting)
        nodes = recomputed(passes.without_dead(nodes, needed), needed)
        nodes = passes.with_packing(program, passes.without_dead(nodes, needed), constant)
        preparation, others = map(fuse, passes.split_invariant(nodes, constant, recording.lasting))
        steps = preparation + others
        self._codes = codegen.generate(steps, needed)
        bodies = dict.fromkeys(build.body(code) for code in self._codes.values())
        self._kernels = dict(zip(bodies, build.kernels(list(bodies)), strict=True))

        uses = [self._buffers(step) - recording.lasting.keys() for step in steps]
        prepared = set[int]().union(*uses[: len(preparation)])
        kept = (results - recording.lasting.keys()) | prepared
        self._offsets, nbytes = arena.lay_out(uses, program.nbytes, kept)
        self._arena = arena.Block(nbytes)
        self._prepare, self._calls = self._link(preparation), self._link(others)
        self.result = mapped(View, self._tensor, recording.result)

    def replay(self) -> None:
        if (versions := [tensor._version for tensor in self._watched]) != self._versions:
            for call in self._prepare:
                call()
            self._versions = versions
        for call in self._calls:
            call()
        if self._changed:  # Another tape may have packed them.
            torch.autograd.graph.increment_version(self._changed)

    def release(self) -> None:
        """Gives its memory back until the next replay. `result` is lost."""
        self._arena.release()
        self._versions = [-1]

    def _buffers(self, step: Step) -> set[int]:
        if isinstance(step, Kernel):
            return {access.buffer for access in self._codes[step].pointers}
        return {view.buffer for view in (*step.reads, *step.writes)}

    def _link(self, steps: Sequence[Step]) -> list[Callable[[], object]]:
        """One call for each run of native steps, and one for each operation left to torch."""
        calls: list[Callable[[], object]] = []
        for is_torchs, group in itertools.groupby(steps, lambda step: isinstance(step, Call)):
            some: list[Any] = list(group)
            calls += map(self._bind, some) if is_torchs else [_Native(map(self._entry, some))]
        return calls

    def _bind(self, call: Call) -> Callable[[], object]:
        args, kwargs = mapped(View, self._tensor, (call.args, call.kwargs))
        if call.function in (aten.mm.default, aten.bmm.default):  # Those in bfloat16 are large.
            return partial(getattr(torch, call.name), *args, out=self._tensor(call.writes[0]))
        given = {view.buffer for view in call.reads}
        places = [
            (index, self._tensor(view))
            for index, view in enumerate(call.results)
            if view and view.buffer not in given
        ]
        return partial(_call_into, partial(call.function, *args, **kwargs), places)

    def _entry(self, step: Kernel | Product) -> tuple[int, int, bool, list[int]]:
        """A `Step` of `runtime.cpp`."""
        if isinstance(step, Kernel):
            code = self._codes[step]
            values = step.rows * max(statement.width for statement in step.statements)
            fixed = max(statement.node.partials for statement in step.statements)
            parts = fixed or self._parts(values // VALUES_PER_THREAD)
            arguments = [step.rows, *map(self._address, code.pointers)]
            return self._kernels[build.body(code)], parts, False, arguments
        (count, depth, width), height = step.b.shape, step.out.shape[1]
        arguments = [count, height, width, depth, step.packed is not None]
        for view in (step.a or step.b, step.packed or step.b, step.out):
            arguments += [self._address(view), *view.strides]
        if step.a is None:
            return build.address("pack"), 1, False, arguments
        parts = self._parts(step.out.size * depth // _MULTIPLICATIONS_PER_THREAD)
        offered = self._has_helper and step.out.size * depth >= _LEAST_OFFERED
        return build.address("multiply"), parts, offered, arguments

    def _parts(self, most: int) -> int:
        return min(max(most, 1), self._threads)

    def _place(self, buffer: int) -> tuple[torch.UntypedStorage, int]:
        if buffer in self._lasting:
            return self._lasting[buffer].untyped_storage(), 0
        return self._arena.storage, self._offsets[buffer]

    def _tensor(self, view: View) -> Tensor:
        return view.on(*self._place(view.buffer))

    def _address(self, view: View | Access) -> int:
        storage, start = self._place(view.buffer)
        return storage.data_ptr() + start + view.offset * view.dtype.itemsize


class _Native:
    """Steps that `run` in `runtime.cpp` makes in one call."""

    def __init__(self, entries: Any) -> None:
        self._arguments, table = [], []
        for *fields, arguments in entries:
            self._arguments.append(own := (ctypes.c_int64 * len(arguments))(*arguments))
            table += [*fields, ctypes.addressof(own)]
        self._steps = (ctypes.c_int64 * len(table))(*table), ctypes.c_int64(len(self._arguments))
        self._run = build.runtime().run

    def __call__(self) -> None:
        self._run(*self._steps)


def _call_into(call: Callable[[], Any], places: Sequence[tuple[int, Tensor]]) -> None:
    results: list[Any] = leaves(object, call())
    for index, place in places:
        place.copy_(results[index])


def _weights(recording: Recording) -> dict[int, Tensor]:
    """The lasting tensors that are no arguments, and whose changes torch counts."""
    lasting = recording.lasting.items()
    return {n: own for n, own in lasting if n >= recording.inputs and not own.is_inference()}
