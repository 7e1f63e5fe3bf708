"""What a run says about why it does not learn, and about its best policy."""

import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import planfleet
from planfleet import InputError, methods
from planfleet.actors.config import EvalConfig
from planfleet.commands.evaluate import evaluate
from planfleet.commands.status import describe
from planfleet.deploy.store.policy_file import Score
from planfleet.deploy.supervisor.findings import Findings
from tests.envs import Constant, Target
from tests.research.envs import QUICK
from tests.runs.folders import logged


def train(**settings):
    return planfleet.train(**QUICK | {"steps": 200, "warmup_steps": 100} | settings)


class Known(methods.TDMPC2):
    """Its plans take the greatest action, and its policy network the middle one."""

    def make_policy(self, spec, compute):
        policy, level = super().make_policy(spec, compute), float(self.plan)

        def predict(inputs, state, actions):
            ones = torch.ones_like(actions[..., 0])
            return methods.Prediction(actions, 3 * ones, 40 * ones, 0 * ones, 0.5)

        policy.act = lambda inputs, state, *_: methods.Decision(
            torch.full_like(inputs.previous_action, level), state, {}
        )
        policy.predict = predict
        return policy


class Costly(Constant):
    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, 5 - 3 * float(action[0]), *rest


@pytest.mark.parametrize(("terminate", "earned"), [(False, 4), (True, (2 + 3 + 3.5) / 3)])
def test_the_metrics_of_a_known_model_and_the_notes_that_follow(terminate, earned, capsys):
    env = {"kwargs": {"length": 3, "terminate": terminate}, "reward_scale": 2}
    run = train(task=Costly, algorithm=Known, env=env, steps=16)
    expected = {"return": 6, "policy_return": 15, "saturated_actions": 1, "reward_error": 0.5}
    expected |= {"value": 20, "discounted_return": earned}
    assert {name: logged(run.dir, f"eval/{name}")[-1][1] for name in expected} == pytest.approx(
        expected
    )
    shown = describe(run.dir), capsys.readouterr().err
    for note in ("values are far above the returns", "planner is worse .* 6 against 15"):
        assert all(re.search(note, text) for text in shown)


@pytest.mark.parametrize(("every", "compared"), [(5, [64]), (1, [32, 64, 80]), (0, [])])
def test_only_some_evaluations_also_play_without_the_planner(every, compared):
    settings = {"eval.every": 16, "eval.policy_every": every, "actors.envs": 1}
    run = train(task=Target, steps=80, warmup_steps=0, **settings)
    assert [step for step, _ in logged(run.dir, "eval/return")] == [32, 64, 80]
    assert [step for step, _ in logged(run.dir, "eval/policy_return")] == compared


def seen_through(function, size=1):
    space = gym.spaces.Box(-np.inf, np.inf, (size,))
    return lambda: gym.wrappers.TransformObservation(Target(), function, space)


@pytest.mark.parametrize(
    ("task", "subject", "note"),
    [
        (Constant, "constant_reward", "never varies: it is 1"),
        (seen_through(np.zeros_like), "observations", "state is constant."),
        (seen_through(lambda x: np.r_[x, 2, x], 3), "observations", "constant at index 1."),
        (seen_through(lambda x: 1e-5 * x), "observations", "varies by only 2e-05"),
        (seen_through(lambda x: 1e5 * x), "observation_scale", "env.normalize=true"),
    ],
)
def test_what_is_wrong_with_the_data_is_named_also_after_a_resume(task, subject, note):
    run = train(task=task, **{"env.normalize": False, "eval.episodes": 0})
    assert [*run.summary["notes"]] == [subject]
    assert note in describe(run.dir)
    again = planfleet.resume(run.dir, task=task, steps=204)
    assert [*again.summary["notes"]] == [subject]


@pytest.mark.parametrize("task", ["CartPole-v1", "Humanoid-v5", Target])
def test_sound_data_gets_no_note(task):
    assert train(task=task, **{"eval.episodes": 0}).summary["notes"] == {}


def test_noise_and_a_passing_overestimate_get_no_note():
    findings = Findings(EvalConfig())
    for value, earned in [(0.1, -300), (600, -20), (30, -2)]:
        scalars = {
            "eval/value": value,
            "eval/discounted_return": earned,
            "eval/policy_return": -120,
        }
        findings.add(scalars | {"eval/return": -190, "eval/return_std": 90}, 0)
        assert "values" not in findings.notes(None)
    assert findings.notes(best=Score(-110, 25, 0)) == {}
    findings.add({"eval/return": -42, "eval/return_std": 20}, 0)
    assert [*findings.notes(best=Score(-5, 1, 0))] == ["last_policy"]


def test_the_settings_are_in_tensorboard_as_text():
    run = train(task=Constant, steps=8, **{"env.log_keys": ["<b>*x*"]})
    [event] = EventAccumulator(str(run.dir)).Reload().Tensors("settings")
    lines = event.tensor_proto.string_val[0].decode().splitlines()
    assert all(line.startswith("    ") for line in lines if line)
    assert [line[4:] for line in lines] == (run.dir / "config.yaml").read_text().splitlines()


@pytest.mark.usefixtures("fake_algorithm")
def test_the_best_policy_is_shown_and_can_be_taken_and_a_far_worse_last_one_is_named(capsys):
    settings = {"task": "tests.envs:Counting", "algorithm": "fake", "runtime": "inline"}
    first = planfleet.train(steps=40, eval={"kwargs": {"lengths": [10]}}, **settings)
    assert first.summary["notes"] == {}
    run = planfleet.resume(first.dir, steps=80, eval={"kwargs": {"lengths": [4]}})
    assert (run.summary["best_return"], run.summary["best_steps"]) == (55, 40)
    note = "far worse than the best: 10 against 55 at step 40"
    assert note in capsys.readouterr().err
    assert "best evaluation: 55.0 at step 40" in describe(run.dir)
    for which, score, version in [(None, 10, 80), ("last", 10, 80), ("best", 55, 40)]:
        assert evaluate(run.dir, [], which=which).evaluation.mean_return == score
        assert (note in capsys.readouterr().err) == (which is None)
        assert planfleet.load(run.dir, policy=which)._controller.version == version
        capsys.readouterr()


def test_a_best_policy_that_there_is_not_is_refused():
    folder = train(task=Target, steps=8, **{"eval.episodes": 0}).dir
    for path, which, message in [
        (folder, "best", "no evaluation of it has ended"),
        (folder / "policy.safetensors", "best", "chooses within a run folder"),
        (folder, "bets", "must be last or best"),
    ]:
        with pytest.raises(InputError, match=message):
            planfleet.load(Path(path), policy=which)
