"""Steps and wall-clock time until an evaluation reaches a goal.

    python benchmarks/time_to_score.py walker-walk 900 --seeds 1 2 3 [--set KEY=VALUE ...]

Each seed is one `planfleet train`, timed from the start of the process to its exit, with an empty
compile cache. Run it with nothing else running.
"""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from planfleet.deploy.hardware import local_hardware


def time_one(
    task: str, goal: float, seed: int, settings: list[str], folder: Path
) -> dict[str, Any]:
    words = [f"task={task}", f"stop_at_return={goal}", f"seed={seed}", f"run_dir={folder}"]
    with tempfile.TemporaryDirectory() as cache:
        start = time.monotonic()
        subprocess.run(
            [sys.executable, "-m", "planfleet", "train", *words, *settings],
            env=os.environ | {"TORCHINDUCTOR_CACHE_DIR": cache},
            stdout=sys.stderr,
            check=True,
        )
        seconds = time.monotonic() - start
    summary = json.loads((folder / "summary.json").read_text())
    return {
        "seed": seed,
        "reached": summary["eval_return"] >= goal,
        "eval_return": round(summary["eval_return"], 1),
        "steps": summary["eval_steps"],
        "seconds": round(seconds),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("task")
    parser.add_argument("goal", type=float)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", dest="settings")
    parser.add_argument(
        "--out", type=Path, default=Path("runs", time.strftime("score-%Y%m%d-%H%M%S"))
    )
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()

    runs = [
        time_one(args.task, args.goal, seed, args.settings, args.out / f"seed-{seed}")
        for seed in args.seeds
    ]
    found = local_hardware()
    hardware = f"{found.cpus} {platform.machine()} cores, {found.gpus} GPUs"
    if args.json:
        print(
            json.dumps({"task": args.task, "goal": args.goal, "hardware": hardware, "runs": runs})
        )
        return
    print(f"{args.task} to {args.goal:g} on {hardware}")
    for run in runs:
        outcome = "reached" if run["reached"] else "MISSED, with"
        line = "seed {seed}: {0} {eval_return} at {steps} steps, {seconds} s"
        print(line.format(outcome, **run))
    times = [run["seconds"] if run["reached"] else float("inf") for run in runs]
    print(f"median {statistics.median(times):g} s, range {min(times):g} to {max(times):g} s")


if __name__ == "__main__":
    main()
