"""The few kinds of work that a replay does, and a list of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from planfleet.algorithms.acceleration.recording import Call, Recording
from planfleet.algorithms.acceleration.views import View

LONGEST_ROW = 4096
"""The longest row whose values a kernel keeps on its stack."""
VALUES_PER_THREAD = 2**14
_MOST_UNROLLED = 5
_STAGE = 1024


class Reduction(NamedTuple):
    """How the values along a row are combined into one."""

    join: str
    """A function in `vectors.h`."""
    start: str


SUM = Reduction("plus", "splat(0)")
MAX = Reduction("maximum", "splat(-inf)")
MIN = Reduction("minimum", "splat(inf)")


@dataclass(frozen=True)
class Map:
    """`out = formula(*inputs)` for each element. All have one shape, outermost dimension first.

    With a `reduction`, `out` has a stride of 0 along the dimensions that are joined.
    """

    out: View
    formula: str
    """C++ in which `{0}`, `{1}` and so on are the inputs."""
    inputs: tuple[View, ...]
    reduction: Reduction | None = None
    finish: str = "{0}"
    """In a reduction along rows alone, the formula that is applied to each row's result."""
    partials: int = 0
    """In any other reduction, how many threads each fill their own copy of `out`."""
    group: int = 1
    """The formula combines this many neighbouring lanes."""

    @property
    def reads(self) -> Sequence[View]:
        return self.inputs

    @property
    def writes(self) -> Sequence[View]:
        return [self.out]


@dataclass(frozen=True)
class Product:
    """`out = a @ b`, of [count, rows, columns] each. Without `a`, it packs `b` into `out`."""

    out: View
    a: View | None
    b: View
    packed: View | None = None
    """Read in place of `b`."""

    @property
    def reads(self) -> Sequence[View]:
        return [*filter(None, [self.a, self.packed or self.b])]

    @property
    def writes(self) -> Sequence[View]:
        return [self.out]


Node = Map | Product | Call
Operand = View | float


