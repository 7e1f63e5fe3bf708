"""The benchmarks build their steps outside a run, so a new default can break them unseen."""

import importlib
from pathlib import Path

import pytest


@pytest.fixture
def workloads(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "benchmarks")
    return importlib.import_module("workloads")


@pytest.mark.parametrize("algorithm", ["tdmpc2", "planet", "sac", "ppo"])
def test_the_timed_steps_run_with_the_default_settings(workloads, monkeypatch, algorithm):
    monkeypatch.setattr(workloads, "_WARM_UP_CALLS", 0)
    config = workloads.settings([f"algorithm={algorithm}", "compile=false"])
    actions, _ = workloads.plan(config, envs=2)()
    assert actions.shape == (2, workloads.ACTIONS)
    metrics = workloads.update(config)()
    assert metrics
    assert all(metric.isfinite() for metric in metrics.values())
