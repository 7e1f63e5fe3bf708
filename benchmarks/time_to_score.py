"""Steps and wall-clock time until an evaluation reaches a goal.

    python benchmarks/time_to_score.py walker-walk 900 --seeds 1 2 3 [--set KEY=VALUE ...]

Each seed is one `planfleet train`, timed from the start of the process to its exit, with an empty
compile cache. Run it with nothing else running.
"""

import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from harness import Training, arguments, show


def time_one(
    task: str, goal: float, seed: int, settings: list[str], folder: Path
) -> dict[str, Any]:
    words = [f"task={task}", f"stop_at_return={goal}", f"seed={seed}", *settings]
    with tempfile.TemporaryDirectory() as cache:
        start = time.monotonic()
        summary = Training(folder, words, TORCHINDUCTOR_CACHE_DIR=cache).finish()
        seconds = time.monotonic() - start
    return {
        "seed": seed,
        "reached": summary["eval_return"] >= goal,
        "eval_return": round(summary["eval_return"], 1),
        "steps": summary["eval_steps"],
        "seconds": round(seconds),
    }


def main() -> None:
    parser = arguments(__doc__, "score")
    parser.add_argument("task")
    parser.add_argument("goal", type=float)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    args = parser.parse_args()

    runs = [
        time_one(args.task, args.goal, seed, args.settings, args.out / f"seed-{seed}")
        for seed in args.seeds
    ]
    lines = [f"{args.task} to {args.goal:g}"]
    for run in runs:
        outcome = "reached" if run["reached"] else "MISSED, with"
        lines.append(
            "seed {seed}: {0} {eval_return} at {steps} steps, {seconds} s".format(outcome, **run)
        )
    times = [run["seconds"] if run["reached"] else float("inf") for run in runs]
    lines.append(f"median {statistics.median(times):g} s, range {min(times):g} to {max(times):g} s")
    show({"task": args.task, "goal": args.goal, "runs": runs}, lines, args.json)


if __name__ == "__main__":
    main()
