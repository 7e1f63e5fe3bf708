import numpy as np
import pytest

from planfleet import InputError
from planfleet.actors.config import EnvConfig
from planfleet.actors.envs.batches.opening import open_batch
from planfleet.actors.envs.inspection import inspect_task
from planfleet.actors.envs.suites import control_suite
from planfleet.actors.envs.suites.tasks import Task
from planfleet.common.actions import ActionSpec


def started(name, seeds=(0,), **config):
    task = Task.find(name, EnvConfig(**config))
    spec = inspect_task(task)
    envs = open_batch(task, spec, range(len(seeds)))
    envs.reset(seeds)
    return spec, envs


def step(spec, envs, action=0.0):
    return envs.step(spec.action.to_env(np.full((envs.size, spec.action.size), action)))


def episode_length(spec, envs):
    length = 1
    while not step(spec, envs).truncated[0]:
        length += 1
    return length


@pytest.mark.parametrize("name", control_suite.task_names())
def test_every_dm_control_task_steps_to_the_same_bits_as_dm_controls_own(name):
    assert_as_native(name, steps=20)


@pytest.mark.parametrize(
    "kwargs", [{"time_limit": 0.125}, {"environment_kwargs": {"legacy_step": False}}]
)
def test_so_does_one_that_ends_within_a_repeat_or_has_other_settings(kwargs):
    assert_as_native("walker-walk", steps=3, **kwargs)


def assert_as_native(name, steps, **kwargs):
    env = control_suite.ControlSuiteEnv(name, None, None, kwargs)
    native = control_suite._load(name, kwargs, renders=False)
    env.reset(seed=7)
    native.task.random.seed(7)
    native.reset()
    env.action_space.seed(0)
    for action in (env.action_space.sample() for _ in range(steps)):
        frames = [native.step(action)]
        frames += [] if frames[0].last() else [native.step(action)]
        obs, reward, terminated, truncated, _ = env.step(action, frames=2)
        expected = np.concatenate([np.ravel(part) for part in frames[-1].observation.values()])
        np.testing.assert_array_equal(obs, np.float32(expected), strict=True)
        assert reward == sum(frame.reward for frame in frames)
        assert (terminated, truncated) == (False, frames[-1].last())


def test_physics_that_blow_up_drop_the_step():
    spec, envs = started("walker-walk", action_repeat=2)
    envs._envs.envs[0]._env._env.physics.data.qvel[:] = 1e30
    assert step(spec, envs).dropped[0]
    assert not step(spec, envs).dropped[0]


def test_dm_control_tasks_have_tdmpc2s_names():
    names = control_suite.task_names()
    assert names["cup-catch"] == ("ball_in_cup", "catch")
    assert names["finger-turn-easy"] == ("finger", "turn_easy")
    assert names["pointmass-easy"] == ("point_mass", "easy")


def test_a_dm_control_step_is_two_frames_with_arrays_in_the_tasks_own_order():
    spec, envs = started("walker-walk", seeds=[7], action_repeat=2)
    native = control_suite._suite().load("walker", "walk", task_kwargs={"random": 7})
    native.reset()
    frames = [native.step(np.full(6, 0.5)) for _ in range(2)]
    seen = frames[1].observation
    outcome = step(spec, envs, 0.5)
    expected = [*seen["orientations"], seen["height"], *seen["velocity"]]
    assert outcome.obs["state"][0] == pytest.approx(expected)
    assert outcome.reward[0] == frames[0].reward + frames[1].reward


@pytest.mark.parametrize(
    ("name", "config", "steps"),
    [
        ("cartpole-balance", {"action_repeat": 2}, 500),
        ("cartpole-balance", {"action_repeat": 2, "max_steps": 600}, 600),
        ("cartpole-balance", {"kwargs": {"time_limit": 1}}, 100),
        ("Pendulum-v1", {"action_repeat": 3}, 67),
        ("Pendulum-v1", {"max_steps": 300}, 300),
        ("Pendulum-v1", {"kwargs": {"max_episode_steps": 30}}, 30),
        ("tests.envs:Constant", {"max_steps": 4}, 4),
        ("tests.envs:limited", {}, 200),
        ("gymnasium.envs:Pendulum-v1", {"max_steps": 201}, 201),
    ],
)
def test_the_known_time_limit_is_the_real_one(name, config, steps):
    spec, envs = started(name, **config)
    assert spec.episode_steps == episode_length(spec, envs) == steps


def test_a_time_limit_that_the_environments_own_would_override_is_refused():
    with pytest.raises(InputError, match=r"env\.max_steps=300 has no effect.*200 steps"):
        started("tests.envs:limited", max_steps=300)


def test_a_bug_in_an_environment_is_not_taken_for_the_old_interface():
    spec, envs = started("tests.envs:Buggy", kwargs={"length": 3})
    assert step(spec, envs).dropped[0]


def test_a_repeat_stops_at_the_episodes_end():
    spec, envs = started("tests.envs:Constant", action_repeat=3)
    assert [step(spec, envs).reward[0] for _ in range(3)] == [3, 2, 3]


def test_the_whole_action_range_is_used_and_never_exceeded():
    spec, _ = started("tests.envs:Constant", kwargs={"low": [-2, 0], "high": [2, 10]})
    unit = np.array([[-1, -1], [1, 1], [0, 0.5], [-1.001, 7]], np.float32)
    scaled = spec.action.to_env(unit)
    assert scaled.dtype == np.float64
    assert scaled.tolist() == [[-2, 0], [2, 10], [0, 7.5], [-2, 10]]
    assert (spec.action.from_env(scaled) == unit.clip(-1, 1)).all()


@pytest.mark.parametrize("shape", [(), (2, 1)])
def test_actions_of_any_shape_and_fixed_dimensions_round_trip(shape):
    size = int(np.prod(shape))
    spec = ActionSpec(shape=shape, dtype="float32", low=(3.0,) * size, high=(3.0,) * size)
    scaled = spec.to_env(np.ones((5, size)))
    assert scaled.shape == (5, *shape)
    assert (scaled == 3).all()
    assert spec.from_env(scaled).tolist() == [[0] * size] * 5


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("walker-wlak", "Did you mean walker-walk"),
        ("pendulum-v1", "Did you mean Pendulum-v1"),
        ("tests.envs:unbounded", "infinite bounds"),
        ("tests.envs:OldStep", r"step\(\) returned 4 results"),
        ("tests.envs:wrapped_old_step", "old Gym interface"),
        ("tests.envs:OldReset", "old Gym interface"),
        ("tests.envs:WrongShape", r"shape \(3,\), not \(1,\) as the observation space"),
        ("tests.envs:not_an_env", "made a int, not a gymnasium.Env,"),
        ("tests.envs:Countin", "Did you mean Counting"),
        ("tests.envs:placed", "could not be built: TypeError.*'log'"),
        ("no_such_module:make", "cannot import no_such_module"),
        ("envs/robot.py:make", "write task=envs.robot:make"),
    ],
)
def test_a_task_that_cannot_be_trained_is_refused_by_name(name, message):
    with pytest.raises(InputError, match=message):
        inspect_task(Task.find(name, EnvConfig()))
