"""The parts of a CUDA graph. test_compiler.py and test_algorithms.py check its results."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from planfleet.algorithms.acceleration.capture import captured_policy
from planfleet.algorithms.acceleration.cuda import nvrtc
from planfleet.algorithms.acceleration.cuda.schedule import Use, schedule
from planfleet.common.protocols import Compute

BUFFERS = st.sets(st.integers(0, 9), max_size=3)


@given(st.lists(st.builds(Use, BUFFERS, BUFFERS), max_size=25), BUFFERS, st.integers(1, 4))
def test_steps_that_conflict_keep_their_order_and_no_buffer_is_freed_in_use(uses, kept, streams):
    turns, ended = schedule(uses, kept, streams), []
    for step, (turn, use) in enumerate(zip(turns, uses, strict=True)):
        direct = [n for n in range(step) if turns[n].stream == turn.stream or n in turn.waits]
        ended.append(set(direct).union(*(ended[n] for n in direct)))
        for number, other in enumerate(uses[:step]):
            if use.writes & (other.reads | other.writes) or use.reads & other.writes:
                assert number in ended[step]
        for buffer in turn.frees:
            users = {n for n, own in enumerate(uses) if buffer in own.reads | own.writes}
            assert buffer not in kept
            assert users <= ended[step]
            assert turns[min(users)].stream == turn.stream


def test_independent_chains_never_wait_for_each_other_and_reuse_their_memory():
    uses = [Use({0, n}, {n + 2}) for n in range(1, 9)]
    turns = schedule(uses, {0, 1, 2}, streams=4)
    assert [(turn.stream, turn.waits) for turn in turns] == [(0, []), (1, [])] * 4
    assert [turn.frees for turn in turns[4:]] == [[3], [4], [5], [6]]


@pytest.mark.gpu
def test_where_kernels_cannot_be_built_the_graph_holds_torchs_own(monkeypatch, caplog):
    monkeypatch.setattr(nvrtc, "_FLAGS", ["--no-such-flag"])
    calls = []
    fast = captured_policy(lambda x: calls.append(0) or 17 * x + 1, Compute("cuda", True))
    assert [fast(x).item() for x in torch.arange(6.0).cuda()] == [17 * n + 1 for n in range(6)]
    assert len(calls) == 3
    [line] = caplog.messages
    assert "no-such-flag" in line


@pytest.mark.gpu
def test_a_graph_takes_a_scalar_from_the_host(caplog):
    fast = captured_policy(lambda x: x * (torch.tensor(2.0) + 1), Compute("cuda", True))
    assert [fast(x).item() for x in torch.arange(6.0).cuda()] == [3 * n for n in range(6)]
    assert not caplog.messages


@pytest.mark.gpu
def test_a_step_with_cudnns_recurrent_layer_stays_plain_and_says_why(caplog):
    layer, x = torch.nn.GRU(4, 4).cuda().requires_grad_(False), torch.randn(3, 2, 4).cuda()
    fast = captured_policy(lambda x: layer(x)[0], Compute("cuda", True))
    assert all(torch.allclose(fast(x), layer(x)[0], atol=1e-2) for _ in range(5))
    [line] = caplog.messages
    assert "cuDNN" in line
