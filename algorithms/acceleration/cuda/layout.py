"""Rewrites that give nodes the shapes on which a GPU is fast."""

import math
from collections.abc import Sequence
from dataclasses import replace

from planfleet.algorithms.acceleration.compiler.fusion import LEAST_WIDTH
from planfleet.algorithms.acceleration.compiler.program import (
    LONGEST_ROW,
    Map,
    Node,
    Product,
    Program,
)
from planfleet.algorithms.acceleration.views import View

_ALIGNED = 4
_LEAST_PADDED = 2**26
"""Multiplications of a product that gains more than its copies cost."""
_SHORT_ROW = 512


def with_padding(program: Program, nodes: Sequence[Node]) -> list[Node]:
    """cuBLAS takes over twice as long for a product with a side that is no multiple of 4."""
    program.nodes, copies = [], dict[int, dict[tuple[View, int], View]]()

    def padded(view: View, inner: int) -> View:
        """With zeros along `inner`. Along its other side the padding only reaches padding."""
        if _is_aligned(view):
            return view
        known = copies.setdefault(view.buffer, {})
        if (view, inner) not in known:
            count, size = view.shape[0] if view.strides[0] else 1, view.shape[inner]
            wider = _aligned_like(program, view.narrow(0, 0, count))
            program.map("splat(0)", out=wider.narrow(inner, size, wider.shape[inner] - size))
            program.map("{0}", view.narrow(0, 0, count), out=_corner(wider, view))
            known[view, inner] = wider.expand([view.shape[0], *wider.shape[1:]])
        return known[view, inner]

    for node in nodes:
        if (
            isinstance(node, Product)
            and node.a
            and node.out.size * node.a.shape[2] >= _LEAST_PADDED
        ):
            out = node.out if _is_aligned(node.out) else _aligned_like(program, node.out)
            program.nodes.append(Product(out, padded(node.a, 2), padded(node.b, 1)))
            if out != node.out:
                program.map("{0}", _corner(out, node.out), out=node.out)
        else:
            program.nodes.append(node)
        for view in node.writes:
            copies.pop(view.buffer, None)
    return program.nodes


def in_short_rows(node: Node) -> Node:
    """A row has one block of threads at most, so a long one would leave the GPU idle."""
    if not isinstance(node, Map) or node.reduction:
        return node
    width = 1
    for dim, size in reversed(list(enumerate(node.out.shape))):
        inner = math.gcd(size, 1 << (_SHORT_ROW // width).bit_length() - 1)
        if width * size > LONGEST_ROW and width * inner >= LEAST_WIDTH:
            out, *inputs = (view.split(dim, inner) for view in (node.out, *node.inputs))
            return replace(node, out=out, inputs=tuple(inputs))
        if (width := width * size) >= LEAST_WIDTH:
            break
    return node


def _is_aligned(matrices: View) -> bool:
    return not any(size % _ALIGNED for size in matrices.shape[1:])


def _aligned_like(program: Program, matrices: View) -> View:
    """New ones, in rows or in columns as those are."""
    order = [0, 2, 1] if matrices.strides[1] < matrices.strides[2] else [0, 1, 2]
    count, *sides = matrices.permute(order).shape
    return program.new([count, *(size + -size % _ALIGNED for size in sides)]).permute(order)


def _corner(wider: View, matrices: View) -> View:
    return wider.narrow(1, 0, matrices.shape[1]).narrow(2, 0, matrices.shape[2])
