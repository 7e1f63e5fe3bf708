"""The worth of each of planfleet's changes to TD-MPC2: the return of `small` with that one undone.

    python benchmarks/ablations.py [--tasks walker-run ...] [--steps 30k] [--undo return_steps ...]

Runs are inline and end at a number of steps, so the machine does not matter, and one runs on each
core. The policy then plays fresh episodes, with and without its planner. `lr_decay_after` has an
effect only after 40,000 steps, and `survival` only on a task that terminates, such as Hopper-v5.
"""

import itertools
import statistics
from concurrent.futures import ThreadPoolExecutor

from harness import Training, arguments, evaluate, show

from planfleet.common.machine import cpu_count

UNDONE = {
    "nothing": [],
    "return_steps": ["tdmpc2.return_steps=1"],
    "recency": ["replay.recency=1"],
    "consistency_weight": ["tdmpc2.consistency_weight=20"],
    "normalize": ["env.normalize=false", "tdmpc2.skip_connection=true"],
    "skip_connection": ["tdmpc2.skip_connection=false"],
    "adaptive_bins": ["tdmpc2.adaptive_bins=false"],
    "unit_weights": ["tdmpc2.unit_weights=false"],
    "average_rate": ["tdmpc2.average_rate=1"],
    "target_entropy": [
        *("tdmpc2.target_entropy=null", "tdmpc2.entropy_weight=1e-4"),
        "tdmpc2.saturation_weight=1e-3",
    ],
    "follow_policy": ["tdmpc2.follow_policy=false"],
    "policy_share": ["tdmpc2.policy_share=0"],
    "survival": ["tdmpc2.survival=threshold"],
    "discount_warmup": ["tdmpc2.discount_warmup=0"],
    "lr_decay_after": ["tdmpc2.lr_decay_after=null"],
}
_FRESH_SEED = 1000


def main() -> None:
    parser = arguments(__doc__, "ablations")
    parser.add_argument("--tasks", nargs="+", default=["walker-run"])
    parser.add_argument("--steps", default="30k")
    parser.add_argument("--undo", nargs="+", choices=UNDONE, default=list(UNDONE))
    parser.add_argument("--seeds", type=int, nargs="+", default=[51])
    args = parser.parse_args()

    def trained(undone: str, task: str, seed: int) -> dict[str, str | int]:
        folder, run = args.out / f"{task}-{undone}-{seed}", {"undone": undone, "task": task}
        words = [f"task={task}", f"seed={seed}", f"steps={args.steps}", "preset=small"]
        words += ["runtime=inline", "eval.episodes=0", *UNDONE[undone], *args.settings]
        Training(folder, words, OMP_NUM_THREADS="1").finish()
        for key, plan in [("return", "true"), ("bare_return", "false")]:
            fresh = [f"seed={_FRESH_SEED + seed}", "eval.episodes=10", f"tdmpc2.plan={plan}"]
            run[key] = round(statistics.fmean(evaluate(folder, *fresh)))
        return run | {"seed": seed}

    with ThreadPoolExecutor(cpu_count()) as pool:
        cases = itertools.product(args.undo, args.tasks, args.seeds)
        runs = list(pool.map(lambda case: trained(*case), cases))
    line = "{undone} undone, {task}, seed {seed}: {return}, or {bare_return} without planning"
    show({"steps": args.steps, "runs": runs}, [line.format(**run) for run in runs], args)


if __name__ == "__main__":
    main()
