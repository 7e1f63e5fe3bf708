"""How a GPU's functions are compiled. The CPU stands in for it."""

import time

import pytest
import torch
from torch._dynamo.utils import counters

from planfleet import InputError
from planfleet.algorithms import graphs
from planfleet.algorithms.graphs import Graph
from planfleet.common.protocols import Compute


def loss_of(weight, x):
    return (x * weight).tanh().sum(), x + 1


def with_graph_break(x):
    return x + 1 if x.sum().item() > 0 else x


@pytest.fixture
def hot(monkeypatch, tmp_path):
    monkeypatch.setattr(graphs, "HOT_SECONDS", 0.0)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))  # A lock that no other run holds.


def call_until_helper_ends(function, *args):
    function(*args)
    deadline = time.monotonic() + 600
    while function._helper is not None:
        assert time.monotonic() < deadline
        time.sleep(0.2)
        function(*args)


def test_a_function_that_is_not_hot_starts_no_compiler():
    function = Graph(loss_of, Compute(compile="auto"))
    for _ in range(100):
        function(torch.ones(3), torch.ones(3))
    assert not function.is_compiled
    assert function._helper is None


@pytest.mark.usefixtures("hot")
@pytest.mark.slow
def test_a_hot_function_runs_eagerly_until_a_helper_has_filled_the_cache():
    function = Graph(loss_of, Compute(compile="auto"))
    weight, x = torch.full((11,), 0.5, requires_grad=True), torch.arange(11.0)
    function(weight, x)
    second = Graph(loss_of, Compute(compile="auto"))
    second(weight, x)
    assert not function.is_compiled
    assert function._helper is not None
    assert second._helper is None

    call_until_helper_ends(function, weight, x)
    counters.clear()
    assert function.is_compiled
    ours, plain = (torch.autograd.grad(f(weight, x)[0], weight) for f in (function, loss_of))
    torch.testing.assert_close(ours, plain)
    assert counters["aot_autograd"]["autograd_cache_hit"] == 1


@pytest.mark.usefixtures("hot")
@pytest.mark.slow
def test_a_failed_compile_leaves_the_run_going_with_one_line(caplog):
    function = Graph(with_graph_break, Compute(compile="auto"))
    call_until_helper_ends(function, torch.ones(2))
    assert function(torch.ones(2)).tolist() == [2, 2]
    assert not function.is_compiled
    [line] = caplog.messages
    assert line.startswith("Compiling failed")
    assert "\n" not in line


def test_without_a_compiler_auto_is_eager_and_true_is_refused(monkeypatch, caplog):
    monkeypatch.setenv("CXX", "no-such-compiler")
    function = Graph(loss_of, Compute(compile="auto"))
    assert function(torch.ones(1), torch.zeros(1))[0] == 0
    assert "No C++ compiler" in caplog.text
    with pytest.raises(InputError, match="no-such-compiler"):
        Graph(loss_of, Compute(compile=True))
