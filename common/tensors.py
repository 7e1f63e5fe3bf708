"""Crossing between numpy, in which data travels, and torch, in which it is used."""

import zlib
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from planfleet.common.arrays import Arrays
from planfleet.common.errors import Mismatch


def to_tensor(array: np.ndarray, device: str) -> Tensor:
    """Always a contiguous copy: one from Ray is read-only, and holds on to the object store.

    To a GPU it goes through pinned memory, so that the host does not wait for the GPU's queue.
    """
    tensor = torch.from_numpy(np.array(array, order="C"))
    if device.startswith("cuda"):
        tensor = tensor.pin_memory()
    return tensor if device == "cpu" else tensor.to(device, non_blocking=True)


def to_tensors(arrays: Mapping[str, np.ndarray], device: str) -> dict[str, Tensor]:
    return {name: to_tensor(array, device) for name, array in arrays.items()}


def to_arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    """Always copies, so that later updates leave the result alone."""
    return {name: tensor.detach().to("cpu", copy=True).numpy() for name, tensor in tensors.items()}


def to_arrays_at_once(tensors: Mapping[str, Tensor]) -> Arrays:
    """`to_arrays` with one wait for their device, on which it needs as much memory again."""
    # With the widest types first, each starts at a multiple of its own size.
    names = sorted(tensors, key=lambda name: -tensors[name].element_size())
    sources = [tensors[name].detach() for name in names]
    sizes = [source.nbytes for source in sources]

    def parts(buffer: Tensor) -> list[Tensor]:
        pairs = zip(buffer.split(sizes), sources, strict=True)
        return [part.view(source.dtype).view(source.shape) for part, source in pairs]

    buffer = sources[0].new_empty(sum(sizes), dtype=torch.uint8)
    torch._foreach_copy_(parts(buffer), sources)
    on_host = dict(zip(names, parts(buffer.cpu()), strict=True))
    return {name: on_host[name].numpy() for name in tensors}


def copy_into(own: Mapping[str, Tensor], given: Mapping[str, Tensor]) -> None:
    """In place. Raises unless the names and the shapes are the same."""
    for name, tensor in own.items():
        if name not in given:
            raise Mismatch(f"it lacks the tensor {name}, of shape {tuple(tensor.shape)}")
        if given[name].shape != tensor.shape:
            raise Mismatch(
                f"its tensor {name} has shape {tuple(given[name].shape)}, "
                f"where {tuple(tensor.shape)} is needed"
            )
    for name in given.keys() - own.keys():
        raise Mismatch(f"its tensor {name}, of shape {tuple(given[name].shape)}, has no place")
    for name, tensor in own.items():
        tensor.copy_(given[name])


def split_off(prefix: str, tensors: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], ...]:
    """Those whose names start with `prefix`, and the others."""
    chosen = {name: tensor for name, tensor in tensors.items() if name.startswith(prefix)}
    return chosen, {name: tensor for name, tensor in tensors.items() if name not in chosen}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Those whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): own for name, own in split_off(prefix, tensors)[0].items()}


def restore_generator(generator: torch.Generator, state: Tensor) -> None:
    """A state that was saved on another kind of device gives a seed."""
    if state.shape == generator.get_state().shape:
        generator.set_state(state.cpu())
    else:
        generator.manual_seed(zlib.crc32(state.cpu().numpy().tobytes()))
