"""Absurd sizes are refused at once, by every route."""

import re

import pytest

import planfleet
from planfleet import InputError
from planfleet.algorithms.registry import ALGORITHMS
from planfleet.common import memory
from planfleet.deploy.settings.schema import all_fields
from tests.commands.policies import drawn_policy
from tests.deploy.settings.test_settings import read
from tests.untidy import Plain

UNBOUNDED = {
    "eval.policy_every",
    *("steps", "updates", "warmup_steps", "seed", "env.max_steps", "data.first_updates"),
    *("eval.every", "eval.max_steps", "checkpoint.keep", "env.camera", "tdmpc2.policy_horizon"),
    *("tdmpc2.lr_decay_after", "sac.lr_decay_after", "tdmpc2.discount_warmup"),
}
"""Whole numbers that take no memory."""


def test_no_other_whole_number_may_be_two_billion():
    whole = {
        key for key, field in all_fields().items() if re.search(r"\bint\b", str(field.annotation))
    }
    assert len(whole) > 50
    for key in sorted(whole - UNBOUNDED):
        group = key.partition(".")[0]
        with pytest.raises(InputError, match=r"limit|less than|must not exceed"):
            read(f"algorithm={group if group in ALGORITHMS else 'tdmpc2'}", f"{key}={2**31}")


@pytest.mark.parametrize("word", ["updates_per_step=1e308", "steps=1e300", "steps=!!int []"])
def test_an_odd_number_is_bad_input(word):
    with pytest.raises(InputError, match=word.partition("=")[0]):
        read(word)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"tdmpc2": {"batch_size": 100_000, "horizon": 1000}}, "tdmpc2.batch_size"),
        ({"tdmpc2": {"candidates": 1_000_000, "horizon": 1000}}, "tdmpc2.candidates"),
        ({"tdmpc2": {"hidden_width": 60_000}}, "widths"),
        ({"algorithm": "planet", "planet": {"batch_size": 1_000_000}}, "planet.batch_size"),
        ({"algorithm": "sac", "sac": {"critic_widths": [60_000] * 2}}, "widths"),
        ({"actors": {"count": 1000, "envs": 1000}}, "separate environments"),
    ],
)
def test_sizes_that_are_too_large_together_make_no_run(settings, cause, monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "memory_bytes", lambda: 8e9)
    with pytest.raises(InputError, match=cause):
        planfleet.train(
            task="Pendulum-v1",
            preset="tiny",
            runtime="inline",
            **settings,
            **{"learner.device": "cpu"},
        )
    assert not any(tmp_path.iterdir())


def test_a_loaded_agent_has_the_same_limits(monkeypatch):
    path = drawn_policy(Plain.observation_space, Plain.action_space)
    monkeypatch.setattr(memory, "memory_bytes", lambda: 1e9)
    for candidates, words in [(10**10, "limit"), (10**6, "GB of memory")]:
        with pytest.raises(InputError, match=words):
            planfleet.load(path, tdmpc2={"candidates": candidates})


def doubling(form):
    lines = [f"    a{n}: &a{n} {form.replace('@', f'*a{n - 1}')}" for n in range(1, 40)]
    return "\n".join(["env:", "  kwargs:", "    a0: &a0 {x: 1}", *lines])


@pytest.mark.parametrize(
    "text",
    [
        *map(doubling, ["[@, @]", "{<<: [@, @]}", "[[[@]]]"]),
        "env: {kwargs: &own {a: *own}}",
        "env: {kwargs: {a: " + "[" * 5000 + "]" * 5000 + "}}",
        "env.kwargs" + ".a" * 400 + ": 1",
    ],
    ids=range(6),
)
def test_a_file_that_expands_or_nests_without_bound_is_refused(text):
    with pytest.raises(InputError, match=r"alias|deep"):
        read(file=text)


def test_so_are_such_words_and_keywords():
    circle, tree = [], []
    circle += [circle, circle]
    for _ in range(40):
        tree = [tree, tree]
    for value, words in [(circle, "deeper"), (tree, "more than")]:
        with pytest.raises(InputError, match=words):
            planfleet.train(task="Pendulum-v1", env={"kwargs": {"a": value}})
    for word in ("env.kwargs.a=" + "[" * 5000, "env.kwargs" + ".a" * 5000 + "=1"):
        with pytest.raises(InputError, match="deeper"):
            read(word)
