"""Plots the rewards that a world model predicts against the true ones.

    planfleet train task=Pendulum-v1 stop_at_return=-200 run_dir=runs/pendulum
    python examples/predicted_rewards.py runs/pendulum rewards.png

Each short line is imagined from one observation and the actions that followed it. It needs the
`plot` extra.
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import planfleet

STEPS_AHEAD = 8


def main(run_dir: str, out: str) -> None:
    agent = planfleet.load(run_dir)
    episode = [own for own in planfleet.read_episodes(run_dir) if own["truncated"]][-1]
    starts = np.arange(0, len(episode["reward"]) - STEPS_AHEAD, STEPS_AHEAD)
    steps = starts[:, None] + np.arange(STEPS_AHEAD)
    predicted = agent.imagine(episode["obs"][starts], episode["action"][steps]).rewards.numpy()

    axes = Figure(layout="tight").subplots(subplot_kw={"xlabel": "step", "ylabel": "reward"})
    [true] = axes.plot(episode["reward"], color="black")
    imagined, *_ = axes.plot(steps.T, predicted.T, color="tab:orange")
    axes.legend([true, imagined], ["true", "predicted"])
    axes.figure.savefig(out)
    errors = np.abs(predicted - episode["reward"][steps]).mean(0)
    print("Mean error by steps ahead:", *errors.round(3))


if __name__ == "__main__":
    main(*sys.argv[1:])
