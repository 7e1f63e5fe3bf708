"""All that a machine with a GPU should be asked, in under 10 minutes, as one JSON file.

    python benchmarks/gpu.py [--file gpu.json] [--seeds 51 52 53] [--parts tests steps]

It runs the GPU tests, times each algorithm's steps, trains walker-walk to 900 with two presets, and
times `5m` beside TorchRL with TF32 on both sides. A part that overruns its time is stopped, and the
others go on. Without a GPU it goes through the same steps at small sizes, which shows only that
they work. It needs the `dev` and `benchmarks` extras.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from harness import hardware
from workloads import DEVICE

ROOT = Path(__file__).parent.parent
_SECONDS, _SECONDS_TO_STOP = 570, 10
_TESTS = "tests/algorithms tests/learner tests/test_devices.py tests/actors/test_on_device.py"
_TESTS += " tests/teams/test_learning.py"
"""Those with GPU tests. Others need packages that a GPU's machine may lack."""


class Part(NamedTuple):
    words: str
    """Python's arguments."""
    seconds: float


def parts(seeds: list[str]) -> dict[str, Part]:
    """The last is only run on request, since the peer takes minutes to compile."""
    on_gpu = DEVICE == "cuda"
    tests = f"{_TESTS} " + ("-m gpu -n 12 --dist load" if on_gpu else "-k cpu-ppo")
    sizes = "--presets 5m" if on_gpu else "--presets tiny --set tdmpc2.iterations=1"
    peer = f"benchmarks/kernels.py --json --envs 4 --rounds 3 {sizes} --forms"
    score = "benchmarks/time_to_score.py walker-walk 900 --json --out {folder}/run --seeds "
    score += " ".join(seeds) + " --set " + ("" if on_gpu else "steps=3k eval.episodes=2 ")
    return {
        "tests": Part(f"-m pytest -q --tb=short {tests}", 150),
        "steps": Part("benchmarks/steps.py --json" + " --cases sac/tiny" * (not on_gpu), 90),
        "walker-walk": Part(score + "preset=auto", 330),
        "walker-walk-small": Part(score + "preset=small", 180),
        "peer": Part(f"{peer} eager", 60),
        "peer-compiled": Part(f"{peer} {'graphs' if on_gpu else 'compiled'}", _SECONDS),
    }


def run(words: str, seconds: float) -> dict[str, Any]:
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, Path(folder, "output").open("w+") as output:
        command = [sys.executable, *(word.format(folder=folder) for word in words.split())]
        process = subprocess.Popen(command, cwd=ROOT, stdout=output, start_new_session=True)
        status = _wait(process, seconds)
        output.seek(0)
        text = output.read()
    result = json.loads(text) if status == 0 and "--json" in words else text[-20_000:]
    if status == 0 and "pytest" in words:
        result = text.strip().splitlines()[-1]
    return {"status": status, "seconds": round(time.monotonic() - start), "result": result}


def _wait(process: subprocess.Popen, seconds: float) -> int | str:
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return "timed out"
    finally:
        for number in (signal.SIGINT, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, number)
                process.wait(_SECONDS_TO_STOP)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--file", type=Path, default="gpu.json")
    parser.add_argument("--seeds", nargs="+", default=["51", "52", "53"])
    parser.add_argument("--parts", nargs="+", choices=parts([]), default=[*parts([])][:-1])
    args = parser.parse_args()

    deadline, results = time.monotonic() + _SECONDS, {}
    for name in args.parts:
        part = parts(args.seeds)[name]
        results[name] = run(part.words, min(part.seconds, deadline - time.monotonic()))
        report = {"hardware": hardware(), "device": DEVICE, "parts": results}
        args.file.write_text(json.dumps(report, indent=2))
        print("{name}: status {status}, {seconds} s".format(name=name, **results[name]))
    sys.exit(any(result["status"] for result in results.values()))


if __name__ == "__main__":
    main()
