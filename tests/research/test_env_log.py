"""The numbers that an environment logs itself."""

import math

import numpy as np
import pytest
import torch

import planfleet
from planfleet.actors.envs import info_log
from planfleet.common.totals import means
from tests.research.envs import QUICK, Levels, levels_batch
from tests.runs.folders import events, logged

EXPECTED = {"level": 1, "t": 2.5, "terms/pair": 2, "last": 1, "distance": 0.5}


def under(prefix, folder):
    found = {tag: curve for tag, curve in events(folder).items() if tag.startswith(prefix)}
    return {tag.removeprefix(prefix): {value for _, value in found[tag]} for tag in found}


@pytest.mark.parametrize(
    "settings",
    [
        {"task": Levels},
        {"task": Levels, "env.action_repeat": 2},
        {"task": Levels, "env.subprocess": True, "actors.envs": 1, "eval.envs": 1},
        *({"task": levels_batch, "env.kwargs.mode": mode} for mode in ["NextStep", "SameStep"]),
    ],
)
def test_each_number_is_its_mean_over_real_steps(settings):
    run = planfleet.train(steps=32, **QUICK | {"env.log_keys": "distance"} | settings)
    assert under("eval/env/", run.dir) == {name: {mean} for name, mean in EXPECTED.items()}
    training = under("env/", run.dir)
    assert all(1 <= t <= 4 for t in training.pop("t"))
    assert training == {name: {mean} for name, mean in EXPECTED.items() if name != "t"}


def test_an_evaluation_counts_only_its_own_episodes_steps(runtime):
    settings = {"runtime": runtime, "env.kwargs.lengths": [2, 6], "eval.episodes": 3}
    run = planfleet.train(task=Levels, steps=16, **QUICK | settings | {"eval.envs": 2})
    assert logged(run.dir, "eval/env/t")[-1][1] == pytest.approx((21 + 3 + 21) / 14)
    assert under("env/", run.dir)["level"] == {1}


def test_a_mistyped_key_is_named(capsys):
    planfleet.train(task=Levels, steps=8, **QUICK | {"env.log_keys": ["distnce"]})
    assert "distnce, which the first step's info lacks. Did you mean distance?" in (
        capsys.readouterr().err
    )


def test_what_is_no_finite_number_is_left_out(caplog):
    own = {}
    for value in (1.0, math.nan, math.inf, None, "text", torch.tensor([2.0, 4.0]), np.int8(5), []):
        info_log.add_step(own, {"log": {"x": value, 7: 1.0}}, [])
    info_log.add_step(own, {"log": "a line of text"}, [])
    assert means(own) == {"x": 3, "7": 1}
    assert "x is no number" in caplog.text


def test_names_beyond_the_limit_are_left_out(caplog):
    own, batch = {}, info_log.BatchLog(2, [])
    for step in range(300):
        info = {"log": {f"n{step}": 1.0, "long" * 60: 1.0}}
        info_log.add_step(own, info, [])
        batch.add_step(info, np.ones(2, bool))
    assert [*own] == [*batch.take(np.ones(2, bool))] == [f"n{step}" for step in range(256)]
    assert "at most 256" in caplog.text
