"""The README's figure: the results of `hard_tasks.py` against minutes and against frames.

python benchmarks/picture.py benchmarks/results/hard_tasks/*.json --out docs/hard-tasks.png
"""

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

_THOUSAND_FRAMES = (100, 200, 500, 1000)
PUBLISHED = {
    # github.com/nicklashansen/tdmpc2, results/tdmpc2: means of 3 seeds.
    "TD-MPC2": {
        "walker-run": (723, 780, 820, 842),
        "cheetah-run": (519, 614, 758, 844),
        "quadruped-walk": (487, 915, 957, 956),
        "dog-stand": (146, 526, 700, 799),
        "humanoid-stand": (6, 37, 422, 664),
    },
    # github.com/wertyuilife2/bmpc, results/data_dmc_all_1M.json.
    "BMPC": {
        "walker-run": (751, 809, 839, 857),
        "cheetah-run": (506, 611, 824, 893),
        "quadruped-walk": (343, 733, 943, 951),
        "dog-stand": (174, 780, 922, 964),
        "humanoid-stand": (6, 43, 794, 931),
    },
    # github.com/danielpalenicek/xqc, results/xqc.csv: means of 10 seeds.
    "XQC": {
        "walker-run": (661, 733, 784, 813),
        "cheetah-run": (722, 816, 889, 907),
        "quadruped-walk": (609, 834, 953, 963),
        "dog-stand": (611, 940, 969, 981),
        "humanoid-stand": (33, 208, 750, 906),
    },
}


def draw_task(task: str, runs: list[dict[str, Any]], by_time: Axes, by_frames: Axes) -> None:
    for run in runs:
        seconds, frames, returns = zip(*run["curve"], strict=True)
        by_time.plot([each / 60 for each in seconds], returns, "C0", linewidth=1)
        by_frames.plot([n / 1000 for n in frames], returns, "C0", linewidth=1, label="planfleet")
    right = 1.05 * max(run["frames"] for run in runs) / 1000
    for index, (method, returns) in enumerate(PUBLISHED.items()):
        if task in returns:
            style = f"C{index + 1}{'o^s'[index]}"
            label = f"{method}, as published"
            by_frames.plot(_THOUSAND_FRAMES, returns[task], style, markersize=4, label=label)
    by_time.set(title=task, xlabel="minutes", xlim=0)
    by_frames.set(xlabel="thousand frames", xlim=(0, max(right, 210)))
    by_frames.set_ylim(0, 1000 if task in PUBLISHED["TD-MPC2"] else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("results", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    tasks: dict[str, list[dict[str, Any]]] = {}
    for path in args.results:
        for run in json.loads(path.read_text())["runs"]:
            tasks.setdefault(run["task"], []).append(run)

    figure = Figure((2.1 * len(tasks), 4.4), layout="constrained")
    grid = figure.subplots(2, len(tasks), sharey="col", squeeze=False)
    for (task, runs), column in zip(tasks.items(), grid.T, strict=True):
        draw_task(task, runs, *column)
    legend = {}
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
        legend |= {line.get_label(): line for line in axes.get_legend_handles_labels()[0]}
    figure.supylabel("evaluation return", fontsize="medium")
    figure.legend(handles=legend.values(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(args.out, dpi=100)


if __name__ == "__main__":
    main()
