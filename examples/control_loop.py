"""Plays an exported policy without torch: with onnxruntime, numpy and the environment.

    planfleet export runs/walker walker.onnx
    python examples/control_loop.py walker.onnx --episodes 10

For a robot of your own, or for nested actions or masks, write a loop like that in `play`.
"""

import argparse
import json
import re
import time
from typing import Any

import numpy as np

from planfleet import ExportedPolicy as Policy


class ControlSuite:
    """planfleet joins a dm_control task's arrays, in the task's own order."""

    def __init__(self, name: str, kwargs: dict[str, Any]) -> None:
        from dm_control import suite

        domain, _, task = name.partition("-")
        domain = {"cup": "ball_in_cup", "pointmass": "point_mass"}.get(domain, domain)
        if (domain, task := task.replace("-", "_")) not in suite.ALL_TASKS:
            raise SystemExit(f"dm_control lacks {name}. Agent.make_env builds it.")
        self.env = suite.load(domain, task, task_kwargs={"random": 0} | kwargs)

    def reset(self, seed: int) -> tuple:
        self.env.task.random.seed(seed)
        return self._join(self.env.reset().observation), {}

    def step(self, action: np.ndarray) -> tuple:
        step = self.env.step(action)
        return self._join(step.observation), step.reward, False, step.last(), {}

    def _join(self, observation: dict[str, np.ndarray]) -> np.ndarray:
        return np.concatenate([np.ravel(part) for part in observation.values()])


def make_env(about: dict[str, Any]) -> Any:
    """A name with a colon is code to import, which a file alone should never make you run."""
    task, kwargs, own_limit = about["task"], about["env"]["kwargs"], about["env"]["max_steps"]
    is_changed = about["env"]["obs"] != "state" or "wrappers" in about["env"]
    if ":" in task or task.startswith(("<", "mw-", "myo-")) or is_changed:
        raise SystemExit(f"Build {task} yourself, as it was in training, and pass it to play().")
    if "-" in task and not re.search(r"-v\d+$", task):
        return ControlSuite(task, kwargs | ({"time_limit": np.inf} if own_limit else {}))
    import gymnasium

    return gymnasium.make(task, **kwargs | ({"max_episode_steps": -1} if own_limit else {}))


def play(policy: Policy, env: Any, seed: int, seconds: list[float]) -> float:
    """One episode's return. Adds each action's latency to `seconds`."""
    policy.reset()
    (obs, info), total = env.reset(seed=seed), 0.0
    for _ in range(policy.about["episode_steps"] or 1000):
        start = time.perf_counter()
        action = policy.act(obs, info.get("action_mask"))
        seconds.append(time.perf_counter() - start)
        for _ in range(policy.about["action_repeat"]):
            obs, reward, terminated, truncated, info = env.step(action)
            total += float(reward)
            if terminated or truncated:
                return total
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file")
    parser.add_argument("--episodes", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    policy, seconds = Policy(args.file, args.seed), []
    env = make_env(policy.about)
    returns = [play(policy, env, args.seed + number, seconds) for number in range(args.episodes)]
    median, p99 = 1000 * np.percentile(seconds, [50, 99])
    latency = {"median_ms": median, "p99_ms": p99}
    print(json.dumps({"mean_return": np.mean(returns), "latency": latency, "returns": returns}))


if __name__ == "__main__":
    main()
