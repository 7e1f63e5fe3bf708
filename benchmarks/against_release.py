"""One update and one plan of each algorithm, beside those of an earlier commit.

    python benchmarks/against_release.py [--against 8e97f4e] [--cases tdmpc2/5m planet/small/images]

Each side has a process of its own, and they take turns. Memory is the peak of that process. The
earlier commit always works in float32, whatever `--precision` is. Either side may use an idle
core for a helper thread, which `taskset -c 0` prevents.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
from typing import Any

from harness import RELEASE, arguments, checked_out, show, spread

_CASES = [
    *("tdmpc2/small", "tdmpc2/5m", "tdmpc2/small/images"),
    *("planet/small", "planet/small/images", "planet/published"),
    *("sac/small", "sac/published", "ppo/small", "ppo/published"),
]


class Side:
    def __init__(self, order: dict[str, Any], environment: dict[str, str]) -> None:
        command = [sys.executable, __file__, "serve", json.dumps(order)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(command, env=os.environ | environment, text=True, **pipes)

    def turn(self) -> dict[str, float]:
        print(file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def close(self) -> None:
        self._process.communicate()


def serve(words: list[str], images: bool, envs: int, precision: str, threads: int) -> None:
    """Times the step once for each line that it reads. With no `envs`, that is an update."""
    import torch
    import workloads

    from planfleet.common.process import tune_process

    tune_process(threads)
    torch.manual_seed(0)
    spec = workloads.PICTURES if images else workloads.SPEC
    config = workloads.settings(words, spec)
    call = (
        workloads.plan(config, envs, precision, spec)
        if envs
        else workloads.update(config, precision, spec)
    )
    for _ in sys.stdin:
        seconds = workloads.race({"step": call}, 1)["step"][0]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(json.dumps({"ms": 1000 * seconds, "mb": peak}), flush=True)


def measure(case: str, envs: int, before: dict[str, str], args: Any) -> dict[str, Any]:
    algorithm, preset, *images = case.split("/")
    words = [f"algorithm={algorithm}", f"preset={preset}", *args.settings]
    order = {"words": words, "images": bool(images), "envs": envs, "threads": args.threads}
    sides = [
        Side(order | {"precision": "float32"}, before),
        Side(order | {"precision": args.precision}, {}),
    ]
    _, *rounds = ([side.turn() for side in sides] for _ in range(args.rounds + 1))
    for side in sides:
        side.close()
    return {
        "case": case,
        "job": f"plan × {envs}" if envs else "update",
        "ms": [statistics.median(turn["ms"] for turn in own) for own in zip(*rounds, strict=True)],
        "mb": [turn["mb"] for turn in rounds[-1]],
        "ratios": [old["ms"] / new["ms"] for old, new in rounds],
    }


def describe(row: dict[str, Any]) -> str:
    text = "{case:20}{job:10}{ms[0]:9,.2f} to{ms[1]:9,.2f} ms, {mb[0]:5,.0f} to {mb[1]:5,.0f} MB; "
    return f"{text.format(**row)}{spread(row['ratios'], '.2f')} times as fast"


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--against", default=RELEASE, metavar="COMMIT")
    parser.add_argument("--cases", nargs="+", default=_CASES, metavar="ALGORITHM/PRESET[/images]")
    parser.add_argument("--envs", type=int, nargs="+", default=[0, 4], help="0 is the update")
    parser.add_argument("--precision", default="float32", choices=["float32", "tf32", "bfloat16"])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()

    rows = []
    with checked_out(args.against) as before:
        for case in args.cases:
            for envs in args.envs:
                rows.append(measure(case, envs, before, args))
                print(describe(rows[-1]), file=sys.stderr)
    lines = [*map(describe, rows), f"against {args.against}, threads: {args.threads}"]
    show(
        {
            "against": args.against,
            "threads": args.threads,
            "precision": args.precision,
            "rows": rows,
        },
        lines,
        args,
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["serve"]:
        serve(**json.loads(sys.argv[2]))
    else:
        main()
