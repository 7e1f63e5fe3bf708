"""What more work by the actors buys: the updates to a score, and the time that those predict.

    python benchmarks/actors_work.py [--seeds 51 52] [--goals cheetah-run=700] [--forms ...]

Each form gives the actors more to do for each update. A run is evaluated every 2,000 updates, until
it reaches its goal. It is inline, so it needs one core, and the updates do not depend on the
machine. The prediction is for actors and a learner with a core each, and leaves out the start.
"""

import statistics
from pathlib import Path
from typing import Any

from harness import Training, arguments, show

from planfleet.deploy.store import metrics

FORMS = {
    "default": (0.5, []),
    "4x-steps": (0.125, []),
    "16x-steps": (0.03125, []),
    "4x-planner": (0.5, ["tdmpc2.candidates=96", "tdmpc2.iterations=4"]),
}
"""`updates_per_step`, and other settings."""
ACTORS = (1, 4, 16, 64)
_EVALUATE_EVERY, _MOST_UPDATES = 2000, 80_000


def trained(task: str, goal: str, form: str, words: list[str], folder: Path) -> dict[str, Any]:
    """Its curve has the updates and the return of each evaluation."""
    ratio, settings = FORMS[form]
    words = [f"task={task}", "runtime=inline", f"updates_per_step={ratio}", *settings, *words]
    words += [f"steps={_MOST_UPDATES / ratio:.0f}", f"eval.every={_EVALUATE_EVERY / ratio:.0f}"]
    summary = Training(folder, [*words, f"stop_at_return={goal}"], OMP_NUM_THREADS="1").finish()
    rows = list(metrics.read_rows(folder))

    def seconds(share: str, rate: str) -> float:
        return statistics.median(row[share] / row[rate] for row in rows if row.get(rate))

    return {
        "reached": summary["eval_return"] >= float(goal),
        "updates": round(ratio * summary["eval_steps"]),
        # Inline, one side waits exactly while the other works.
        "update_seconds": seconds("speed/actors_waiting", "speed/updates_per_second"),
        "step_seconds": seconds("speed/learner_waiting", "speed/steps_per_second"),
        "curve": [
            [round(ratio * row["step"]), round(row["eval/return"])]
            for row in rows
            if "eval/return" in row
        ],
    }


def describe(form: str, runs: list[dict[str, Any]]) -> str:
    updates, update, step = (
        statistics.fmean(run[key] for run in runs)
        for key in ("updates", "update_seconds", "step_seconds")
    )
    each = ", ".join(f"{run['updates']:,}{'' if run['reached'] else ' (MISSED)'}" for run in runs)
    times = [updates * max(update, step / (FORMS[form][0] * count)) for count in ACTORS]
    return (
        f"{form}: {updates:,.0f} updates ({each}), {1e3 * update:.1f} ms an update, "
        f"{1e3 * step:.1f} ms a step; predicted for {ACTORS} actors: "
        f"{', '.join(f'{time:.0f}' for time in times)} s"
    )


def main() -> None:
    parser = arguments(__doc__, "actors-work")
    goals = ["walker-run=700", "cheetah-run=700"]
    parser.add_argument("--goals", nargs="+", default=goals, metavar="TASK=RETURN")
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[51, 52])
    args = parser.parse_args()
    results, lines = {}, []
    for pair in args.goals:
        task, goal = pair.split("=")
        for form in args.forms:
            runs = {}
            for seed in args.seeds:
                folder = args.out / f"{task}-{form}-{seed}"
                runs[seed] = trained(task, goal, form, [f"seed={seed}", *args.settings], folder)
            results.setdefault(pair, {})[form] = runs
            lines.append(f"{task} to {goal}, {describe(form, list(runs.values()))}")
    show({"runs": results}, lines, args)


if __name__ == "__main__":
    main()
