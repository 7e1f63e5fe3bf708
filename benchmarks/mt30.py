"""The score of one `small` model on mt30, trained online and then from that run's replay.

    python benchmarks/mt30.py [--seed 52] [--steps 750k] [--updates 375k]

A score is the mean over the tasks of a tenth of the return, as in the TD-MPC2 paper.
"""

import os
import statistics

import numpy as np
from harness import Training, arguments, evaluate, show

from planfleet.actors.envs.batches.opening import open_batch
from planfleet.actors.envs.inspection import inspect_task
from planfleet.actors.envs.suites.tasks import Task
from planfleet.commands.datasets.export import export_replay
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.sources import from_mapping
from planfleet.deploy.store.policy_file import read_policy

_FRESH_SEED = 1000
_RANDOM_EPISODES = 20


def random_return(name: str, seed: int) -> float:
    task = Task.find(name, resolve(from_mapping({"task": name})).env)
    spec, rng = inspect_task(task), np.random.default_rng(seed)
    envs = open_batch(task, spec, range(_RANDOM_EPISODES))
    envs.reset([seed + number for number in range(envs.size)])
    actions = rng.uniform(-1, 1, (spec.episode_steps, envs.size, spec.action.width))
    return float(sum(envs.step(action).reward for action in spec.action.to_env(actions)).mean())


def main() -> None:
    parser = arguments(__doc__, "mt30")
    parser.add_argument("--seed", type=int, default=52)
    parser.add_argument("--steps", default="750k")
    parser.add_argument("--updates", default="375k", help="those from the data set")
    parser.add_argument("--episodes", type=int, default=4, help="of each task, for a score")
    args = parser.parse_args()
    os.environ["MINARI_DATASETS_PATH"] = str(args.out / "datasets")
    words = ["task=mt30", "preset=small", f"seed={args.seed}", "eval.episodes=0", *args.settings]
    results = {}

    def train(name: str, *more: str) -> None:
        summary = Training(args.out / name, [*words, *more]).finish()
        fresh = f"seed={_FRESH_SEED + args.seed}", f"eval.episodes={args.episodes}"
        score = statistics.fmean(evaluate(args.out / name, *fresh)) / 10
        results[name] = {"score": score} | {k: summary[k] for k in ("steps", "updates", "seconds")}
        print(name, results[name], flush=True)

    train("online", f"steps={args.steps}")
    tasks = read_policy(args.out / "online").spec.tasks
    for task in tasks:
        export_replay(args.out / "online", f"mt30/{task}-v0", from_mapping({"task": task}))
    train("offline", "data.path=mt30", "data.offline=true", f"updates={args.updates}")
    chance = statistics.fmean(random_return(task, args.seed) for task in tasks) / 10
    lines = [f"{name}: {own['score'] / chance:.1f} times random" for name, own in results.items()]
    show(results | {"random": {"score": chance}}, [f"random: {chance:.1f}", *lines], args)


if __name__ == "__main__":
    main()