class Program:
    """A recording as a list of maps, products and calls of torch, with the sizes of its buffers."""

    def __init__(self, recording: Recording, threads: int | None) -> None:
        """`threads` are a CPU's, and None for a GPU."""
        self.nodes: list[Node] = []
        self.nbytes, self.threads = list(recording.nbytes), threads

    def new(self, shape: Sequence[int]) -> View:
        self.nbytes.append(4 * math.prod(shape))
        return View.dense(len(self.nbytes) - 1, torch.float32, shape)

    def map(
        self, formula: str, *operands: Operand, out: View | None = None, group: int = 1
    ) -> View:
        formula, inputs = _inlined(formula, operands)
        out = out or self.new(_common_shape(inputs))
        if out.size:
            first, *others = _in_memory_order(out, [out, *inputs], out.shape)
            self.nodes.append(Map(first, formula, tuple(others), group=group))
        return out

    def reduce(
        self,
        reduction: Reduction,
        dims: Sequence[int] | None,
        formula: str,
        *operands: Operand,
        out: View | None = None,
        finish: str = "{0}",
    ) -> View:
        """Along `dims`, or else all. Unless `out` is given, they stay with a size of 1."""
        formula, inputs = _inlined(formula, operands)
        shape = _common_shape(inputs)
        gone = {dim % len(shape) for dim in dims or range(len(shape))} if shape else set()
        kept = [1 if dim in gone else size for dim, size in enumerate(shape)]
        given = out = out or self.new(kept)
        if len(out.shape) < len(shape):
            own = iter(range(len(out.shape)))
            out = out.permute([None if dim in gone else next(own) for dim in range(len(shape))])
        inputs = [view.expand(shape) for view in inputs]
        joined = [dim for dim in gone if shape[dim] > 1]
        if not joined:
            self.map(finish.format(f"({formula})"), *inputs, out=out)
        elif len(joined) == 1 and shape[joined[0]] <= _MOST_UNROLLED:
            self._unroll(reduction, joined[0], formula, inputs, out, finish)
        elif self.threads is None:
            self._in_stages(reduction, joined, formula, inputs, out, finish)
        else:
            self._loop(reduction, self.threads, formula, inputs, out, finish)
        return given

    def _unroll(
        self, how: Reduction, dim: int, formula: str, inputs: list[View], out: View, finish: str
    ) -> None:
        text, slices = "", list[View]()
        for index in range(inputs[0].shape[dim]):
            term = formula.format(*(f"{{{len(slices) + n}}}" for n in range(len(inputs))))
            text = f"{how.join}({text}, {term})" if text else term
            slices += [view.narrow(dim, index, 1) for view in inputs]
        self.map(finish.format(text), *slices, out=out)

    def _in_stages(
        self,
        how: Reduction,
        dims: list[int],
        formula: str,
        inputs: list[View],
        out: View,
        finish: str,
    ) -> None:
        """Each stage makes rows of the longest dimension that is left."""
        shape = inputs[0].shape
        dim = max(dims, key=shape.__getitem__)
        if shape[dim] > LONGEST_ROW and (inner := math.gcd(shape[dim], _STAGE)) > _MOST_UNROLLED:
            inputs = [view.split(dim, inner) for view in inputs]
            out, dims = out.split(dim, 1), [dim, dim + 1, *(own + (own > dim) for own in dims)]
            self.reduce(how, dims, formula, *inputs, out=out, finish=finish)
        elif len(dims) > 1:
            self.reduce(
                how, dims, "{0}", self.reduce(how, [dim], formula, *inputs), out=out, finish=finish
            )
        else:
            order = [*(own for own, size in enumerate(shape) if size > 1 and own != dim), dim]
            first, *others = (view.expand(shape).permute(order) for view in (out, *inputs))
            self.nodes.append(Map(first, formula, tuple(others), how, finish))

    def _loop(
        self, how: Reduction, threads: int, formula: str, inputs: list[View], out: View, finish: str
    ) -> None:
        shape = inputs[0].shape
        leader = min(inputs, key=lambda view: view.strides.count(0))
        first, *others = _in_memory_order(leader, [out, *inputs], shape)
        if all(first.strides[:-1]) and not first.strides[-1] and first.shape[-1] <= LONGEST_ROW:
            self.nodes.append(Map(first, formula, tuple(others), how, finish))
            return
        shared = leader.size >= max(2 * VALUES_PER_THREAD, 8 * threads * out.size)
        partials = self.new([threads if shared else 1, *out.shape])
        first, *others = _in_memory_order(leader, [partials.select(0, 0), *inputs], shape)
        self.nodes.append(Map(first, formula, tuple(others), how, partials=partials.shape[0]))
        self.reduce(how, [0], "{0}", partials, out=out, finish=finish)


def literal(value: float) -> str:
    return f"splat(float({float(value)!r}))"


def _inlined(formula: str, operands: Sequence[Operand]) -> tuple[str, list[View]]:
    """With the numbers among the operands written into the formula."""
    views = list(dict.fromkeys(own for own in operands if isinstance(own, View)))
    terms = (f"{{{views.index(o)}}}" if isinstance(o, View) else literal(o) for o in operands)
    return formula.format(*terms), views


def _common_shape(views: Sequence[View]) -> list[int]:
    dims = range(-max((len(view.shape) for view in views), default=0), 0)
    return [max(view.shape[dim] for view in views if -dim <= len(view.shape)) for dim in dims]


def _in_memory_order(leader: View, views: Sequence[View], shape: Sequence[int]) -> list[View]:
    """With their dimensions in the order of the leader's strides, and none of size 1."""
    strides = leader.expand(shape).strides
    dims = [dim for dim, size in enumerate(shape) if size > 1]
    if all(strides[dim] for dim in dims):
        dims.sort(key=lambda dim: -strides[dim])
    return [view.expand(shape).permute(dims or [None]) for view in views]
