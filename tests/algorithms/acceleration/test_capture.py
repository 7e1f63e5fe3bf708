"""What a captured function may do, and what happens to one that does more."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from planfleet.algorithms.acceleration.capture import captured_policy, captured_update
from planfleet.algorithms.acceleration.compiler import formulas
from planfleet.algorithms.optimizing import ClippedAdam
from planfleet.common.protocols import Compute

pytestmark = pytest.mark.captures
COMPILED = Compute(compile=True)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def test_python_stops_running_and_results_are_the_callers_to_keep():
    calls = []
    scale = captured_policy(lambda x, by: calls.append(0) or {"y": x * by}, COMPILED)
    results = [
        scale(torch.full((2,), n), np.float32(0.5 * n))["y"].tolist()
        for n in torch.arange(8.0).tolist()
    ]
    assert results == [[0.5 * n * n] * 2 for n in range(8)]
    assert len(calls) == 3


def test_an_agent_pays_for_its_capture_within_its_first_call():
    calls = []
    double = captured_policy(lambda x: calls.append(0) or 2 * x, Compute.at_once("cpu"))
    first, count = double(torch.ones(2)), len(calls)
    assert (first.tolist(), double(first).tolist()) == ([2, 2], [4, 4])
    assert len(calls) == count


def test_without_compiling_a_function_still_takes_keywords():
    assert captured_policy(lambda x, by: x * by, Compute())(torch.ones(()), by=3) == 3


def test_other_shapes_types_and_flags_get_captures_of_their_own():
    def plain(x, negate):
        return -x if negate else x + 1

    fast = captured_policy(plain, COMPILED)
    cases = list(itertools.product([2, 3, 4], [torch.float32, torch.int64], [False, True]))
    for size, dtype, negate in cases * 4:
        x = torch.randint(2**40, (size,)).to(dtype)
        assert_close(fast(x, negate), plain(x, negate), atol=0, rtol=0)


def test_a_policy_follows_weights_that_are_loaded_in_place():
    layer = torch.nn.Linear(20, 20).requires_grad_(False)

    def plain(x):
        return x @ (2 * layer.weight).T

    fast = captured_policy(plain, COMPILED)
    for x in torch.randn(8, 5, 20):
        layer.weight.copy_(torch.randn(20, 20))
        assert_close(fast(x), plain(x))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x * x.sum().item(), "on the host"),
        (lambda x: x if x[0] > 0 else -x, "on the host"),
        (lambda x: x[x > 0].sum(), "on the host"),
        (lambda x: x + x.tolist()[0], "on the host"),
        (lambda x: torch.from_numpy(x.numpy() * 2), "on the host"),
        (lambda x: torch.tensor([x[0], x[1]]), "on the host"),
    ],
)
def test_one_that_reads_a_value_runs_as_it_is_and_says_so_once(function, cause, caplog):
    fast = captured_policy(function, COMPILED)
    for x in torch.randn(6, 4):
        assert_close(fast(x), function(x))
    [line] = caplog.messages
    assert cause in line


def test_one_that_depends_on_pythons_state_runs_as_it_is(caplog):
    count = itertools.count()
    fast = captured_policy(lambda x: x + next(count), COMPILED)
    assert [fast(torch.zeros(())).item() for _ in range(6)] == list(range(6))
    [line] = caplog.messages
    assert "differ in more than their inputs, first in add" in line


def test_an_update_that_rebinds_its_state_runs_as_it_is(caplog):
    state = {"total": torch.zeros(())}

    def update(x):
        state["total"] = state["total"] + x
        return dict(state)

    fast = captured_update(update, COMPILED)
    assert [fast(torch.ones(()))["total"].item() for _ in range(8)] == list(range(1, 9))
    assert len(caplog.messages) == 1


def test_a_replay_with_other_numbers_is_dropped_and_leaves_no_trace(monkeypatch, caplog):
    monkeypatch.setitem(formulas.ARITHMETIC, "tanh", "sigmoid({self})")
    totals = torch.zeros(2, 30)
    generators = [torch.Generator().manual_seed(0) for _ in totals]

    def update(side):
        totals[side] += torch.randn(30, generator=generators[side]).tanh()
        return {"constant": torch.ones(())}

    fast = captured_update(update, COMPILED)
    for _ in range(12):
        fast(0)
        update(1)
    assert torch.equal(*totals)
    [line] = caplog.messages
    assert "other numbers" in line


@pytest.mark.parametrize(("error", "is_captured"), [(1e-6, True), (0.1, False)])
def test_a_replay_may_sort_ties_in_another_order_but_no_other_values(
    error, is_captured, monkeypatch, caplog
):
    monkeypatch.setitem(
        formulas.ARITHMETIC, "neg", f"-{{self}} * (1 + {error}f * sigmoid({{self}}))"
    )

    def ranks(x):
        return (x + -x + 1 + error / 10 * x).sort(stable=True).indices.float()

    fast = captured_policy(ranks, Compute.at_once("cpu"))
    x = torch.linspace(1, 3, 64)
    fast(x)
    assert torch.equal(fast(x), ranks(x)) != is_captured
    assert ("other numbers" in caplog.text) != is_captured


def test_an_index_out_of_range_is_an_error_in_a_replay_too():
    pick = captured_policy(lambda x, index: x[index], Compute.at_once("cpu"))
    assert pick(torch.arange(3.0), torch.tensor([2])).item() == 2
    with pytest.raises(IndexError):
        pick(torch.arange(3.0), torch.tensor([3]))


def test_a_policy_follows_a_captured_update_of_the_same_model():
    layer = torch.nn.Linear(20, 20)
    adam = ClippedAdam([(dict(layer.named_parameters()), 0.1)], 1e-8, 1.0)
    update = captured_update(lambda x: {"norm": adam.minimize(layer(x).square().sum())}, COMPILED)
    act = captured_policy(torch.no_grad()(layer), Compute.at_once("cpu"))
    for x in torch.randn(8, 5, 20):
        assert_close(act(x), layer(x))
        update(x)


def test_weights_that_move_to_other_memory_end_the_replays(caplog):
    layer, x = torch.nn.Linear(3, 3).requires_grad_(False), torch.randn(2, 3)
    act = captured_policy(layer, Compute.at_once("cpu"))
    act(x)
    layer.weight.data = 2 * layer.weight.data
    assert_close(act(x), layer(x))
    assert "has moved" in caplog.text


def test_a_change_to_an_argument_reaches_the_caller(caplog):
    total, add = torch.zeros(()), captured_update(lambda x: {"total": x.add_(1)}, COMPILED)
    for _ in range(6):
        add(total)
    assert total == 6
    assert "changes an argument" in caplog.text


def test_a_result_in_an_object_of_another_kind_is_never_a_stale_one(caplog):
    double = captured_policy(lambda x: SimpleNamespace(y=2 * x), COMPILED)
    assert [double(x).y.item() for x in torch.arange(6.0)] == [0, 2, 4, 6, 8, 10]
    assert "returns a SimpleNamespace" in caplog.text


def test_a_counter_among_the_arguments_is_named_as_the_reason_for_no_capture(caplog):
    scale = captured_policy(lambda x, count: x * count, Compute(compile="auto"))
    assert [scale(torch.ones(()), count).item() for count in range(99)] == list(range(99))
    [line] = caplog.messages
    assert "such as an int" in line


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_batch_norms_statistics_and_dropouts_noise_are_those_of_plain_calls(device, caplog):
    def trained(compile):
        torch.manual_seed(0)
        norm = torch.nn.BatchNorm1d(4, device=device)

        def update(x):
            norm(x)
            return {"kept": torch.nn.functional.dropout(x).sum()}

        fast = captured_update(update, Compute(device, compile))
        return [fast(x) for x in torch.randn(8, 6, 4, device=device)], norm.state_dict()

    assert_close(trained(True), trained(False))
    assert not caplog.messages
