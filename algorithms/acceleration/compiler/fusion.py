"""Groups maps into kernels, each of which finishes a row while that is in registers or in L1.

Every map is seen as [rows, width]. It joins the last kernel that it depends on, if it has as many
rows, and takes from that kernel only what belongs to the same row.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from planfleet.algorithms.acceleration.compiler.program import LONGEST_ROW, Map, Node, Product
from planfleet.algorithms.acceleration.recording import Call
from planfleet.algorithms.acceleration.views import View

LEAST_WIDTH = 16
"""A narrower row leaves lanes idle."""


class Access(NamedTuple):
    """How a kernel walks through a buffer."""

    buffer: int
    dtype: torch.dtype
    offset: int
    rows: tuple[tuple[int, int], ...]
    """The size and stride of each dimension that the rows span, outermost first."""
    step: int
    """Along a row. With 0, the row has one value."""
    width: int


class Statement(NamedTuple):
    """One operation within a kernel."""

    node: Map
    width: int
    out: Access
    inputs: tuple[Access, ...]


@dataclass(eq=False)
class Kernel:
    """Operations that are fused into one pass over the same rows."""

    rows: int
    statements: list[Statement] = field(default_factory=list)

    @property
    def reads(self) -> list[Access]:
        """From memory, since the kernel has not made them itself."""
        made, found = set(), []
        for statement in self.statements:
            found += [access for access in statement.inputs if access not in made]
            made.add(statement.out)
        return found

    @property
    def writes(self) -> list[Access]:
        return [statement.out for statement in self.statements]

    def admits(self, new: Statement) -> bool:
        for old in self.statements:
            if old.width != new.width and max(old.width, new.width) > LONGEST_ROW:
                return False
            if 0 < old.node.partials != new.node.partials > 0:
                return False
            for access in (*new.inputs, new.out):
                if access.buffer == old.out.buffer and (access != old.out or old.node.partials):
                    return False
            if any(own.buffer == new.out.buffer and own != new.out for own in old.inputs):
                return False
        return True


Step = Kernel | Product | Call


def fuse(nodes: Iterable[Node]) -> list[Step]:
    steps: list[Step] = []
    last_write, last_use = dict[int, int](), dict[int, int]()
    for node in nodes:
        after = [last_write.get(view.buffer, -1) for view in node.reads]
        place = max(after + [last_use.get(view.buffer, -1) for view in node.writes])
        if not isinstance(node, Map):
            steps.append(node)
            place = len(steps) - 1
        elif place < 0 or not _join(steps[place], node):
            width = _natural_width(node)
            steps.append(Kernel(node.out.size // width, [_statement(node, width)]))
            place = len(steps) - 1
        for view in (*node.reads, *node.writes):
            last_use[view.buffer] = max(last_use.get(view.buffer, -1), place)
        last_write |= {view.buffer: place for view in node.writes}
    return steps


def _join(step: Step, node: Map) -> bool:
    if not isinstance(step, Kernel) or node.out.size % step.rows:
        return False
    width, natural = node.out.size // step.rows, _natural_width(node)
    if node.reduction and not node.partials:
        fits = width == natural
    else:
        fits = _longest_width(node) % width == width % node.group == 0
    if not fits or width < min(natural, LEAST_WIDTH):
        return False
    if joins := step.admits(statement := _statement(node, width)):
        step.statements.append(statement)
    return joins


def _longest_width(node: Map) -> int:
    """The most elements that lie at even steps in all its operands."""
    return min(_merged(view)[-1][0] for view in (node.out, *node.inputs))


def _natural_width(node: Map) -> int:
    """That of the last dimension, or of several where that would leave lanes idle."""
    width, longest = 1, _longest_width(node)
    for size in reversed(node.out.shape):
        if width < min(LEAST_WIDTH, longest):
            width *= size
    return width


def _merged(view: View) -> Sequence[tuple[int, int]]:
    """The size and stride of each dimension, with those that continue each other as one."""
    dims: list[tuple[int, int]] = []
    for size, stride in zip(view.shape, view.strides, strict=True):
        if dims and dims[-1][1] == size * stride:
            size *= dims.pop()[0]
        dims.append((size, stride))
    return dims


def _statement(node: Map, width: int) -> Statement:
    def access(view: View) -> Access:
        *rows, (size, step) = _merged(view)
        if size > width:
            rows.append((size // width, step * width))
        step = 1 if view.size == 1 else step
        return Access(view.buffer, view.dtype, view.offset, tuple(rows), step, width if step else 1)

    return Statement(node, width, access(node.out), tuple(map(access, node.inputs)))
