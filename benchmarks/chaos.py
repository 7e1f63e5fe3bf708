"""Kills a run's processes with SIGKILL, again and again, and checks what is left.

    python benchmarks/chaos.py [--kills 50] [--seed 0]

The seed picks each victim, the wait before the kill, and whether it is aimed at a save. A killed
driver is started again with the same command. Runs follow one another until all kills are made.
The environments write down every step that they take, and losses and recoveries are read from that.
"""

import os
import random
import signal
import sys
import time
from collections import Counter
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from harness import Summary, Training, arguments, show
from probes import ACTION, STAMP, TIME

import planfleet
from planfleet.deploy.store.checkpoint import MANIFEST, folders
from planfleet.deploy.store.run_folder import read_summary

STEPS, INTERVAL = 25_000, 5.0
VICTIMS = ("actor", "learner", "replay server", "driver")
WORDS = [
    *("task=probes:Stamped", "env.kwargs.delay=0.002", "actors.count=2", "actors.envs=2"),
    *(
        "preset=small",
        "tdmpc2.plan=false",
        f"steps={STEPS}",
        "warmup_steps=200",
        "updates_per_step=0.1",
    ),
    *("eval.episodes=0", "compile=false", f"checkpoint.every_seconds={INTERVAL}"),
]


def is_saving(folder: Path) -> bool:
    return any(not (path / MANIFEST).exists() for path in list(folders(folder).values())[-1:])


def torment(folder: Path, words: list[str], plans: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Takes one run to its end. Returns the kills that it made, and removes them from `plans`."""
    kills, gone, run = [], set(), Training(folder, words)

    def is_whole(summary: Summary) -> bool:
        roles = summary["roles"]
        working = [post["phase"] == "working" and post["pid"] not in gone for post in roles]
        return summary["phase"] == "training" and working == [True] * 4

    while plans and (summary := run.wait_until(is_whole)):
        # A restored learner first catches up, and that is part of the recovery.
        if not run.wait_until(lambda now, then=summary: now["steps"] > then["steps"]):
            break
        plan, pids = plans[0], {post["role"]: post["pid"] for post in summary["roles"]}
        family = run.family()
        time.sleep(plan["wait"])
        if read_summary(folder)["steps"] > 0.8 * STEPS:  # It may end before the kill has landed.
            break
        while plan["aimed"] and not is_saving(folder) and run.process.poll() is None:
            time.sleep(0.0005)
        kill = plans.pop(0) | {"at": time.time()}
        if plan["victim"] == "driver":
            gone |= set(pids.values())
            run.kill(family)
            kills.append(kill | {"in_save": is_saving(folder)})
            run = Training(folder, words)
        else:
            pid = pids.get(plan["victim"], pids[f"actor {plan['number']}"])
            os.kill(pid, signal.SIGKILL)
            kills.append(kill | {"in_save": is_saving(folder)})
            gone.add(pid)
    run.finish()
    return kills


def audit(folder: Path, log: Path, kills: list[dict[str, Any]]) -> Counter[str]:
    """Counts what is wrong with the stored steps, and adds each kill's loss and recovery to it."""
    stored, found = Counter[tuple[float, float]](), Counter[str]()
    for episode in planfleet.read_episodes(folder):
        obs = episode["obs"]
        whole = (obs[1:, STAMP] == obs[0, STAMP]) & (obs[1:, TIME] == np.arange(1, len(obs)))
        whole &= (episode["reward"] == obs[1:, TIME]) & (episode["action"][:, 0] == obs[1:, ACTION])
        found["torn"] += int((~whole).sum())
        stored.update(map(tuple, obs[1:, [STAMP, TIME]].tolist()))
    found["stored"], found["duplicated"] = stored.total(), stored.total() - len(stored)

    taken = [np.loadtxt(path, ndmin=2) for path in log.iterdir() if path.stat().st_size]
    lost = np.array([at for stamp, t, at in np.concatenate(taken) if (stamp, t) not in stored])
    starts, since = [steps[0, 2] for steps in taken], 0.0
    for kill in kills:
        recovered = min(start for start in starts if start > kill["at"])
        ours = lost[(lost >= since) & (lost < recovered)]
        kill["lost_seconds"] = round(max(kill["at"] - ours.min(), 0), 2) if len(ours) else 0.0
        kill["recovery_seconds"], since = round(recovered - kill["at"], 1), recovered
    return found


def main() -> None:
    parser = arguments(__doc__, "chaos")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng = random.Random(args.seed)
    plans = [
        {
            "victim": rng.choice(VICTIMS),
            "number": rng.randrange(2),
            "wait": rng.uniform(0, INTERVAL),
            "aimed": rng.random() < 0.4,
        }
        for _ in range(args.kills)
    ]

    kills, found, runs = [], Counter[str](), 0
    while plans:
        folder, log = args.out / f"run-{runs}", args.out / f"steps-{runs}"
        log.mkdir(parents=True)
        made = torment(
            folder, [*WORDS, f"seed={runs}", f"env.kwargs.log={log}", *args.settings], plans
        )
        found.update(audit(folder, log, made))
        kills, runs = kills + made, runs + 1

    lines = [f"{len(kills)} kills in {runs} runs, all finished; a checkpoint every {INTERVAL:g} s"]
    for victim in sorted({kill["victim"] for kill in kills}):
        ours = [kill for kill in kills if kill["victim"] == victim]
        times = [kill["recovery_seconds"] for kill in ours]
        lines.append(
            f"{victim}: {len(ours)} kills, {sum(kill['in_save'] for kill in ours)} in a save; "
            f"stepping again after {median(times):.1f} s (median), {max(times):.1f} s (worst); "
            f"at most {max(kill['lost_seconds'] for kill in ours):.1f} s of steps lost"
        )
    lines.append("{stored} steps stored, {duplicated} duplicated, {torn} torn".format_map(found))
    show({"runs": runs, **found, "kills": kills}, lines, args.json)
    sys.exit(found["duplicated"] + found["torn"] > 0)


if __name__ == "__main__":
    main()
