"""Tasks, keywords and wrappers that are Python objects, and what is stored of them."""

import collections
import enum
import math
import shlex
import shutil
import threading
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import planfleet
from planfleet import InputError
from planfleet.commands.evaluate import evaluate
from planfleet.commands.results.curves import curves_of
from planfleet.commands.results.runs import find_runs
from planfleet.deploy.settings.sources import from_command_line
from tests.research.envs import QUICK, Affine, Levels, computed, doubled, seven

OWN = "tests.research.envs"


def train(**settings):
    return planfleet.train(**QUICK | {"steps": 16} | settings)


def rewards(folder):
    return {float(r) for episode in planfleet.read_episodes(folder) for r in episode["reward"]}


def returns(path, *words):
    return evaluate(Path(path), from_command_line(words)).evaluation.mean_return


def test_a_closure_with_objects_and_wrappers_trains_and_resumes_when_given_again(runtime):
    class Secret:
        value = 3.0

    given = {"task": lambda secret: Levels(secret.value), "env.kwargs.secret": Secret()}
    given["env.wrappers"] = [(Affine, {"times": 2}), lambda env: Affine(env, plus=1)]
    run = train(runtime=runtime, **given)
    assert (rewards(run.dir), run.summary["eval_return"]) == ({7}, 28)
    files = [path for path in run.dir.rglob("*") if path.is_file()]
    assert not any(b"cloudpickle" in path.read_bytes() for path in files)
    for key in given:
        with pytest.raises(InputError, match=f"only in memory.* Give {key}= again"):
            planfleet.resume(run.dir, steps=32, **{k: given[k] for k in given.keys() - {key}})
    assert planfleet.resume(run.dir, steps=32, **given).summary["steps"] == 32
    assert planfleet.load(run.dir).act([0.0]).shape == (1,)


def test_what_can_be_imported_is_stored_by_name_and_resumes_by_itself():
    run = train(task=computed, env={"kwargs": {"source": seven}, "wrappers": (Affine, {"plus": 1})})
    assert f"task: '{OWN}:computed'" in (run.dir / "config.yaml").read_text()
    assert planfleet.resume(run.dir, steps=32).summary["eval_return"] == returns(run.dir) == 32


def test_a_task_that_was_in_memory_may_come_back_by_a_name():
    run = train(task=partial(Levels, 2.0))
    with pytest.raises(InputError, match="Give task= again"):
        returns(run.dir)
    assert returns(run.dir, f"task={OWN}:doubled") == 8
    planfleet.resume(run.dir, steps=32, task=f"{OWN}:doubled")
    assert planfleet.resume(run.dir, steps=48).summary["eval_return"] == 8


def test_several_tasks_in_memory_are_known_by_what_they_hold_or_else_by_their_places():
    tasks = [partial(Levels, 1.0), partial(Levels, 2.0)]
    run = train(task=tasks)
    names = {e["reward"][0]: e["task"] for e in planfleet.read_episodes(run.dir)}
    for level, task in zip((1, 2), tasks, strict=True):
        agent = planfleet.load(run.dir, task=task)
        assert (agent._spec.among[1], agent.make_env().unwrapped.level) == (names[level], level)
    with pytest.raises(InputError, match="task cannot change"):
        planfleet.resume(run.dir, steps=32, task=tasks[::-1])
    assert planfleet.resume(run.dir, steps=32, task=[Levels, doubled]).summary["eval_return"] == 6
    assert returns(run.dir, f"task={OWN}:Levels,{OWN}:doubled") == 6


def test_tasks_that_look_alike_must_be_loaded_by_name():
    tasks = [lambda: Levels() for _ in range(2)]
    with pytest.raises(InputError, match=r"any of several.* #2>"):
        planfleet.load(train(task=tasks).dir, task=tasks[1])


def test_a_plot_joins_the_seeds_of_a_sweep_in_memory_but_not_its_values():
    for level, seed in np.ndindex(2, 2):
        train(task=lambda own=level: Levels(own), seed=seed, steps=4)
        given = {"env.kwargs.source": partial(float, level)}
        train(task=computed, seed=seed, steps=4, **given)
    curves = curves_of(find_runs([Path("runs")]), "steps", "eval/return")
    assert [len(curve.y) for curve in curves] == [2] * 4


def test_an_object_that_is_missing_can_be_given_as_its_error_says():
    run = train(
        task=computed, eval={"kwargs": {"source": lambda: 2}}, env={"kwargs": {"source": seven}}
    )
    with pytest.raises(InputError, match=r'eval.kwargs.source= again.*{"!object": \[module:Name'):
        returns(run.dir)
    assert returns(run.dir, f'eval.kwargs.source={{"!object": [{OWN}:seven]}}') == 28


