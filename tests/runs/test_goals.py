"""Goals in hindsight, from replay's draw to a sparse task that is learned."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

import planfleet
from planfleet import InputError
from planfleet.actors.config import EnvConfig
from planfleet.actors.envs.goals import Hindsight
from planfleet.actors.envs.inspection import inspect_task
from planfleet.actors.envs.suites.tasks import Task
from planfleet.common.messages import HINDSIGHT_GOAL, Chunk, Stream
from planfleet.common.packets import pack
from planfleet.common.protocols import DataNeeds
from planfleet.replay.config import ReplayConfig
from planfleet.replay.pacing import Schedule
from planfleet.replay.server import ReplayServer

QUICK = {"runtime": "inline", "preset": "tiny", "learner.device": "cpu", "replay.hindsight": 0.8}
PLACE = Box(-1000, 1000, (2,), np.float32)


class Point(gym.Env):
    """Pays -1 until it is within 0.1 of a goal that is too far for random steps to find."""

    observation_space = Dict(achieved_goal=PLACE, desired_goal=PLACE)
    action_space, max_episode_steps = Box(-1, 1, (2,)), 20

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        angle, self.t = self.np_random.uniform(0, 7), 0
        self.place, self.goal = np.zeros(2), np.array([np.cos(angle), np.sin(angle)])
        return {"achieved_goal": self.place, "desired_goal": self.goal}, {}

    def step(self, action):
        self.place, self.t = self.place + 0.1 * action, self.t + 1
        reward = self.compute_reward(self.place, self.goal, {})
        obs = {"achieved_goal": self.place, "desired_goal": self.goal}
        return obs, reward, False, self.t == 20, {"success": reward == 0}

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (np.linalg.norm(achieved - desired, axis=-1) > 0.1)


class Ending(Point):
    """Its methods take one row at a time."""

    def compute_reward(self, achieved, desired, info):
        return -float(np.linalg.norm(achieved - desired) > 0.1)

    def compute_terminated(self, achieved, desired, info):
        return not self.compute_reward(achieved, desired, info)


def sampled(name, frames):
    """Two episodes, whose chunks take turns. They achieve (episode, t), and desire (-9, -9)."""
    task = Task.find(f"{__name__}:{name}", EnvConfig(frame_stack=frames))
    spec, config = inspect_task(task), ReplayConfig(capacity=99, hindsight=0.75)
    server = ReplayServer(config, spec, DataNeeds(3, 128), Schedule(99, 0, 1.0, 1, 1), seed=0)
    for sequence, env in np.ndindex(2, 2):
        places = np.float32([[env, 4 * sequence + t] for t in range(5)])
        obs = {"achieved_goal": places, "desired_goal": np.full_like(places, -9)}
        steps = np.zeros((4, 2), np.float32), -np.ones(4)
        chunk = Chunk(Stream(0, 0, env), sequence, 0, obs, *steps, first=not sequence)
        server.push(0, pack([chunk]))
    return server.sample(), Hindsight(task, spec)


@pytest.mark.parametrize("frames", [1, 3])
@pytest.mark.parametrize("name", ["Point", "Ending"])
def test_a_share_of_windows_pursues_what_their_own_episodes_later_achieved(name, frames):
    stored, hindsight = sampled(name, frames)
    bundle = hindsight(stored)
    achieved, desired = bundle.obs["achieved_goal"], bundle.obs["desired_goal"]
    start, goal = achieved[:, frames - 1], desired[:, 0]
    changed = goal[..., 0] != -9
    assert changed.mean() == pytest.approx(0.75, abs=0.05)
    assert (desired == goal[:, None]).all()
    assert (goal[..., 0] == start[..., 0])[changed].all()
    pairs = {*zip(start[..., 1][changed].tolist(), goal[..., 1][changed].tolist(), strict=True)}
    assert pairs == {(t, later) for t in range(8) for later in range(t + 1, 9)}
    reached = (achieved[:, frames:] == goal[:, None]).all(-1) & stored.mask
    assert (bundle.reward == reached - 1)[stored.mask].all()
    assert (bundle.terminated == (reached & (name == "Ending"))).all()
    assert (bundle.mask == (stored.mask & (bundle.terminated.cumsum(1) == bundle.terminated))).all()
    assert bundle.task_terminates == (name == "Ending")
    assert HINDSIGHT_GOAL not in bundle.extras
    assert (stored.obs["desired_goal"] == -9).all()


@pytest.mark.parametrize("algorithm", ["tdmpc2", "sac"])
def test_it_trains_on_both_runtimes_and_stored_rows_keep_their_goals(algorithm, runtime):
    run = planfleet.train(task=Point, algorithm=algorithm, steps=80, **QUICK | {"runtime": runtime})
    assert run.summary["updates"]
    for episode in planfleet.read_episodes(run.dir):
        np.testing.assert_allclose(np.linalg.norm(episode["obs"]["desired_goal"], axis=1), 1, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["tdmpc2", "sac"])
def test_a_goal_that_random_steps_never_find_is_learned(algorithm):
    run = planfleet.train(task=Point, algorithm=algorithm, steps=6000, **QUICK)
    assert run.summary["eval_success"] >= 0.8


def test_a_reward_that_compute_reward_does_not_give_earns_a_warning(capsys):
    shifted = {"env.wrappers": lambda env: gym.wrappers.TransformReward(env, lambda r: r + 1)}
    planfleet.train(task=Point, steps=16, **QUICK | shifted)
    assert "does not give the rewards that the steps earned" in capsys.readouterr().err


class Mute(gym.Env):
    observation_space, action_space = Point.observation_space, Point.action_space

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "Pendulum-v1"}, "and that of Pendulum-v1 has state"),
        ({"env.keys": "desired_goal"}, "an achieved_goal and a desired_goal"),
        ({"task": Mute}, "a compute_reward method"),
        ({"algorithm": "ppo"}, "SAC without a memory"),
        ({"env.action_repeat": 2}, "env.action_repeat=1"),
    ],
)
def test_a_run_that_cannot_use_it_is_refused(settings, message):
    with pytest.raises(InputError, match=f"replay.hindsight needs .*{message}"):
        planfleet.train(**QUICK | {"task": Point} | settings)
