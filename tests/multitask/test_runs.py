"""Runs of several tasks, and what can be done with their policies."""

import json
import shutil
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest

import planfleet
from planfleet import InputError
from planfleet.commands.datasets.collect import collect
from planfleet.commands.datasets.export import export_replay
from planfleet.commands.evaluate import evaluate
from planfleet.common import multitask
from planfleet.common.protocols import Compute
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.sources import from_command_line
from planfleet.deploy.startup import trained
from planfleet.deploy.store.metrics import read_rows
from planfleet.deploy.store.policy_file import read_policy
from tests.commands.test_export import exported, with_the_files_noise
from tests.multitask.tasks import FOLLOW, NAMES, OPPOSE, WIDE, Wide
from tests.runs.commands import planfleet as command

QUICK = {"task": NAMES, "preset": "tiny", "runtime": "inline", "eval": {"episodes": 2}}
QUICK["tdmpc2"] = {"horizon": 1, "iterations": 1, "batch_size": 48, "lr": 3e-3, "discount": 0.3}
STACKED = {"frame_stack": 2, "normalize": True}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("several") / "run"
    return planfleet.train(**QUICK, steps=2400, warmup_steps=600, env=STACKED, run_dir=folder)


def last(run, tag):
    return [row[tag] for row in read_rows(run.dir) if tag in row][-1]


def test_one_model_learns_opposite_actions_for_tasks_that_look_alike(run):
    returns = [last(run, f"eval/return/{name}") for name in NAMES]
    assert min(returns[:2]) > 8.5  # Of 10. Without knowing the task, they could sum to only 12.
    assert returns[2] > 2  # Of 4. Random actions earn less than 0.
    assert run.summary["eval_return"] == pytest.approx(np.mean(returns))
    assert [last(run, f"train/length/{name}") for name in NAMES] == [10, 10, 4]
    assert last(run, f"eval/success/{WIDE}") == last(run, "eval/success") == 1


def test_episodes_come_back_in_their_own_spaces_with_the_actions_that_were_taken(run):
    steps = dict.fromkeys(NAMES, 0)
    for episode in planfleet.read_episodes(run.dir):
        steps[episode["task"]] += len(episode["reward"])
        if episode["task"] == WIDE:
            errors = np.abs(episode["action"] - episode["obs"]["state"][:-1, 0])
            np.testing.assert_allclose(episode["reward"], 1 - errors.mean(1))
        else:
            assert episode["obs"].shape[1:] == episode["action"].shape[1:] == (1,)
    assert set(steps.values()) == {800}


def test_a_run_resumes_with_the_same_tasks_only(runtime):
    settings = QUICK | {"runtime": runtime, "actors": {"count": 2, "envs": 2}}
    run = planfleet.resume(planfleet.train(**settings, steps=80).dir, steps=160)
    episodes = list(planfleet.read_episodes(run.dir))
    assert sum(len(episode["reward"]) for episode in episodes) == 160
    assert {episode["task"] for episode in episodes} == set(NAMES)
    assert np.isfinite(last(run, f"eval/return/{WIDE}"))
    with pytest.raises(InputError, match="task cannot change in a run"):
        planfleet.resume(run.dir, steps=200, task=NAMES[::-1])
    with pytest.raises(InputError, match="leaves some of the 3 tasks without an environment"):
        planfleet.resume(run.dir, steps=200, actors={"count": 1})


@pytest.mark.parametrize("name", [OPPOSE, WIDE])
@pytest.mark.slow
def test_a_loaded_agent_and_its_exported_file_act_as_the_actors_of_that_task_do(run, name):
    stored = read_policy(run.dir)
    actor = trained.controller(stored, resolve(stored.settings), Compute.at_once("cpu"))
    actor.seed(0)
    own, padding = stored.spec.tasks[name], multitask.Padding(stored.spec, name)
    agent, twin = (planfleet.load(run.dir, task=name) for _ in range(2))
    file, twin = exported(run.dir, near_ties=1, task=name), with_the_files_noise(twin)
    seen = Wide.observation_space if name == WIDE else gym.spaces.Box(-1, 1, (1,))
    seen.seed(0)
    for step in range(4):
        obs = seen.sample()
        padded = padding.pad_obs({key: part[None] for key, part in own.split_obs(obs).items()})
        action, _ = actor.act(padded, np.array([step == 0]), explore=False)
        np.testing.assert_allclose(agent.act(obs), padding.trim_action(action)[0], atol=1e-5)
        np.testing.assert_allclose(file.act(obs), twin.act(obs), atol=5e-3)
    assert file.about["task"] == name


@pytest.mark.slow
def test_eval_plays_every_task_or_those_named(run):
    found = json.loads(command("eval", run.dir, f"task=[{WIDE},{FOLLOW}]", "--json").stdout)
    assert {name: own["lengths"] for name, own in found["tasks"].items()} == {
        WIDE: [4, 4],
        FOLLOW: [10, 10],
    }
    assert "over 3 tasks" in str(evaluate(run.dir, []))
    one = evaluate(run.dir, from_command_line([f"task={FOLLOW}"])).evaluation
    assert one.returns == pytest.approx(found["tasks"][FOLLOW]["returns"])


def test_a_command_that_needs_one_task_says_which_there_are(run):
    for call in [
        lambda: planfleet.load(run.dir),
        lambda: planfleet.load(run.dir, task="walker-walk"),
        lambda: export_replay(run.dir, "all-v0"),
        lambda: collect(run.dir, "all-v0", ["episodes=1"]),
        lambda: evaluate(run.dir, [], Path("all.gif")),
    ]:
        with pytest.raises(InputError, match=", ".join(NAMES)):
            call()
    for words in [], ["task="], ["task=[]"]:
        with pytest.raises(InputError, match="a file alone may not run"):
            evaluate(
                Path(shutil.copy(run.dir / "policy.safetensors", ".")), from_command_line(words)
            )


def test_fine_tuning_keeps_the_number_of_tasks(run):
    idle = {"steps": 12, "warmup_steps": 99, "runtime": "inline", "eval": {"episodes": 0}}
    tuned = planfleet.train(init_from=run.dir, **idle)
    np.testing.assert_equal(*(read_policy(each.dir).weights.arrays for each in (run, tuned)))
    with pytest.raises(InputError, match="has 3, this run 1"):
        planfleet.train(init_from=run.dir, task=WIDE)
    with pytest.raises(InputError, match="must keep its place"):
        planfleet.train(init_from=run.dir, task=[OPPOSE, FOLLOW, WIDE])


@pytest.mark.slow
def test_offline_each_data_set_finds_its_task_and_the_run_resumes(run):
    for number, name in enumerate(NAMES):
        export_replay(run.dir, f"replay-v{number}", from_command_line([f"task={name}"]))
    collect(run.dir, "played-v0", ["episodes=2", f"task={WIDE}", "runtime=inline"])
    assert minari.load_dataset("played-v0").action_space == Wide.action_space

    def train(*path):
        return planfleet.train(**QUICK, data={"path": path, "offline": True}, updates=400)

    offline = planfleet.resume(
        train("played-v0", "replay-v2", "replay-v1", "replay-v0").dir, updates=800
    )
    assert offline.summary["steps"] == 0
    assert min(last(offline, f"eval/return/{name}") for name in NAMES[:2]) > 8
    with pytest.raises(InputError, match=f"no data set of {OPPOSE}"):
        train("replay-v0", "played-v0")
    with pytest.raises(InputError, match="played-v0 does not name one of the run's tasks"):
        planfleet.train(**QUICK | {"task": NAMES[:2]}, data={"path": ["replay-v1", "played-v0"]})
