"""Writes what torch and our kernels do, while it is entered, as one C++ function."""

import ctypes
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

from planfleet.algorithms.kernels import operations
from planfleet.algorithms.kernels.operations import Unrecordable

_COMPUTED = {torch.float32: "float", torch.bool: "bool", torch.int64: "long long"}
_COPIED = {
    torch.float64: "double",
    torch.int32: "int",
    torch.int8: "signed char",
    torch.uint8: "unsigned char",
}
"""Observations may come in these, and be converted."""
_TYPES = _COMPUTED | _COPIED
_SCALARS = {ctypes.c_int64: "long long", ctypes.c_float: "float"}
_MOST_NUMBERS = 2**16
"""Beyond this in one operation, torch's vector code gains more than its call costs."""
_UNSET = {"min": -math.inf, "max": math.inf}


class NoPeeking(TorchFunctionMode):
    """Values that leave torch unseen by its dispatcher would be constants on a tape."""

    def __torch_function__(self, call: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        packs = call in (torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor)
        listed = [
            part for part in (*args, *(kwargs or {}).values()) if not isinstance(part, Tensor)
        ]
        if call in (Tensor.tolist, Tensor.numpy, Tensor.__array__) or (
            packs and _pytree.tree_any(torch.is_tensor, listed)
        ):
            raise Unrecordable(call)
        return call(*args, **kwargs or {})


class Recorder(TorchDispatchMode):
    """The function takes `addresses`. They start with the inputs', which a caller may replace."""

    def __init__(self, inputs: Iterable[Tensor]) -> None:
        super().__init__()
        self.addresses: list[int] = []
        self.owners: list[object] = []
        """Of the memory that the function uses. Keep them as long as it."""
        self._places: dict[int, int] = {}
        self._lines: list[str] = []
        for tensor in inputs:
            self._places[tensor.data_ptr()] = self._add(tensor.data_ptr(), tensor)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or torch would import it, which takes seconds.

    def source(self) -> str:
        return "\n".join([operations.PRELUDE, 'extern "C" void run(void** p) {', *self._lines, "}"])

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = op.overloadpacket.__name__.removesuffix("_"), kwargs or {}
        with self:
            if name in operations.COMPOSED:
                return operations.COMPOSED[name](*args, **kwargs)
            # Such as `reshape` in inference mode, which may be a view or a copy.
            if (out := op.decompose(*args, **kwargs)) is not NotImplemented:
                return out
        schema = op._schema.arguments
        given = {"alpha": 1} | {each.name: each.default_value for each in schema} | kwargs
        given |= {each.name: value for each, value in zip(schema, args, strict=False)}
        writes = name in operations.ELEMENTWISE or name in operations.REDUCTIONS
        writes |= name == "index"
        names = op.is_view or name in operations.WITHOUT_EFFECT
        if not (writes or names) or given.get("rounding_mode"):
            raise Unrecordable(op)

        out = op(*args, **kwargs)
        if name == "lift_fresh":  # A new constant, which must survive changes to the result.
            out = out.clone()
        if name in operations.ELEMENTWISE:
            self._loop(out, operations.ELEMENTWISE[name], given)
        elif name in operations.REDUCTIONS:
            self._reduce(out, *operations.REDUCTIONS[name], given["self"], given.get("dim"))
        elif name == "index":
            self._gather(out, *args)
        elif name in operations.WITHOUT_EFFECT:
            self._pointer(out)  # A kernel may reach it through a table.
        return out

    def note_kernel(self, kernel: Any, arguments: Sequence[Any]) -> None:
        """`kernel` is a function of ctypes."""
        types = ", ".join(_SCALARS.get(kind, "void*") for kind in kernel.argtypes)
        values = ", ".join(map(self._argument, arguments))
        self._lines.append(f"((void (*)({types})){self._argument(kernel)})({values});")

    def _argument(self, value: Any) -> str:
        if isinstance(value, Tensor):
            return self._pointer(value)
        if value is None or isinstance(value, int | float):
            return _literal(value or 0)
        return f"p[{self._add(ctypes.cast(value, ctypes.c_void_p).value or 0, value)}]"

    def _reduce(self, out: Tensor, start: str, step: str, x: Tensor, dims: Any) -> None:
        gone = {dim % max(x.ndim, 1) for dim in dims or range(x.ndim)}
        kept = out.view([1 if dim in gone else size for dim, size in enumerate(x.shape)])
        first = x[tuple(slice(1 if dim in gone else None) for dim in range(x.ndim))]
        self._loop(kept, start, {"first": first})
        self._loop(spread := kept.expand(x.shape), step, {"out": spread, "self": x})

    def _gather(self, out: Tensor, x: Tensor, indices: Sequence[Any]) -> None:
        """`x[..., numbers]`. On tape, a number that is out of range wraps around."""
        *others, numbers = indices
        if others != [None] * (x.ndim - 1) or numbers.dtype != torch.int64:
            raise Unrecordable("an index other than numbers in the last dimension")
        first = x[..., 0][(..., *[None] * numbers.ndim)]
        given = {"first": first, "i": numbers, "n": x.shape[-1], "stride": x.stride(-1)}
        self._loop(out, "(&{first})[({i} % {n} + {n}) % {n} * {stride}]", given)

    def _loop(self, out: Tensor, formula: str, given: Mapping[str, Any]) -> None:
        if out.numel() > _MOST_NUMBERS:
            raise Unrecordable(f"an operation on {out.numel()} numbers")
        axes = [axis for axis, size in enumerate(out.shape) if size != 1]

        def number(value: Any) -> str:
            if not isinstance(value, Tensor):
                return _literal(value)
            if value.dtype in _COPIED and formula not in ("{self}", "{src}"):
                raise Unrecordable(f"arithmetic in {value.dtype}")
            strides = value.expand(out.shape).stride()
            index = " + ".join(f"{strides[axis]} * i{axis}" for axis in axes)
            return f"{self._pointer(value)}[{index or 0}]"

        used = {name: value for name, value in given.items() if f"{{{name}}}" in formula}
        terms = {name: number(_UNSET[name] if v is None else v) for name, v in used.items()}
        loops = "".join(f"for (int i{a} = 0; i{a} < {out.shape[a]}; ++i{a}) " for a in axes)
        self._lines.append(f"{loops}{number(out)} = {formula.format_map(terms)};")

    def _pointer(self, tensor: Tensor) -> str:
        if tensor.dtype not in _TYPES or not tensor.is_cpu:
            raise Unrecordable(f"a tensor of {tensor.dtype} on {tensor.device}")
        storage = tensor.untyped_storage()
        if (address := storage.data_ptr()) not in self._places:
            self._places[address] = self._add(address, storage)
        return f"(({_TYPES[tensor.dtype]}*)p[{self._places[address]}] + {tensor.storage_offset()})"

    def _add(self, address: int, owner: object) -> int:
        self.addresses.append(address)
        self.owners.append(owner)
        return len(self.addresses) - 1


def _literal(value: float) -> str:
    if isinstance(value, int):
        return f"({int(value)})" if value else "0"
    return f"({value!r}f)".replace("inff", "infinity").replace("nanf", "0 * infinity")
