"""The time that a sweep of small runs takes, against the same runs in a row with default settings.

python benchmarks/sweep.py [--runs 6] [--set KEY=VALUE ...]
"""

import subprocess
import sys
import time

from harness import Training, arguments, show


def main() -> None:
    parser = arguments(__doc__, "sweep")
    parser.add_argument("--runs", type=int, default=6)
    args = parser.parse_args()
    words, seeds = ["task=cartpole-swingup", "steps=8k", *args.settings], range(1, args.runs + 1)

    def in_a_row(name: str, own: range) -> float:
        start = time.monotonic()
        for seed in own:
            Training(args.out / f"{name}-{seed}", [*words, f"seed={seed}"]).finish()
        return time.monotonic() - start

    in_a_row("compiling", range(1))
    row = in_a_row("alone", seeds[::2])  # Half before and half after, since machines drift.
    start, vary = time.monotonic(), f"seed={','.join(map(str, seeds))}"
    command = ["sweep", *words, "--vary", vary, "--out", args.out / "sweep"]
    subprocess.run([sys.executable, "-m", "planfleet", *command], check=True, stdout=sys.stderr)
    swept = time.monotonic() - start
    row += in_a_row("alone", seeds[1::2])
    line = f"{swept:.0f} s against {row:.0f} s in a row: {swept / row:.2f} times as long"
    show({"runs": args.runs, "sweep_seconds": swept, "row_seconds": row}, [line], args)


if __name__ == "__main__":
    main()
