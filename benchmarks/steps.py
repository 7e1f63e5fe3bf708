"""One update and one plan of each algorithm on this machine's device, captured and plain.

    python benchmarks/steps.py [--cases tdmpc2/large planet/published/images] [--envs 4]

By default each algorithm has the preset that a run would take here.
"""

import statistics
import sys
from typing import Any

import torch
import workloads
from harness import arguments, show
from workloads import DEVICE, EXACT

from planfleet.common.process import tune_process

_CASES = ["tdmpc2/auto", "tdmpc2/auto/images", "planet/auto", "sac/auto", "ppo/auto"]


def measure(case: str, args: Any) -> dict[str, Any]:
    algorithm, preset, *images = case.split("/")
    spec, calls = workloads.PICTURES if images else workloads.SPEC, {}
    words = [f"algorithm={algorithm}", f"preset={preset}", *args.settings]
    for form, captures in {"captured": True, "plain": False}.items():
        config = workloads.settings([*words, f"compile={captures}"], spec)
        calls[f"update, {form}"] = workloads.update(config, EXACT, spec)
        calls[f"plan, {form}"] = workloads.plan(config, args.envs, EXACT, spec)
    times = workloads.race(calls, args.rounds, seconds=0.1)
    return {
        "case": "/".join([algorithm, config.preset, *images]),
        "ms": {job: 1000 * statistics.median(seconds) for job, seconds in times.items()},
    }


def describe(row: dict[str, Any]) -> str:
    return f"{row['case']:24}" + "; ".join(f"{job} {ms:,.2f} ms" for job, ms in row["ms"].items())


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--cases", nargs="+", default=_CASES, metavar="ALGORITHM/PRESET[/images]")
    parser.add_argument("--envs", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    tune_process(1)
    torch.manual_seed(0)

    rows = []
    for case in args.cases:
        rows.append(measure(case, args))
        print(describe(rows[-1]), file=sys.stderr)
    show({"device": DEVICE, "envs": args.envs, "rows": rows}, [*map(describe, rows)], args)


if __name__ == "__main__":
    main()
