"""One plan and one update, beside TorchRL's with the same sizes and threads.

    python benchmarks/kernels.py [--presets 5m 1m] [--envs 1 16] [--threads 1] [--no-peer]

Each ratio is against the fastest of the peer's forms: eager, compiled, and on a GPU as CUDA graphs.
Both sides use float32 on a CPU and TF32 on a GPU. Compiling the peer takes minutes for each preset.
`share` is our products' arithmetic over what the best library does in the same time in one large
product.
"""

import os
import statistics
import sys
from collections.abc import Callable
from typing import Any

import torch
import workloads
from harness import arguments, show, spread
from torch.utils.flop_counter import FlopCounterMode
from workloads import DEVICE, EXACT, Call, race

from planfleet.common.process import tune_process

_SIDE = 4096 if DEVICE == "cuda" else 1024


def operations(call: Call) -> int:
    with FlopCounterMode(display=False) as counter:
        call()
    return counter.get_total_flops()


def large_products() -> dict[str, Call]:
    """By each library in this torch."""
    square = torch.randn(_SIDE, _SIDE, device=DEVICE)
    products = {"BLAS": lambda: square @ square}
    if DEVICE == "cpu" and torch.backends.mkldnn.is_available():
        packed = torch.ops.mkldnn._reorder_linear_weight(square, _SIDE)
        linear = torch.ops.mkldnn._linear_pointwise
        products["oneDNN"] = lambda: linear(square, packed, None, "none", [], "")
    return products


def compare(
    job: str, ours: dict[str, Call], peers: dict[str, Call], flop: int, rounds: int
) -> list[dict[str, Any]]:
    products = large_products()
    times = race(ours | peers | products, rounds)
    rate = 2 * _SIDE**3 / min(statistics.median(times[library]) for library in products)
    best = min(peers, key=lambda form: statistics.median(times[form]), default=None)
    return [
        {
            "job": job,
            "precision": precision,
            "ms": [1000 * seconds for seconds in times[precision]],
            "peer_ms": {form: 1000 * statistics.median(times[form]) for form in peers},
            "ratios": best and [a / b for a, b in zip(times[best], times[precision], strict=True)],
            "share": flop / statistics.median(times[precision]) / rate,
            "product_gflops": rate / 1e9,
        }
        for precision in ours
    ]


def those_that_run(peers: dict[str, Any], prepare: Callable[[Any], Call]) -> dict[str, Call]:
    calls = {}
    for form, one in peers.items():
        try:
            calls[form] = prepare(one)
        except RuntimeError as error:
            print(f"The peer's {form} form fails, and is left out: {error}", file=sys.stderr)
    return calls


def measure(preset: str, args: Any) -> list[dict[str, Any]]:
    # As in the peer, the policy trains on a whole window, and the state is the latent alone.
    words = [f"preset={preset}", "tdmpc2.policy_horizon=null", "tdmpc2.skip_connection=false"]
    words += args.settings
    config, eager = workloads.settings(words), workloads.settings([*words, "compile=false"])
    peers = {}
    if not args.no_peer:
        import peer

        peers = {form: peer.Peer(config, form) for form in args.forms or peer.FORMS}
    rows = compare(
        "update",
        {EXACT: workloads.update(config, EXACT)},
        those_that_run(peers, lambda one: peer.update(config, one)),
        operations(workloads.update(eager)),
        args.rounds,
    )
    flop = operations(workloads.plan(eager, 1))
    for envs in args.envs:
        rows += compare(
            f"plan × {envs}",
            {name: workloads.plan(config, envs, name) for name in (EXACT, args.precision)},
            those_that_run(peers, lambda one, envs=envs: peer.plan(config, one, envs)),
            flop * envs,
            max(args.rounds // envs, 3),
        )
    return [{"preset": preset} | row for row in rows]


def describe(row: dict[str, Any]) -> str:
    text = "{preset:6}{job:11}{precision:9}".format(**row) + f"{spread(row['ms'], ',.1f')} ms"
    if row["ratios"]:
        forms = ", ".join(f"{ms:,.1f} {form}" for form, ms in row["peer_ms"].items())
        text += f"; peer {forms}; {spread(row['ratios'], '.2f')} times as fast"
    return f"{text}; share {row['share']:.0%} of {row['product_gflops']:,.0f} GFLOP/s"


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--presets", nargs="+", default=["5m", "1m"])
    parser.add_argument("--envs", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--precision", choices=["int8", "bfloat16"], default=workloads.REDUCED)
    parser.add_argument("--forms", nargs="+", choices=["eager", "compiled", "graphs"])
    parser.add_argument("--no-peer", action="store_true")
    args = parser.parse_args()
    if DEVICE == "cpu":  # Or our helper thread would have a core that the peer lacks.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.threads])
    tune_process(args.threads)
    torch.manual_seed(0)
    if EXACT == "tf32":
        torch.set_float32_matmul_precision("high")

    rows = []
    for preset in args.presets:
        print(f"Measuring {preset}", file=sys.stderr)
        rows += measure(preset, args)
    lines = [*map(describe, rows), f"on {DEVICE}, threads: {args.threads}"]
    show({"device": DEVICE, "threads": args.threads, "rows": rows}, lines, args)


if __name__ == "__main__":
    main()
