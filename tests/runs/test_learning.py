"""Real learning with the default preset, through Ray. `benchmarks/time_to_score.py` times it."""

import pytest

import planfleet
from planfleet.deploy.store.metrics import read_rows

pytestmark = pytest.mark.learning


@pytest.mark.parametrize(
    ("task", "goal", "steps", "actors"),
    [
        ("Pendulum-v1", -200, 15_000, {}),
        ("Pendulum-v1", -200, 40_000, {"count": 8, "envs": 8}),
        ("InvertedPendulum-v5", 950, 30_000, {}),
        ("walker-walk", 900, 50_000, {}),
        ("CartPole-v1", 475, 15_000, {}),
        ("quadruped-walk", 900, 150_000, {}),
        ("humanoid-stand", 200, 300_000, {}),
    ],
)
def test_the_default_settings_solve(task, goal, steps, actors):
    run = planfleet.train(task=task, steps=steps, stop_at_return=goal, actors=actors, seed=1)
    assert run.summary["eval_return"] >= goal


@pytest.mark.parametrize(
    ("task", "goal", "settings"),
    [
        ("examples.brake:Brake", 17, {"env": {"frame_stack": 2}}),
        ("examples.beacon:Beacon", 16, {}),
        ("examples.courier:Courier", 1.9, {}),
        (
            "cartpole-balance",
            700,
            {"env": {"obs": "pixels", "action_repeat": 8}, "tdmpc2": {"batch_size": 64}},
        ),
    ],
)
def test_images_and_choices_are_learned_with_no_illegal_action(task, goal, settings):
    run = planfleet.train(task=task, stop_at_return=goal, seed=1, **settings)
    assert run.summary["eval_return"] >= goal
    assert run.summary["dropped_steps"] == 0


@pytest.mark.parametrize(
    ("task", "goal", "env"),
    [
        ("examples.hidden_pendulum:make", -300, {}),
        ("examples.brake:Brake", 17, {}),
        ("cartpole-balance", 600, {"obs": "pixels", "action_repeat": 8}),
    ],
)
def test_planet_solves_what_one_observation_does_not_show(task, goal, env):
    run = planfleet.train(algorithm="planet", task=task, env=env, stop_at_return=goal, seed=1)
    assert run.summary["eval_return"] >= goal


def test_planet_balances_a_pole_in_few_steps():
    settings = {"task": "CartPole-v1", "steps": 15_000, "stop_at_return": 475}
    assert planfleet.train(algorithm="planet", seed=1, **settings).summary["eval_return"] >= 475


def test_one_model_learns_three_tasks_of_two_sizes():
    goals = {"walker-stand": 825, "walker-walk": 780, "cartpole-swingup": 700}
    run = planfleet.train(task=[*goals], steps=90_000, seed=1)
    *_, final = (row for row in read_rows(run.dir) if "eval/return" in row)
    assert all(final[f"eval/return/{task}"] >= goal for task, goal in goals.items()), final


@pytest.mark.parametrize(
    ("algorithm", "task", "goal", "steps", "memory"),
    [
        ("sac", "Pendulum-v1", -200, 20_000, None),
        ("sac", "walker-walk", 900, 60_000, None),
        ("sac", "CartPole-v1", 475, 100_000, None),
        ("ppo", "CartPole-v1", 500, 100_000, None),
        ("ppo", "InvertedPendulum-v5", 950, 200_000, None),
        ("sac", "examples.courier:Courier", 1.9, 100_000, None),
        ("ppo", "examples.courier:Courier", 1.9, 200_000, None),
        *(
            (algorithm, "examples.recall:Recall", 0.95, 50_000, memory)
            for algorithm in ("sac", "ppo")
            for memory in ("lstm", "gru", "transformer")
        ),
    ],
)
def test_the_model_free_methods_solve(algorithm, task, goal, steps, memory):
    own = {"algorithm": algorithm, algorithm: {"memory": memory}}
    run = planfleet.train(task=task, steps=steps, stop_at_return=goal, seed=1, **own)
    assert run.summary["eval_return"] >= goal
    assert run.summary["dropped_steps"] == 0


@pytest.mark.parametrize(("algorithm", "steps"), [("sac", 10_000), ("ppo", 50_000)])
def test_without_a_memory_recall_is_a_guess(algorithm, steps):
    task, evaluation = "examples.recall:Recall", {"episodes": 200, "every": steps}
    run = planfleet.train(algorithm=algorithm, task=task, steps=steps, eval=evaluation, seed=1)
    assert run.summary["eval_return"] == pytest.approx(0.25, abs=0.1)
