"""TD-MPC2's own tasks and lists. tests/data/README.md says where the check values are from."""

import numpy as np
import pytest

from planfleet.actors.config import EnvConfig, EvalConfig
from planfleet.actors.envs.suites import extra_tasks
from planfleet.actors.envs.suites.tasks import Task
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.sources import from_command_line
from planfleet.deploy.startup.task_specs import find_task, inspect
from tests.conftest import ROOT


def started(name, seed=0):
    env = Task.find(name, EnvConfig()).build(0)
    env.reset(seed=seed)
    return env


@pytest.mark.parametrize("name", extra_tasks.TASKS)
def test_rewards_and_observations_equal_the_authors(name):
    data, env = np.load(ROOT / "tests/data/mt30_tasks.npz"), started(name)
    physics, task = env.inner.physics, env.inner.task
    assert env.max_episode_steps == 1000
    for row in range(64):
        physics.data.qpos, physics.data.qvel = (data[f"{name}/{k}"][row] for k in ("qpos", "qvel"))
        if f"{name}/target" in data:
            physics.named.model.geom_pos["target", :2] = data[f"{name}/target"][row]
        physics.forward()
        obs = np.concatenate(list(task.get_observation(physics).values()), axis=None)
        np.testing.assert_allclose(obs, data[f"{name}/obs"][row], atol=1e-6, rtol=0)
        assert task.get_reward(physics) == pytest.approx(data[f"{name}/reward"][row], abs=1e-6)


def test_most_spins_start_in_the_cup_as_their_seeds_say():
    env = started("cup-spin")
    starts = [(env.reset(seed=seed)[0], env.inner.physics.in_target()) for seed in range(100)]
    assert 80 < sum(inside for _, inside in starts) < 100
    np.testing.assert_array_equal(env.reset(seed=7)[0], starts[7][0])


def test_the_lists_have_the_authors_order_and_sizes():
    short, long = (resolve(from_command_line([f"task={name}"])) for name in ("mt30", "mt80"))
    assert (len(short.tasks), len(long.tasks), long.task_label) == (30, 80, "mt80")
    assert [long.tasks[row] for row in (12, 29, 65, 79)] == [
        *("cup-catch", "pendulum-spin", "mw-reach", "mw-hand-insert")
    ]
    spec, _ = inspect(find_task(short), EvalConfig())
    assert (spec.obs["state"].shape, spec.action.width, spec.episode_steps) == ((24,), 6, 500)
