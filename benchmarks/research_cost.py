"""What logging an environment's numbers costs, and what a subclass of TD-MPC2 does.

    python benchmarks/research_cost.py [--against COMMIT]

With `--against`, it also times whole runs that use none of them beside that commit's. `--set`
then applies to this side's runs.
"""

import statistics
import sys
import time
from pathlib import Path

import gymnasium as gym
import workloads
from harness import Training, arguments, checked_out, show, spread

from planfleet.actors.actor import Actor
from planfleet.actors.envs.inspection import inspect_task
from planfleet.actors.envs.suites.tasks import Task
from planfleet.common.process import tune_process
from planfleet.common.protocols import Compute
from planfleet.learner.learner import Learner

_NAMES = [f"term_{number}" for number in range(10)]
_RUN = ["task=walker-walk", "steps=15000", "seed=1"]


class Terms(gym.Wrapper):
    """Both sides make the numbers, and only one puts them where planfleet looks."""

    def __init__(self, env: gym.Env, key: str) -> None:
        super().__init__(env)
        self.key = key

    def step(self, action: object) -> tuple:
        obs, reward, terminated, truncated, _ = self.env.step(action)
        return obs, reward, terminated, truncated, {self.key: dict.fromkeys(_NAMES, float(reward))}


def steps(task_name: str, key: str) -> workloads.Call:
    """Eight steps of an actor that plans, and its report, which is far more often than in a run."""
    words = [f"task={task_name}", f"env.wrappers={{research_cost:Terms: {{key: {key}}}}}"]
    draft = workloads.settings(words)
    task = Task.find(task_name, draft.env)
    method = workloads.settings(words, spec := inspect_task(task)).method
    actor = Actor(method, spec, task, range(4), 0, 0, 0, Compute(compile=True))
    actor.controller.load(Learner(method, spec, 0, Compute()).weights())

    def call() -> None:
        for _ in range(8):
            actor.step(random=False)
        actor.flush()
        actor.report()

    return workloads.warmed(call)


def ratios(own: workloads.Call, plain: workloads.Call) -> list[float]:
    times = workloads.race({"own": own, "plain": plain}, rounds=1001, seconds=0.02)
    return [a / b for a, b in zip(times["own"], times["plain"], strict=True)]


def run_seconds(folder: Path, words: list[str], environment: dict[str, str]) -> float:
    start = time.monotonic()
    Training(folder, [*_RUN, *words], **environment).finish()
    return time.monotonic() - start


def main() -> None:
    parser = arguments(__doc__, "research-cost")
    parser.add_argument("--against", metavar="COMMIT")
    parser.add_argument("--rounds", type=int, default=4)
    args = parser.parse_args()
    tune_process(1)
    sys.path.append(str(Path(__file__).parent.parent))
    found = {
        f"a step of {task} with 10 numbers": ratios(steps(task, "log"), steps(task, "other"))
        for task in ("walker-walk", "Pendulum-v1")
    }
    plain = workloads.settings(["compile=true"])
    own = workloads.settings(["compile=true", "algorithm=examples.careful_tdmpc2:Careful"])
    found["the subclass's update"] = ratios(workloads.update(own), workloads.update(plain))
    found["the subclass's plan"] = ratios(workloads.plan(own, 4), workloads.plan(plain, 4))
    if args.against:
        with checked_out(args.against) as earlier:
            sides = {"before": ([], earlier), "now": (args.settings, {})}
            times: dict[str, list[float]] = {name: [] for name in sides}
            for number in range(args.rounds + 1):
                for name in sorted(sides, reverse=bool(number % 2)):
                    times[name].append(run_seconds(args.out / f"{name}-{number}", *sides[name]))
        pairs = list(zip(times["now"], times["before"], strict=True))[1:]  # The first compiles.
        found[f"a run, against {args.against}"] = [now / before for now, before in pairs]
    lines = [f"{name}: {spread(values, '.3f')} times as long" for name, values in found.items()]
    show({name: statistics.median(values) for name, values in found.items()}, lines, args)


if __name__ == "__main__":
    main()
