"""One PlaNet plan and one update, beside their plain eager forms (`compile=false`).

    python benchmarks/planet_kernels.py [--presets small published] [--envs 4] [--threads 1]

Each is timed with walker-walk's vectors, and with 64 × 64 RGB images in their place.
"""

import statistics
from typing import Any

import torch
import workloads
from harness import arguments, show, spread
from workloads import DEVICE, race

from planfleet.common.process import tune_process


def measure(preset: str, seen: str, args: Any) -> list[dict[str, Any]]:
    spec = workloads.PICTURES if seen == "images" else workloads.SPEC
    words = ["algorithm=planet", f"preset={preset}", *args.settings]
    forms = {
        "ours": workloads.settings(words),
        "eager": workloads.settings([*words, "compile=false"]),
    }
    jobs = {
        "update": lambda config: workloads.update(config, spec),
        f"plan × {args.envs}": lambda config: workloads.plan(config, args.envs, spec=spec),
    }
    rows = []
    for job, prepare in jobs.items():
        times = race({form: prepare(config) for form, config in forms.items()}, args.rounds)
        ms = {form: 1000 * statistics.median(own) for form, own in times.items()}
        ratios = [a / b for a, b in zip(times["eager"], times["ours"], strict=True)]
        rows.append({"preset": preset, "seen": seen, "job": job, **ms, "ratios": ratios})
    return rows


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--presets", nargs="+", default=["small", "published"])
    parser.add_argument(
        "--seen", nargs="+", default=["vectors", "images"], choices=["vectors", "images"]
    )
    parser.add_argument("--envs", type=int, default=4)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    tune_process(args.threads)
    torch.manual_seed(0)

    rows = [row for p in args.presets for seen in args.seen for row in measure(p, seen, args)]
    lines = [
        "{preset:10}{seen:8}{job:10}{ours:9,.1f} ms; eager {eager:,.1f}; ".format(**row)
        + f"{spread(row['ratios'], '.2f')} times as fast"
        for row in rows
    ]
    show({"device": DEVICE, "threads": args.threads, "rows": rows}, lines, args.json)


if __name__ == "__main__":
    main()
