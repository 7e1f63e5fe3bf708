"""Writes down the operations of one call, the backward pass included, and the memory they use."""

import functools
import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tag, Tensor, UntypedStorage
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from planfleet.algorithms.acceleration.trees import leaves, mapped
from planfleet.algorithms.acceleration.views import View

R = TypeVar("R")

aten = torch.ops.aten
ONE_THREAD = threading.RLock()
_ALLOCATIONS = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_active = ContextVar["_Recorder | None"]("recorder", default=None)


class Uncapturable(Exception):
    """The function does something that a replay could not. The message says what."""


class Call(NamedTuple):
    """An operation of torch, or an `opaque` function. Views stand for its tensors."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: tuple[View | None, ...]
    writes: tuple[View, ...]
    """Its new results, and the arguments that it changes."""

    @property
    def name(self) -> str:
        """Without its overload, and the same in place or not."""
        return self.function.__name__.partition(".")[0].removesuffix("_")

    @property
    def reads(self) -> list[View]:
        return leaves(View, (self.args, self.kwargs))

    @property
    def is_random(self) -> bool:
        return Tag.nondeterministic_seeded in getattr(self.function, "tags", ())

    def arguments(self) -> dict[str, Any]:
        """By their names in torch's schema, with the defaults."""
        schema = self.function._schema.arguments
        given = {each.name: value for each, value in zip(schema, self.args, strict=False)}
        return {each.name: each.default_value for each in schema} | given | self.kwargs


@dataclass
class Recording:
    """The operations that one call of a function made, and the memory that they used."""

    inputs: int
    """The first so many buffers hold the call's arguments."""
    calls: list[Call] = field(default_factory=list)
    nbytes: list[int] = field(default_factory=list)
    """The size of each buffer."""
    lasting: dict[int, Tensor] = field(default_factory=dict)
    """A tensor in each buffer that the call did not make itself."""
    places: dict[int, tuple[UntypedStorage, int]] = field(default_factory=dict)
    """Where each of those was when the call met it: its storage, and its own address."""
    literals: dict[int, bytes] = field(default_factory=dict)
    """The contents of those among them that come from `torch.tensor`."""
    on_host: set[int] = field(default_factory=set)
    """In a call on a GPU, the buffers that are not."""
    generators: dict[int, torch.Generator] = field(default_factory=dict)
    result: Any = None

    @property
    def state(self) -> list[View]:
        """What the call changes, and leaves changed."""
        written = (view for call in self.calls for view in call.writes)
        return [view for view in dict.fromkeys(written) if view.buffer in self.lasting]

    def tensor(self, view: View) -> Tensor:
        return view.on(self.lasting[view.buffer].untyped_storage())

    def has_moved(self) -> bool:
        """As by `tensor.data = ...`, `to` or `share_memory`."""
        pairs = zip(self.lasting.values(), self.places.values(), strict=True)
        return any(tensor.data_ptr() != place[1] for tensor, place in pairs)

    def difference(self, other: "Recording") -> str | None:
        """The first operation that is not the same in both, with the same constants and memory."""
        for ours, theirs in zip(self.calls, other.calls, strict=False):
            if self._described(ours) != other._described(theirs):
                return ours.name
        same = len(self.calls) == len(other.calls) and repr(self.result) == repr(other.result)
        return None if same else "return"

    def _described(self, call: Call) -> tuple[Any, ...]:
        lasting = [view.buffer for view in call.reads if view.buffer in self.lasting]
        places = [self.literals.get(n) or self.places[n][1] for n in lasting]
        given = mapped(torch.Generator, _identity, (call.args, call.kwargs))
        return call.function, mapped(float, repr, given), places  # NaN equals itself as text.


def _identity(generator: Any) -> int:
    """torch may wrap the same generator in a new Python object."""
    return generator._cdata


def record(
    function: Callable[[], R], inputs: Sequence[Tensor], device: str
) -> tuple[R, Recording, str | None]:
    """Makes the call as usual. Also returns why it could not be replayed, if so."""
    recorder = _Recorder(inputs, torch.device(device))
    token = _active.set(recorder)
    try:
        with recorder, _HostReads(recorder):
            result = function()
    finally:
        _active.reset(token)
    recorder.recording.result = mapped(Tensor, recorder.view, result)
    for leaf in leaves(object, result):
        if not isinstance(leaf, Tensor | str | float | int | None):
            recorder.refuse(f"it returns a {type(leaf).__name__}")
    return result, recorder.recording, recorder.obstacle


