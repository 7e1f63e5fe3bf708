"""Plays an exported policy with nothing but onnxruntime, numpy and the environment.

    planfleet export runs/walker walker.onnx
    python examples/control_loop.py walker.onnx --episodes 10

`Policy` suits any exported file. For a robot of your own, or for nested actions or masks, write a
loop like that in `play` around it.
"""

import argparse
import json
import re
import time
from typing import Any

import numpy as np
import onnxruntime


class Policy:
    """For one environment. The file's metadata says what each of its ports is for.

    Each port has one array in `arrays`, which onnxruntime reads or writes in place.
    """

    def __init__(self, path: str, seed: int = 0, threads: int = 1) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_free_dimension_override_by_name("batch", 1)
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.about = json.loads(self.session.get_modelmeta().custom_metadata_map["planfleet"])
        self.binding, self.arrays = self.session.io_binding(), {}
        for side, bind in [
            ("inputs", self.binding.bind_ortvalue_input),
            ("outputs", self.binding.bind_ortvalue_output),
        ]:
            for port in self.about[side]:
                array = self.arrays[port["name"]] = np.zeros([1, *port["shape"][1:]], port["dtype"])
                bind(port["name"], onnxruntime.OrtValue.ortvalue_from_numpy(array))
        self.rng = np.random.default_rng(seed)
        self.reset()

    def reset(self) -> None:
        self.is_first = True

    def act(self, obs: Any, mask: Any = None) -> np.ndarray:
        """`mask` is flat. A nested action's parts are in `arrays`, named such as `action.grip`."""
        for port in self.about["inputs"]:
            array = self.arrays[port["name"]]
            match port["role"]:
                case "observation":
                    value = obs
                    for key in port["place"]:
                        value = value[key]
                case "mask":
                    value = mask
                case "is_first":
                    value = self.is_first
                case "noise":
                    value = self.rng.standard_normal(array.shape[1:], np.float32)
                case "state":
                    value = self.arrays[port["next"]][0]
            value = np.asarray(value)
            if value.shape != array.shape[1:]:
                raise ValueError(f"{port['name']} needs {array.shape[1:]}, not {value.shape}.")
            array[0] = value
        self.session.run_with_iobinding(self.binding)
        self.is_first = False
        return self.arrays["action"][0].copy()


class ControlSuite:
    """planfleet joins a dm_control task's arrays, in the task's own order."""

    def __init__(self, name: str, kwargs: dict[str, Any]) -> None:
        from dm_control import suite

        domain, _, task = name.partition("-")
        domain = {"cup": "ball_in_cup", "pointmass": "point_mass"}.get(domain, domain)
        self.env = suite.load(domain, task.replace("-", "_"), task_kwargs={"random": 0} | kwargs)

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
    if ":" in task or task.startswith(("mw-", "myo-")) or about["env"]["obs"] != "state":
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
