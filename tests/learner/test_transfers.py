"""Batches on their way to the learner's device, and weights on their way back."""

import numpy as np
import pytest
import torch

from planfleet.common.messages import Bundle
from planfleet.common.protocols import Compute, DataNeeds
from planfleet.common.specs import MASK
from planfleet.common.tensors import to_arrays, to_arrays_at_once, to_tensor
from planfleet.learner.learner import Learner
from tests.fakes import Fake, FakeUpdater
from tests.mixed import mixed_spec

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def test_the_strides_of_hybrid_actions_do_not_depend_on_a_bundles_length(monkeypatch):
    spec, strides = mixed_spec(choices=3), set()
    monkeypatch.setattr(
        FakeUpdater, "update", lambda _, batch: strides.add(batch.action.stride()) or {}
    )
    monkeypatch.setattr(Fake, "data_needs", lambda *_: DataNeeds(window_steps=3, batch_size=4))
    learner = Learner(Fake(), spec, 0, Compute())
    for length in (1, 2, 16):
        obs = {name: part.zeros(length, 5, 4) for name, part in spec.obs.items()}
        obs[MASK], flags = np.ones((length, 5, 4, 3), bool), np.ones((length, 3, 4), bool)
        action = spec.action.zeros(length, 3, 4)
        learner.receive(Bundle(obs, action, np.float32(flags), ~flags, flags, {}, False))
        while learner.has_batch:
            learner.update()
    assert strides == {(16, 4, 1)}


@pytest.mark.parametrize("device", DEVICES)
def test_weights_of_every_type_and_layout_leave_as_a_copy_in_one_buffer(device):
    grid = torch.arange(24.0, device=device).view(2, 3, 4)
    tensors = {
        "flag": grid[0, 0, 1] > 0,
        "transposed": grid.transpose(0, 2).requires_grad_(),
        "column": grid[:, 0, 0],
        "single": grid[:1, 1, 1],
        "empty": grid[:0],
        "bytes": grid[0, 0, :3].byte(),
        "mean": grid.double(),
    }
    expected, found = to_arrays(tensors), to_arrays_at_once(tensors)
    grid.detach().zero_()
    assert list(found) == list(expected)
    for name, array in found.items():
        np.testing.assert_array_equal(array, expected[name], strict=True)
    spans = np.array([np.lib.array_utils.byte_bounds(own) for own in found.values() if own.size])
    assert np.ptp(spans) == sum(array.nbytes for array in found.values())


def test_an_array_is_pinned_and_sent_to_a_gpu_without_waiting(monkeypatch):
    calls = []
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda own: calls.append("pin") or own)
    monkeypatch.setattr(torch.Tensor, "to", lambda _, *args, **flags: calls.append((args, flags)))
    to_tensor(np.ones(3), "cuda")
    assert calls == ["pin", (("cuda",), {"non_blocking": True})]


@pytest.mark.gpu
def test_arrays_reach_a_busy_gpu_intact_and_the_host_never_waits():
    array, busy, sent = np.zeros(2**18, np.float32), torch.ones(4096, 4096, device="cuda"), []
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(8):
            busy @ busy
            array += 1
            sent.append(to_tensor(array, "cuda"))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert [tensor.unique().item() for tensor in sent] == list(range(1, 9))
