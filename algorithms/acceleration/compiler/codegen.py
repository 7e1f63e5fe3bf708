"""Writes a kernel as C++ for one row `r`, in terms that `vectors.h` and `rows.cuh` both define.

Its number of rows and its addresses are arguments, so one text serves every layer of a width.
"""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch

from planfleet.algorithms.acceleration.compiler.fusion import Access, Kernel, Statement, Step

C_TYPES = {
    torch.float32: "float",
    torch.float64: "double",
    torch.bfloat16: "BFloat16",
    torch.bool: "unsigned char",
    torch.uint8: "unsigned char",
    torch.int8: "signed char",
    torch.int16: "short",
    torch.uint16: "unsigned short",
    torch.int32: "int",
    torch.int64: "Size",
}


class Code(NamedTuple):
    """A kernel's source text, and the memory that it takes pointers to."""

    pointers: list[Access]
    """Named p0, p1 and so on."""
    start: list[str]
    """Before a CPU thread's first row."""
    row: list[str]


def generate(steps: Sequence[Step], needed: Collection[int]) -> dict[Kernel, Code]:
    """A result reaches memory only if its buffer is `needed`, or a later step reads it."""
    codes, live = {}, set(needed)
    for step in reversed(steps):
        if isinstance(step, Kernel):
            writer, last = _Writer(), {statement.out: statement for statement in step.statements}
            for own in step.statements:
                writer.add(own, own.out.buffer in live and last[own.out] is own)
            codes[step] = writer.code()
        live.update(view.buffer for view in step.reads)
    return codes


class _Loop:
    """One pass along a row."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.before, self.body, self.after = list[str](), list[str](), list[str]()

    def lines(self) -> list[str]:
        width = self.width
        count = f"const int n = {width} % kLanes && {width} - c < kLanes ? {width} - c : kLanes;"
        head = f"UNROLLED for (Size c = 0; c < {width}; c += kLanes) {{"
        return [*self.before, head, count, *self.body, "}", *self.after]


class _Value(NamedTuple):
    """A variable in a kernel's source."""

    name: str
    loop: _Loop
    """Where it is made."""


class _Writer:
    """Writes the source of one kernel."""

    def __init__(self) -> None:
        self._pointers: dict[Access, str] = {}
        self._values: dict[Access, _Value] = {}
        self._saved: set[str] = set()
        self._start, self._loops = list[str](), list[_Loop]()
        self._names = 0

    def code(self) -> Code:
        row = [line for loop in self._loops for line in loop.lines()]
        return Code(list(self._pointers), self._start, row)

    def add(self, statement: Statement, stored: bool) -> None:
        node, out, loop = statement.node, statement.out, self._loop_for(statement)
        value = node.formula.format(*(self._read(access, loop) for access in statement.inputs))
        name = self._new_name()
        if node.reduction is None:
            loop.body.append(f"const Vec {name} = {value};")
            if stored:
                loop.body.append(f"store({self._place(out)}, {out.step}, n, {name});")
            self._values[out] = _Value(name, loop)
            return
        join, start = node.reduction
        if not out.step:
            loop.before.append(f"Vec {name} = {start};")
            loop.body.append(f"{name} = {join}({name}, first(n, {value}, {start}));")
            loop.after.append(f"{name} = fold<{join}>({name});")
            value = name
        if node.partials:
            self._accumulate(statement, value, loop)
            return
        loop.after.append(f"{name} = {node.finish.format(name)};")
        if stored:
            loop.after.append(f"store({self._place(out)}, 0, 1, {name});")
        self._values[out] = _Value(name, loop)

    def _accumulate(self, statement: Statement, value: str, loop: _Loop) -> None:
        """Over the rows, in memory of this thread's own."""
        assert statement.node.reduction is not None
        out, (join, start) = statement.out, statement.node.reduction
        size = out.width * math.prod(size for size, stride in out.rows if stride)
        place = f"{self._place(out)} + part * {size}"
        own = f"{self._pointers[out]}[part * {size} + i]"
        self._start.append(f"for (Size i = 0; i < {size}; ++i) {own} = {start}[0];")
        if out.step:
            place += f", {out.step}, n"
            loop.body.append(f"store({place}, {join}(load({place}), {value}));")
        else:
            loop.after.append(f"*({place}) = {join}(splat(*({place})), {value})[0];")

    def _loop_for(self, statement: Statement) -> _Loop:
        """The current one, unless it has another width or has yet to finish a row's result."""
        loop = self._loops[-1] if self._loops else None
        known = [
            self._values[own] for own in statement.inputs if own in self._values and not own.step
        ]
        if loop is None or loop.width != statement.width or any(own.loop is loop for own in known):
            self._loops.append(loop := _Loop(statement.width))
        return loop

    def _read(self, access: Access, loop: _Loop) -> str:
        if access not in self._values:
            name, place = self._new_name(), self._place(access)
            if access.step:
                loop.body.append(f"const Vec {name} = load({place}, {access.step}, n);")
            else:
                loop.before.append(f"const Vec {name} = splat(*({place}));")
            return name
        name, origin = self._values[access]
        if origin is loop or not access.step:
            return name
        if name not in self._saved:
            self._saved.add(name)
            origin.before.append(f"Vec {name}s[({origin.width} + kLanes - 1) / kLanes];")
            origin.body.append(f"{name}s[c / kLanes] = {name};")
        return f"{name}s[c / kLanes]"

    def _place(self, access: Access) -> str:
        terms, inner = [self._pointers.setdefault(access, f"p{len(self._pointers)}")], 1
        for number, (size, stride) in reversed(list(enumerate(access.rows))):
            if stride:
                terms.append(f"r / {inner}{f' % {size}' if number else ''} * {stride}")
            inner *= size
        if access.step and not access.rows:  # A lone row, written as the first of many.
            terms.append(f"r / 1 * {access.width}")
        return " + ".join(terms + [f"c * {access.step}"] * bool(access.step))

    def _new_name(self) -> str:
        self._names += 1
        return f"v{self._names}"