def test_keywords_keep_their_types_and_a_named_tuple_resumes_as_a_plain_one():
    pair, mode, seen = (
        collections.namedtuple("Pair", "a b")(1, 2),
        enum.IntEnum("Mode", "ON").ON,
        [],
    )

    def make(**kwargs):
        seen.append(kwargs)
        return Levels()

    run = train(task=make, env={"kwargs": {"pair": pair, "mode": mode, "limit": -math.inf}})
    assert (seen[0]["pair"].b, seen[0]["mode"].name, seen[0]["limit"]) == (2, "ON", -math.inf)
    planfleet.resume(run.dir, task=make, steps=32)
    assert seen[-1] == {"pair": (1, 2), "mode": 1, "limit": -math.inf}


def test_a_keyword_that_a_partial_has_filled_is_left_alone():
    run = train(task=partial(Levels, index=1, lengths=(3, 2)))
    assert run.summary["eval_return"] == 2


@pytest.mark.parametrize("other", [f"{OWN}:doubled", doubled, "Doubled-v0"])
@pytest.mark.slow
def test_evaluation_may_have_a_task_of_its_own(other, monkeypatch):
    monkeypatch.setitem(gym.registry, "Doubled-v0", gym.envs.registration.EnvSpec("D-v0", doubled))
    run = train(task=Levels, **{"eval.task": other})
    assert (rewards(run.dir), run.summary["eval_return"], returns(run.dir)) == ({1}, 8, 8)
    assert returns(run.dir, f"task={OWN}:Levels") == returns(run.dir, "eval.task=null") == 4


def test_a_file_alone_runs_none_of_its_code_and_says_what_to_add():
    env = {"kwargs": {"source": seven}, "wrappers": [{Affine: {"times": 2}}]}
    file, words = shutil.copy(train(task=computed, env=env).dir / "policy.safetensors", "."), []
    for key in ("task", "env.wrappers", "env.kwargs.source"):
        with pytest.raises(InputError, match=f"{key} is the code .* may not run") as refusal:
            returns(file, *words)
        with pytest.raises(InputError, match="may not run"):
            planfleet.deploy.launch.launch(from_command_line([f"init_from={file}", *words]))
        words += shlex.split(str(refusal.value).partition(", add ")[2].removesuffix("."))
    assert returns(file, *words) == 56


SHARED = Levels()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": Levels()}, "task is an environment.*lambda: Levels"),
        ({"task": lambda: SHARED, "runtime": "inline"}, "the same environment each time"),
        ({"task": partial(Levels, threading.Lock())}, "cannot be sent to other processes"),
        ({"env.wrappers": "nowhere:Wrapper"}, "env.wrappers=nowhere:Wrapper: cannot import"),
        ({"env.wrappers": f"{OWN}:Afine"}, "has no 'Afine'. Did you mean Affine"),
        ({"env.wrappers": "Affine"}, "write env.wrappers=envs.robot:make"),
        ({"env.wrappers": {Affine: {"minus": 1}}}, "Affine failed: TypeError.*'minus'"),
        ({"env.wrappers": [lambda env: None]}, "gave NoneType, not an environment"),
        ({"env.wrappers": [{"a:B": 3}]}, "each must be module:Name"),
        ({"eval.task": "Pendulum-v1"}, "eval.task=Pendulum-v1 gives"),
        ({"task": [Levels, doubled], "eval.task": doubled}, "this run has several"),
    ],
)
def test_what_is_wrong_is_named_before_ray_starts(settings, message, monkeypatch):
    monkeypatch.setattr("ray.init", lambda **_: pytest.fail("Ray was started"))
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    with pytest.raises(InputError, match=message):
        train(**{"task": Levels, "runtime": "ray"} | settings)
    assert not list(Path().iterdir())


def test_an_agent_builds_its_environment_and_from_a_file_only_when_told_its_code():
    env = {"wrappers": {Affine: {"plus": 1}}, "action_repeat": 2, "max_steps": 2}
    folder = train(task=Levels, env=env | {"kwargs": {"lengths": [50]}}).dir
    own = planfleet.load(folder).make_env(env={"kwargs": {"level": 2}})
    own.reset()
    assert [own.step(np.zeros(1))[1:4] for _ in range(2)] == [(6, False, False), (6, False, True)]
    agent = planfleet.load(folder / "policy.safetensors")
    with pytest.raises(InputError, match="a file alone may not run"):
        agent.make_env(task=Levels)
    assert agent.make_env(task=Levels, env={"wrappers": []}).unwrapped.length == 50
