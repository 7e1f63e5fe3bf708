"""POCA beside independent PPO, on simple_spread and on the example in which one agent must leave.

    python benchmarks/teams.py [--tasks spread sacrifice] [--seeds 51 52 53]

Runs are inline and end at a number of steps, and one runs on each core. Their seconds are those of
the whole command. PPO is given POCA's normalisation and discount. The last policy then plays 200
fresh episodes, and so do random actions and a script that assigns the agents to the landmarks.
"""

import itertools
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from harness import Training, arguments, show
from mpe2 import simple_spread_v4
from scipy.optimize import linear_sum_assignment

from planfleet.common.machine import cpu_count

TASKS = {
    "spread": "task=mpe2.simple_spread_v4:parallel_env steps=200k",
    "sacrifice": "task=examples.sacrifice:Sacrifice steps=20k",
}
_AS_POCA = ["env.normalize=true", "ppo.discount=0.95"]
_EPISODES, _FRESH_SEED = 200, 1000
_BRAKING_SECONDS, _NEAR = 0.25, 0.05


def scripted(obs: dict[str, np.ndarray]) -> dict[str, int]:
    """Each agent pushes towards the landmark that the cheapest assignment gives it, and brakes."""
    offsets = np.stack([own[4:10].reshape(3, 2) for own in obs.values()])
    _, landmarks = linear_sum_assignment(np.linalg.norm(offsets, axis=-1))
    actions = {}
    for (agent, seen), offset, landmark in zip(obs.items(), offsets, landmarks, strict=True):
        left = offset[landmark] - _BRAKING_SECONDS * seen[:2]
        axis = np.abs(left).argmax()
        actions[agent] = 0 if abs(left[axis]) < _NEAR else int(1 + 2 * axis + (left[axis] > 0))
    return actions


def spread_return(act: Callable[[dict[str, np.ndarray]], dict[str, Any]]) -> float:
    env, total = simple_spread_v4.parallel_env(), 0.0
    for episode in range(_EPISODES):
        obs, _ = env.reset(seed=_FRESH_SEED + episode)
        while env.agents:
            obs, rewards, *_ = env.step(act(obs))
            total += statistics.fmean(rewards.values())
    return round(total / _EPISODES, 2)


def main() -> None:
    parser = arguments(__doc__, "teams")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[51, 52, 53])
    args = parser.parse_args()

    def trained(task: str, algorithm: str, seed: int) -> dict[str, Any]:
        folder, start = args.out / f"{task}-{algorithm}-{seed}", time.monotonic()
        words = [*TASKS[task].split(), f"algorithm={algorithm}", f"seed={seed}", "preset=small"]
        words += ["runtime=inline", "learner.device=cpu", "eval.episodes=0", *args.settings]
        words += _AS_POCA if algorithm == "ppo" else []
        Training(folder, words, OMP_NUM_THREADS="1").finish()
        run = {"task": task, "algorithm": algorithm, "seed": seed}
        run["seconds"] = round(time.monotonic() - start)
        fresh = [f"seed={_FRESH_SEED + seed}", f"eval.episodes={_EPISODES}", "--json"]
        command = [sys.executable, "-m", "planfleet", "eval", str(folder), *fresh]
        found = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        mean = round(statistics.fmean(found["returns"]), 2)
        return run | {"return": mean, "success": found.get("success_rate")}

    with ThreadPoolExecutor(cpu_count()) as pool:
        cases = itertools.product(args.tasks, ["poca", "ppo"], args.seeds)
        runs = list(pool.map(lambda case: trained(*case), cases))
    line = "{task}, {algorithm}, seed {seed}: {return}, success {success}, in {seconds} s"
    lines, marks = [line.format(**run) for run in runs], {}
    if "spread" in args.tasks:
        rng = np.random.default_rng(0)
        marks["random"] = spread_return(lambda obs: {agent: rng.integers(5) for agent in obs})
        marks["scripted"] = spread_return(scripted)
    lines += [f"spread, {name}: {mean}" for name, mean in marks.items()]
    show({"runs": runs, "spread": marks}, lines, args)


if __name__ == "__main__":
    main()
