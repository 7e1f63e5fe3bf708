"""Turns recorded operations into a program's nodes. Any that has no rule stays a call to torch."""

import math
import string
from collections.abc import Callable
from typing import Any

import torch

from planfleet.algorithms.acceleration.compiler import composites, formulas
from planfleet.algorithms.acceleration.compiler.codegen import C_TYPES
from planfleet.algorithms.acceleration.compiler.program import Program
from planfleet.algorithms.acceleration.recording import Call, Recording
from planfleet.algorithms.acceleration.views import View

_EXACT = (torch.float32, torch.bool)
"""The types whose every value a kernel's floats can hold, and that it computes in."""
_UNSET = {"min": -math.inf, "max": math.inf}
_MOST_JOINED = 4
_ANY_TYPE = formulas.FILLS | formulas.COPIES


def lower(recording: Recording, threads: int | None) -> Program:
    program = Program(recording, threads)
    for call in recording.calls:
        is_torchs = getattr(call.function, "namespace", None) == "aten"
        is_left = not is_torchs or (threads is None and _stays_whole_on_a_gpu(call, recording))
        if is_left or not any(rule(program, call) for rule in _RULES):
            program.nodes.append(call)
    return program


def _stays_whole_on_a_gpu(call: Call, recording: Recording) -> bool:
    """Torch takes a list of tensors in one launch, and can read a scalar from the host."""
    if call.name.startswith(("_foreach", "_fused")):
        return True
    if call.name in ("cat", "stack") and len(call.reads) > _MOST_JOINED:
        return True
    return any(view.buffer in recording.on_host for view in (*call.reads, *call.writes))


def _elementwise(program: Program, call: Call) -> bool:
    given, out = {"alpha": 1} | call.arguments(), call.writes[0]
    formula = _formula(call, given, out.dtype)
    if formula is None or given.get("rounding_mode"):
        return False
    names = [name for _, name, _, _ in string.Formatter().parse(formula) if name]
    operands = [_UNSET[name] if given[name] is None else given[name] for name in names]
    for view in operands:
        if isinstance(view, View) and not _is_readable(view, out):
            return False
    program.map(
        formula.format(**{name: f"{{{names.index(name)}}}" for name in names}), *operands, out=out
    )
    return True


def _formula(call: Call, given: dict[str, Any], dtype: torch.dtype) -> str | None:
    name, types = call.name, {view.dtype for view in call.reads}
    if name in _ANY_TYPE and dtype in (*_EXACT, torch.bfloat16):
        cast = {torch.bool: "truth({} != 0)", torch.bfloat16: "to_bfloat16({})"}.get(dtype, "{}")
        return cast.format(_ANY_TYPE[name])
    if name == "mul" and dtype == torch.bool:
        name = "logical_and"
    if name in formulas.PREDICATES:
        return formulas.PREDICATES[name] if dtype in _EXACT and types <= {*_EXACT} else None
    if dtype != torch.float32:
        return None
    if name == "pow" and isinstance(given["self"], View):
        return formulas.POWERS.get(given["exponent"])
    return formulas.ARITHMETIC.get(name)


def _is_readable(view: View, out: View) -> bool:
    """A kernel may read what it writes only element by element."""
    return view.dtype in C_TYPES and (view.buffer != out.buffer or view == out)


def _composite(program: Program, call: Call) -> bool:
    rule = composites.RULES.get(call.name)
    views = [*call.reads, *call.writes]
    if rule is None or "out" in call.kwargs or not _computes_in_floats(call):
        return False
    if call.name != "cat" and not all(view.size for view in views):
        return False
    return rule(program, *call.results, **call.arguments()) is not NotImplemented


def _computes_in_floats(call: Call) -> bool:
    given, made = ({view.dtype for view in views} for views in (call.reads, call.writes))
    if call.name == "sum" and given == {torch.bool}:  # A count, which a float holds up to 2^24.
        return made == {torch.int64} and call.reads[0].size < 2**24
    allowed = _EXACT if call.name in ("cat", "stack") else [torch.float32]
    return given | made <= {*allowed}


_RULES: list[Callable[[Program, Call], bool]] = [_elementwise, _composite]
