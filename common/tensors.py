"""Crossing between numpy, in which data travels, and torch, in which it is used."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from planfleet.common.arrays import Arrays


def to_tensor(array: np.ndarray, device: str) -> Tensor:
    """Always a copy: an array from Ray is read-only, and pins the object store while it lives."""
    return torch.from_numpy(np.array(array)).to(device)


def to_tensors(arrays: Mapping[str, np.ndarray], device: str) -> dict[str, Tensor]:
    return {name: to_tensor(array, device) for name, array in arrays.items()}


def to_arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    """Always copies, so that later updates leave the result alone."""
    return {name: tensor.detach().to("cpu", copy=True).numpy() for name, tensor in tensors.items()}
