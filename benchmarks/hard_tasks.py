"""The return that six hard tasks reach in minutes, by the planner and by its policy network.

    python benchmarks/hard_tasks.py [--seeds 51 52] [--tasks dog-stand ...] [--set KEY=VALUE ...]

Each seed is one `planfleet train` with an empty compile cache and default settings. It uses all of
its task's time, since the first evaluation to reach a goal may be a lucky one. The policy then
plays fresh episodes. One seed of all tasks takes two hours, with nothing else running.
`picture.py` draws the results. Tune on seeds from 100 on, and report others.
"""

import argparse
import statistics
import tempfile
from typing import Any

from harness import Training, arguments, evaluate, show

from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.store import metrics, run_folder

GOALS = {
    "walker-run": (750, 10),
    "cheetah-run": (750, 10),
    "quadruped-walk": (900, 10),
    "dog-stand": (800, 20),
    "humanoid-stand": (600, 45),
    "Hopper-v5": (2000, 15),
}
"""A return, and the minutes for it."""
_FRESH_SEED = 1000


def trained(task: str, seed: int, args: argparse.Namespace) -> dict[str, Any]:
    """Its curve has the seconds, the frames and the return of each of the run's evaluations."""
    folder, fresh = args.out / f"{task}-{seed}", f"seed={_FRESH_SEED + seed}"
    _, minutes = GOALS[task]
    words = [f"task={task}", f"seed={seed}", "steps=10M"]
    words += [f"max_seconds={60 * minutes * args.slowness}", *args.settings]
    with tempfile.TemporaryDirectory() as cache:
        summary = Training(folder, words, TORCHINDUCTOR_CACHE_DIR=cache).finish()
    config = resolve(run_folder.read_settings(folder))
    repeat = config.env.action_repeat
    run = {"task": task, "seed": seed, "seconds": round(summary["seconds"])}
    run |= {"frames": repeat * summary["steps"], "updates": summary["updates"]}
    run["return"] = round(statistics.fmean(evaluate(folder, fresh)))
    if config.algorithm == "tdmpc2":
        run["bare_return"] = round(statistics.fmean(evaluate(folder, fresh, "tdmpc2.plan=false")))
    rows = [row for row in metrics.read_rows(folder) if "eval/return" in row]
    curve = [[round(r["seconds"]), repeat * r["step"], round(r["eval/return"])] for r in rows]
    return run | {"curve": curve}


def describe(run: dict[str, Any]) -> str:
    goal, minutes = GOALS[run["task"]]
    bare = f", or {run['bare_return']} without planning," if "bare_return" in run else ""
    first = next((f"after {at} s" for at, _, score in run["curve"] if score >= goal), "never")
    return (
        f"{run['task']}, seed {run['seed']}: {run['return']}{bare} after {run['seconds']} s, "
        f"{run['frames']:,} frames and {run['updates']:,} updates; "
        f"goal {goal} in {minutes} min, first evaluated at it: {first}"
    )


def main() -> None:
    parser = arguments(__doc__, "hard-tasks")
    parser.add_argument("--tasks", nargs="+", choices=GOALS, default=list(GOALS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[51, 52])
    parser.add_argument("--slowness", type=float, default=1, help="multiplies the time allowed")
    args = parser.parse_args()
    runs = [trained(task, seed, args) for seed in args.seeds for task in args.tasks]
    show({"runs": runs, "slowness": args.slowness}, list(map(describe, runs)), args)


if __name__ == "__main__":
    main()
