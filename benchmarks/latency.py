"""Return against the time for one action, on one core, in torch and as an exported file.

    python benchmarks/latency.py RUN_DIR [--episodes 30] [--python OTHER_VENV/bin/python]

The file is played by examples/control_loop.py, with `--python` if given. Then it and the agent
make one episode's decisions with the same noise.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from harness import arguments, show

from planfleet.deploy.settings.sources import from_command_line

EXAMPLE = Path(__file__).parent.parent / "examples/control_loop.py"
WAYS = {
    "as trained": [],
    "16 candidates, 1 iteration": ["tdmpc2.candidates=16", "tdmpc2.iterations=1"],
    "no planner": ["tdmpc2.plan=false"],
}


def output_of(*command: object) -> str:
    words = list(map(str, command))
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def agreement(path: Path, file: Path, words: list[str]) -> str:
    import numpy as np

    from planfleet.actors.envs.batches.opening import open_batch
    from planfleet.actors.envs.suites.tasks import Task
    from planfleet.commands.export.check import OnnxComparison
    from planfleet.common.protocols import Compute
    from planfleet.deploy.startup import trained

    stored, config = trained.for_acting(path, from_command_line(words), "export")
    controller = trained.controller(stored, config, Compute.at_once("cpu"))
    twin, rng = (
        OnnxComparison(file.read_bytes(), controller, stored.spec, 1),
        np.random.default_rng(0),
    )
    envs, agreed = open_batch(Task.find(config.task, config.env), stored.spec, range(1)), []
    envs.reset([0])
    for _ in range(stored.spec.episode_steps or 1000):
        action, agrees = twin.step(envs.obs, envs.is_first, rng)
        agreed.append(agrees[0])
        envs.step(action)
    envs.close()
    return f"{sum(agreed)} of {len(agreed)}"


def describe(result: dict[str, Any]) -> str:
    median, p99 = result["latency"]["median_ms"], result["latency"]["p99_ms"]
    return (
        f"return {result['mean_return']:.0f}, {median:.3f} ms ({1000 / median:,.0f} Hz), "
        f"99th percentile {p99:.3f} ms"
    )


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--episodes", type=int, default=30)
    parser.add_argument("--python", default=sys.executable)
    args = parser.parse_args()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    os.environ["OMP_NUM_THREADS"] = "1"

    planfleet, results, lines = (sys.executable, "-m", "planfleet"), {}, []
    for name, own in WAYS.items():
        words = [*own, *args.settings]
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "policy.onnx")
            output_of(*planfleet, "export", args.path, file, *words)
            episodes = f"eval.episodes={args.episodes}", "learner.device=cpu", "--json"
            agent = json.loads(output_of(*planfleet, "eval", args.path, *words, *episodes))
            onnx = json.loads(output_of(args.python, EXAMPLE, file, "--episodes", args.episodes))
            same = agreement(args.path, file, words)
        results[name] = {"torch": agent, "onnx": onnx, "agreeing": same}
        change = (onnx["mean_return"] - agent["mean_return"]) / abs(agent["mean_return"])
        lines += name, f"  torch: {describe(agent)}", f"  ONNX:  {describe(onnx)}"
        lines.append(f"  the file's return differs by {change:+.1%}; {same} decisions agree")
    show(results, lines, args)


if __name__ == "__main__":
    main()
