"""What two learners' exchanges cost in one update, beside the update's arithmetic.

    python benchmarks/learners.py [--presets small 5m 48m]

The learners are two processes of this machine, on Gloo. Each has one thread.
"""

import multiprocessing
import statistics
import time
from types import SimpleNamespace
from typing import Any

import torch
import workloads
from harness import arguments, show
from torch.utils.flop_counter import FlopCounterMode

from planfleet.common import peers
from planfleet.common.protocols import Compute
from planfleet.learner.group import Rendezvous, join

_HOST, _ROUNDS = "127.0.0.1", 7
_BATCHES = {"48m": 1024}
"""The authors train that size on many tasks, with this batch."""


def counted(preset: str) -> tuple[list[int], float]:
    """The floats in each of an update's exchanges, and the operations of its matrix products."""
    batch_size = [f"tdmpc2.batch_size={_BATCHES[preset]}"] if preset in _BATCHES else []
    config, sizes = workloads.settings([f"preset={preset}", *batch_size]), []
    updater = config.method.make_updater(workloads.SPEC, Compute(workloads.DEVICE), seed=0)

    def note(tensors: list[torch.Tensor]) -> Any:
        sizes.append(tensors[0].numel())
        return SimpleNamespace(wait=lambda: None)

    alone = SimpleNamespace(size=lambda: 1, rank=lambda: 0, allreduce=note)
    with peers.together(alone), FlopCounterMode(display=False) as counter:
        peers.averaged(updater.update(workloads.random_batch(config)))
    return sizes, counter.get_total_flops()


def exchange(address: tuple[str, int], rank: int, sizes: list[list[int]]) -> list[float]:
    """For each list of sizes, the median seconds of exchanging them."""
    torch.set_num_threads(1)
    found = []
    with peers.together(join(address, rank, 2, _HOST, "cpu")):
        for own in sizes:
            tensors, times = [torch.ones(size) for size in own], []
            for _ in range(_ROUNDS):
                start = time.perf_counter()
                for tensor in tensors:
                    peers.averaged({"": tensor})
                times.append(time.perf_counter() - start)
            found.append(statistics.median(times))
    return found


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--presets", nargs="+", default=["small", "5m", "48m"])
    args = parser.parse_args()
    sizes, operations = zip(*map(counted, args.presets), strict=True)
    place = Rendezvous(_HOST)
    other = multiprocessing.get_context("spawn").Process(
        target=exchange, args=(place.address, 1, sizes)
    )
    other.start()
    seconds = exchange(place.address, 0, list(sizes))
    other.join()
    results = {
        preset: {
            "exchanges": len(own),
            "MB": 4e-6 * sum(own),
            "ms": 1e3 * took,
            "GFLOP": work / 1e9,
        }
        for preset, own, took, work in zip(args.presets, sizes, seconds, operations, strict=True)
    }
    lines = [
        f"{preset}: " + ", ".join(f"{value:.4g} {unit}" for unit, value in own.items())
        for preset, own in results.items()
    ]
    show(results, lines, args)


if __name__ == "__main__":
    main()
