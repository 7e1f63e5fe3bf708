"""Seconds from the start of the process to the first update, with an empty cache and a full one.

    python benchmarks/start_up.py [--rounds 3] [--set task=walker-walk]

The time includes the warm-up's random steps, and up to 2 s until the summary shows the update.
On a GPU nothing is compiled by then, unless you set `compile=true`.
"""

import tempfile
import time
from pathlib import Path

from harness import Training, arguments, show, spread


def first_update(folder: Path, words: list[str], cache: str) -> float:
    start = time.monotonic()
    run = Training(folder, words, TORCHINDUCTOR_CACHE_DIR=cache)
    run.wait_until(lambda summary: summary["updates"])
    seconds = time.monotonic() - start
    run.stop()
    return seconds


def built(cache: str) -> dict[Path, float]:
    return {path: path.stat().st_mtime for path in Path(cache).rglob("*.so")}


def main() -> None:
    parser = arguments(__doc__, "start-up")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    words = ["task=walker-walk", *args.settings]

    cold, warm, rebuilt = [], [], 0
    for number in range(args.rounds):
        with tempfile.TemporaryDirectory() as cache:
            cold.append(first_update(args.out / f"cold-{number}", words, cache))
            before = built(cache)
            warm.append(first_update(args.out / f"warm-{number}", words, cache))
            rebuilt += len(built(cache).items() - before.items())
    lines = [
        f"empty cache: first update after {spread(cold, '.1f')} s",
        f"second run:  first update after {spread(warm, '.1f')} s, {rebuilt} libraries built anew",
    ]
    show({"cold_seconds": cold, "warm_seconds": warm, "rebuilt": rebuilt}, lines, args.json)


if __name__ == "__main__":
    main()
