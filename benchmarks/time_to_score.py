"""Steps and wall-clock time until an evaluation reaches a goal.

    python benchmarks/time_to_score.py walker-walk 900 [--seeds 1 2 3] [--peer eager|compiled]

Each seed is one `planfleet train`, timed from the start of the process to its exit, with an empty
compile cache. A fresh `planfleet eval` then checks its policy on other episodes, and a seed that
misses the goal there counts as missed. `--peer` also times TorchRL's trainer with the same
settings, in one form; `kernels.py` shows which is the faster. Run it with nothing else running.
"""

import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from harness import Summary, Training, arguments, evaluate, show, spread

_FRESH_SEED = 1000


def timed(words: list[str], goal: float, folder: Path | None) -> dict[str, Any]:
    """Without a folder it is the peer's turn."""
    with tempfile.TemporaryDirectory() as cache:
        start, empty = time.monotonic(), {"TORCHINDUCTOR_CACHE_DIR": cache}
        summary = Training(folder, words, **empty).finish() if folder else _peer(words, empty)
        seconds = time.monotonic() - start
    return {
        "reached": summary["eval_return"] >= goal,
        "eval_return": round(summary["eval_return"], 1),
        "steps": summary["eval_steps"],
        "seconds": round(seconds),
    } | ({} if folder else {"eval_seconds": round(summary["eval_seconds"])})


def _peer(words: list[str], environment: dict[str, str]) -> Summary:
    command = [sys.executable, str(Path(__file__).with_name("peer_trainer.py")), *words]
    done = subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def describe(name: str, runs: dict[int, dict[str, Any]]) -> tuple[list[str], float]:
    """Lines, and the median time. A run that missed the goal counts as endless."""
    lines = []
    for seed, run in runs.items():
        outcome = "reached" if run["reached"] else "MISSED, with"
        text = "{eval_return} at {steps} steps, {seconds} s".format(**run)
        if "fresh_return" in run:
            text += f"; a fresh evaluation gives {run['fresh_return']}"
        else:
            text += f", {run['eval_seconds']} s of them in evaluations"
        lines.append(f"{name}, seed {seed}: {outcome} {text}")
    times = [run["seconds"] if run["reached"] else math.inf for run in runs.values()]
    return [*lines, f"{name}: {spread(times)} s"], statistics.median(times)


def main() -> None:
    parser = arguments(__doc__, "score")
    parser.add_argument("task")
    parser.add_argument("goal", type=float)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--peer", choices=["eager", "compiled"])
    parser.add_argument("--peer-seeds", type=int, nargs="+", help="by default, the same")
    args = parser.parse_args()
    words = [f"task={args.task}", f"stop_at_return={args.goal}", *args.settings]

    runs, peer_runs = {}, {}
    for seed in args.seeds:
        folder = args.out / f"seed-{seed}"
        runs[seed] = timed([*words, f"seed={seed}"], args.goal, folder)
        fresh = statistics.fmean(evaluate(folder, f"seed={_FRESH_SEED + seed}"))
        runs[seed]["fresh_return"] = round(fresh, 1)
        runs[seed]["reached"] &= fresh >= args.goal
    lines, median = describe("planfleet", runs)
    if args.peer:
        words.append(f"compile={args.peer == 'compiled'}")
        for seed in args.peer_seeds or args.seeds:
            peer_runs[seed] = timed([*words, f"seed={seed}"], args.goal, None)
        more, peer_median = describe(f"TorchRL, {args.peer}", peer_runs)
        training = statistics.median(r["seconds"] - r["eval_seconds"] for r in peer_runs.values())
        lines += more
        lines.append(
            f"{peer_median / median:.1f} times as fast, "
            f"or {training / median:.1f} were the peer's evaluations free"
        )
    results = {"task": args.task, "goal": args.goal, "runs": runs, "peer_runs": peer_runs}
    show(results, [f"{args.task} to {args.goal:g}", *lines], args.json)


if __name__ == "__main__":
    main()