def opaque(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For a CPU: a tape calls this pure function as it is, so it may read its tensors' values."""

    @functools.wraps(function)
    def call(*args: Any) -> Tensor:
        recorder = _active.get()
        return function(*args) if recorder is None else recorder.note_opaque(function, args)

    return call


class Mode(TorchDispatchMode):
    """A mode that intercepts torch's operations.

    One thread at a time may be in any, since torch keeps one flag for the modes of all.
    """

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or torch would import it, which takes seconds.

    def __enter__(self) -> Any:
        ONE_THREAD.acquire()
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        ONE_THREAD.release()


class _Recorder(Mode):
    """Writes each operation into a `Recording`.

    It keeps no intermediate tensor alive, so recording takes no more memory than the call.
    """

    def __init__(self, inputs: Sequence[Tensor], device: torch.device) -> None:
        super().__init__()
        self.recording, self._device = Recording(len(inputs)), device
        self.obstacle: str | None = None
        self._buffers = WeakKeyDictionary[UntypedStorage, int]()
        self._muted = False
        for tensor in inputs:
            self.view(tensor)

    def refuse(self, obstacle: str) -> None:
        if not self._muted:
            self.obstacle = self.obstacle or obstacle

    def view(self, tensor: Tensor, new: bool = False) -> View:
        storage, nbytes = tensor.untyped_storage(), self.recording.nbytes
        if storage not in self._buffers:
            self._buffers[storage] = len(nbytes)
            if not new:
                self.recording.lasting[len(nbytes)] = tensor
                self.recording.places[len(nbytes)] = storage, tensor.data_ptr()
            if tensor.device.type != self._device.type:
                self.recording.on_host.add(len(nbytes))
            nbytes.append(0)
        buffer = self._buffers[storage]
        nbytes[buffer] = storage.nbytes()
        offset = int(tensor.storage_offset())
        return View(buffer, tensor.dtype, tuple(tensor.shape), tensor.stride(), offset)

    def note_opaque(self, function: Callable[..., Tensor], args: tuple[Any, ...]) -> Tensor:
        self._muted = True
        result = function(*args)
        self._muted = False
        given, made = mapped(Tensor, self.view, args), self.view(result, new=True)
        self.recording.calls.append(Call(function, given, {}, (made,), (made,)))
        return result

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._muted or self.obstacle:
            return op(*args, **kwargs)
        if op is aten.lift_fresh.default:
            return self._note_literal(args[0])
        self._check(op, args, kwargs)
        given, known = mapped(Tensor, self.view, (args, kwargs)), len(self.recording.nbytes)
        result = op(*args, **kwargs)
        results = leaves(object, result)
        views = tuple(self.view(own, True) if isinstance(own, Tensor) else None for own in results)
        call = Call(
            op, given[0], given[1], views, tuple(v for v in views if v and v.buffer >= known)
        )
        if op._schema.is_mutable and Tag.inplace_view not in op.tags:
            named = call.arguments()
            changed = [named[each.name] for each in op._schema.arguments if each.is_write]
            call = call._replace(writes=(*call.writes, *leaves(View, changed)))
        if call.name.endswith("batch_norm") and (named := call.arguments()).get("training"):
            statistics = (
                named.get("running_mean"),
                named.get("running_var"),
            )  # Left out of its schema.
            call = call._replace(writes=(*call.writes, *leaves(View, statistics)))
        if call.writes and call.name not in _ALLOCATIONS:
            self.recording.calls.append(call)
        if call.is_random:
            for generator in leaves(torch.Generator, given) or [self._default_generator()]:
                self.recording.generators[_identity(generator)] = generator
        return result

    def _default_generator(self) -> torch.Generator:
        if self._device.type != "cuda":
            return torch.default_generator
        index = self._device.index
        return torch.cuda.default_generators[
            torch.cuda.current_device() if index is None else index
        ]

    def _note_literal(self, tensor: Tensor) -> Tensor:
        """The function may go on to change it, so each replay starts from a copy."""
        if not tensor.is_cpu:
            self.refuse("it copies a constant to the device")
            return tensor
        source, made = self.view(tensor.clone()), self.view(tensor, new=True)
        self.recording.literals[source.buffer] = bytes(tensor.untyped_storage().tolist())
        self.recording.calls.append(Call(aten.clone.default, (source,), {}, (made,), (made,)))
        return tensor

    def _check(self, op: Any, args: Any, kwargs: Any) -> None:
        tensors = leaves(Tensor, (args, kwargs))
        if op.overloadpacket in (aten.index, aten.index_put, aten.index_put_):
            reads = any(index.dtype == torch.bool for index in leaves(Tensor, args[1]))
        else:
            reads = Tag.data_dependent_output in op.tags or Tag.dynamic_output_shape in op.tags
        if reads:
            self.refuse(f"it reads a tensor's values on the host, in {op}")
        if op.overloadpacket is aten._cudnn_rnn:
            self.refuse(
                "a replay of cuDNN's recurrent layers gives other numbers; use torch's cells"
            )
        if any(own.device.type != self._device.type and own.dim() for own in tensors):
            self.refuse(f"it uses a tensor on another device, in {op}")


class _HostReads(TorchFunctionMode):
    """Notices the calls that take values out of a tensor unseen by torch's dispatcher."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, call: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        reads = call in (Tensor.tolist, Tensor.numpy, Tensor.__array__)
        if call in (torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor):
            given = (*args, *(kwargs or {}).values())
            reads = bool(leaves(Tensor, [own for own in given if not isinstance(own, Tensor)]))
        if reads:
            self._recorder.refuse(f"it reads a tensor's values on the host, in {call.__name__}")
        return call(*args, **kwargs or {})
