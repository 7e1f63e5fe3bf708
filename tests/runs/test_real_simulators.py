"""Other people's simulators, each in the virtual environment that `.ci/simulators` makes for it."""

from pathlib import Path

import numpy as np
import pytest

import planfleet
from planfleet.commands.evaluate import evaluate
from planfleet.commands.export.command import export
from planfleet.deploy.settings.sources import from_mapping

pytestmark = pytest.mark.simulators
QUICK = {"runtime": "inline", "preset": "tiny", "compile": False, "actors.envs": 2, "steps": 240}
QUICK |= {"updates_per_step": 0.05, "eval.episodes": 2, "eval.policy_every": 0}
CART_POLE = {"env.action_bounds": 1, "env.kwargs.episode_length_s": 1}


def finished(folder):
    found = [e for e in planfleet.read_episodes(folder) if e["terminated"] or e["truncated"]]
    assert found
    return found


@pytest.mark.parametrize(
    ("module", "task", "settings"),
    [
        ("mani_skill", "maniskill:PickCube-v1", {}),
        ("mjlab", "mjlab:Mjlab-Cartpole-Swingup", CART_POLE | {"algorithm": "sac"}),
        ("envpool", "envpool:CartPole-v1", {"runtime": "ray"}),
        ("mujoco_playground", "playground:CartpoleBalance", {"env.kwargs.episode_length": 20}),
        ("metaworld", "mw-reach", {}),
        ("myosuite", "myo-reach", {}),
        ("panda_gym", "panda_gym:PandaReach-v3", {"replay.hindsight": 0.8}),
    ],
)
def test_it_trains_resumes_evaluates_and_exports(module, task, settings):
    pytest.importorskip(module)
    run = planfleet.train(task=task, **QUICK | settings)
    summary = planfleet.resume(run.dir, steps=300).summary
    assert (summary["status"], summary["dropped_steps"]) == ("finished", 0)
    assert (summary["eval_success"] is None) == ("artpole" in task.replace("P", "p"))
    assert len(evaluate(run.dir, []).evaluation.returns) == 2
    bare = {} if "algorithm" in settings else {"tdmpc2.plan": False}
    export(run.dir, Path("out.onnx"), from_mapping(bare))
    obs = finished(run.dir)[0]["obs"]
    first = {key: own[0] for key, own in obs.items()} if isinstance(obs, dict) else obs[0]
    expected = planfleet.load(run.dir, **bare).act(first)
    np.testing.assert_allclose(planfleet.ExportedPolicy("out.onnx").act(first), expected, atol=1e-3)


def recording(monkeypatch, kind, pick):
    """Notes each row's observation and reward, as the simulator's own `step` gives them."""
    steps, step = {}, kind.step

    def noting(self, action):
        obs, reward, *rest = step(self, action)
        for row, value in zip(pick(obs).numpy(), reward.tolist(), strict=True):
            steps[row.tobytes()] = value
        return obs, reward, *rest

    monkeypatch.setattr(kind, "step", noting)
    return steps


@pytest.mark.parametrize("auto_reset", [True, False])
def test_mani_skills_vector_wrapper_stores_its_own_episodes(auto_reset, monkeypatch):
    base = pytest.importorskip("mani_skill.envs.sapien_env").BaseEnv
    wrapper = pytest.importorskip("mani_skill.vector.wrappers.gymnasium").ManiSkillVectorEnv
    steps = recording(monkeypatch, base, lambda obs: obs)
    run = planfleet.train(
        task=lambda: wrapper("PickCube-v1", 1, auto_reset, obs_mode="state", render_backend="none"),
        **QUICK | {"actors.envs": 1},
    )
    for episode in finished(run.dir):
        assert [steps[row.tobytes()] for row in episode["obs"][1:]] == episode["reward"].tolist()
        assert len(episode["reward"]) == 50
    assert run.summary["eval_success"] == 0


def test_mjlab_stores_its_own_episodes(monkeypatch):
    kind = pytest.importorskip("mjlab.envs").ManagerBasedRlEnv
    steps = recording(monkeypatch, kind, lambda obs: obs["actor"])
    run = planfleet.train(task="mjlab:Mjlab-Cartpole-Swingup", **QUICK | CART_POLE)
    for episode in finished(run.dir):
        rows = episode["obs"]["actor"]
        assert [steps[row.tobytes()] for row in rows[1:]] == episode["reward"].tolist()
        assert (len(rows), rows[0].tobytes() in steps) == (21, False)


@pytest.mark.parametrize(
    ("module", "task", "settings", "speed", "seconds"),
    [
        ("envpool", "envpool:CartPole-v1", {}, lambda obs: obs[:-1, 1], 0.02),
        (
            *("mujoco_playground", "playground:CartpoleBalance", {"env.kwargs.episode_length": 20}),
            *(lambda obs: obs[1:, 3], 0.01),
        ),
    ],
)
def test_each_stored_step_of_a_cart_follows_from_the_last(module, task, settings, speed, seconds):
    pytest.importorskip(module)
    episodes = finished(planfleet.train(task=task, **QUICK | settings).dir)
    for obs in (episode["obs"] for episode in episodes):
        np.testing.assert_allclose(np.diff(obs[:, 0]), seconds * speed(obs), atol=1e-5)
    assert len({episode["obs"][0].tobytes() for episode in episodes}) == len(episodes)
