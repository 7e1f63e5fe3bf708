"""What each reward stream is worth: a run's last policy with it, and the same run without.

    python benchmarks/reward_streams.py [--cases car-ppo ...] [--seeds 51 52 53]

Runs are inline and end at a number of steps, so the machine does not matter, and one runs on each
core. The policy then plays fresh episodes. Without GAIL, a run has the environment's reward, which
one with GAIL never sees. Its 10 demonstrations are of a policy that is trained first, unless
MINARI_DATASETS_PATH holds them already.
"""

import itertools
import os
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import minari
from harness import Training, arguments, evaluate, show

from planfleet.common.machine import cpu_count

_CAR = "task=MountainCarContinuous-v0"
_GAIL = "rewards.extrinsic.strength=0 rewards.gail.strength=1 data.path="
RUNS = {
    "car-ppo": f"{_CAR} algorithm=ppo steps=150k",
    "car-tdmpc2": f"{_CAR} steps=12k",
    "pendulum-sac": "task=Pendulum-v1 algorithm=sac steps=8k",
    "pendulum-ppo": "task=Pendulum-v1 algorithm=ppo steps=120k",
    "walker-tdmpc2": "task=walker-walk steps=20k",
}
STREAMS = {
    "car-ppo": {"rnd": "rewards.rnd.strength=0.3", "curiosity": "rewards.curiosity.strength=0.1"},
    "car-tdmpc2": {"rnd": "rewards.rnd.strength=1"},
    "pendulum-sac": {"gail": f"{_GAIL}pendulum-v0"},
    "pendulum-ppo": {"gail": f"{_GAIL}pendulum-v0 ppo.cloning_weight=0"},
    "walker-tdmpc2": {"gail": f"{_GAIL}walker-v0"},
}
EXPERTS = {"pendulum-v0": RUNS["pendulum-sac"], "walker-v0": "task=walker-walk steps=27k"}
_EXPERT_SEED, _FRESH_SEED = 100, 1000
_INLINE = ["runtime=inline", "preset=small", "learner.device=cpu", "eval.episodes=0"]


def demonstrated_return(name: str, out: Path) -> float:
    if not Path(os.environ["MINARI_DATASETS_PATH"], name).exists():
        Training(out / name, [*EXPERTS[name].split(), *_INLINE, f"seed={_EXPERT_SEED}"]).finish()
        words = ["collect", str(out / name), name, "episodes=10", "runtime=inline"]
        subprocess.run([sys.executable, "-m", "planfleet", *words], check=True, stdout=sys.stderr)
    return round(statistics.fmean(own.rewards.sum() for own in minari.load_dataset(name)), 1)


def main() -> None:
    parser = arguments(__doc__, "reward-streams")
    parser.add_argument("--cases", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[51, 52, 53])
    args = parser.parse_args()
    os.environ.setdefault("MINARI_DATASETS_PATH", str(args.out / "minari"))
    needed = [name for name in EXPERTS if any(name in str(STREAMS[case]) for case in args.cases)]
    shown = {name: demonstrated_return(name, args.out) for name in needed}

    def trained(case: str, stream: str, seed: int) -> dict[str, Any]:
        folder, more = args.out / f"{case}-{stream}-{seed}", STREAMS[case].get(stream, "")
        words = [*f"{RUNS[case]} {more} seed={seed}".split(), *_INLINE, *args.settings]
        Training(folder, words, OMP_NUM_THREADS="1").finish()
        episodes = 50 if case.startswith("pendulum") else 10
        returns = evaluate(folder, f"seed={_FRESH_SEED + seed}", f"eval.episodes={episodes}")
        return {
            "case": case,
            "stream": stream,
            "seed": seed,
            "return": round(statistics.fmean(returns), 1),
        }

    pairs = [(case, stream) for case in args.cases for stream in (*STREAMS[case], "none")]
    with ThreadPoolExecutor(cpu_count()) as pool:
        jobs = itertools.product(pairs, args.seeds)
        runs = list(pool.map(lambda job: trained(*job[0], job[1]), jobs))
    lines = ["{case} with {stream}, seed {seed}: {return}".format(**run) for run in runs]
    lines += [f"the demonstrations {name}: {mean}" for name, mean in shown.items()]
    show({"runs": runs, "demonstrations": shown}, lines, args)


if __name__ == "__main__":
    main()
