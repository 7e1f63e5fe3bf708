"""One plan and one update of ours, outside a run, and a clock for such calls."""

import time
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace

import numpy as np
import torch

from planfleet.actors.controller import Controller
from planfleet.common.actions import ActionSpec
from planfleet.common.messages import Weights
from planfleet.common.protocols import FIRST, FOLLOWED, Batch, Compute
from planfleet.common.specs import ObsSpec, TaskSpec
from planfleet.common.tensors import to_arrays
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.schema import RunConfig
from planfleet.deploy.settings.sources import from_command_line

Call = Callable[[], object]

OBS, ACTIONS = 24, 6
SPEC = TaskSpec(
    obs={"state": ObsSpec(shape=(OBS,), dtype="float32")},
    action=ActionSpec(shape=(ACTIONS,), dtype="float32", low=(-1,) * ACTIONS, high=(1,) * ACTIONS),
    episode_steps=500,
    running_statistics=True,
)
"""walker-walk's sizes."""
_IMAGE = ObsSpec(
    kind="image", shape=(64, 64, 3), dtype="uint8", low=(0,), high=(255,), channels_last=True
)
PICTURES = SPEC.model_copy(update={"obs": {"state": _IMAGE}})
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
EXACT, REDUCED = ("tf32", "bfloat16") if DEVICE == "cuda" else ("float32", "int8")
_WARM_UP_CALLS = 5
_RENAMED = {"opening_extras": "first_step_extras", "lead_steps": "burn_in_steps"}
"""Fields of the first release's `DataNeeds`, since its side of a comparison imports this file."""


def settings(words: Sequence[str], spec: TaskSpec = SPEC) -> RunConfig:
    return resolve(from_command_line(words), DEVICE == "cuda", spec)


def random_obs(spec: TaskSpec, *leading: int) -> torch.Tensor:
    size = (*leading, *spec.obs["state"].shape)
    return torch.randint(256, size, dtype=torch.uint8) if spec.images else torch.randn(size)


def random_batch(config: RunConfig, spec: TaskSpec = SPEC) -> Batch:
    """For a method that learns from rollouts, a whole one."""
    fields = vars(config.method.data_needs(spec))
    needs = SimpleNamespace(**{_RENAMED.get(name, name): own for name, own in fields.items()})
    steps = needs.window_steps
    windows = needs.rollouts.steps // steps if needs.rollouts else needs.batch_size
    with torch.device(DEVICE):
        mask = torch.ones(steps, windows, dtype=torch.bool)
        obs = {"state": random_obs(spec, steps + 1, windows, 1)}
        action, reward = 2 * torch.rand(steps, windows, ACTIONS) - 1, torch.rand(steps, windows)
        extras = {
            name: torch.zeros(1 if name in needs.first_step_extras else steps, windows, *own.shape)
            for name, own in needs.extras.items()
        }
    extras |= {FOLLOWED: ~mask[:1]} if needs.rollouts else {}
    extras |= {FIRST: ~mask[:1]} if needs.burn_in_steps else {}
    return Batch(obs, action, reward, ~mask, mask, extras, False)


def update(config: RunConfig, precision: str = "float32", spec: TaskSpec = SPEC) -> Call:
    compute = Compute(DEVICE, bool(config.compile), precision)
    updater, batch = config.method.make_updater(spec, compute, seed=0), random_batch(config, spec)
    return warmed(lambda: updater.update(batch))


def plan(config: RunConfig, envs: int, precision: str = "float32", spec: TaskSpec = SPEC) -> Call:
    """All that an actor does between observations and actions, the drawing of noise included."""
    compute = Compute(DEVICE, bool(config.compile), precision)
    controller = Controller(config.method, spec, envs, compute)
    weights = controller.policy.model.state_dict()
    for name, tensor in weights.items():
        if name.endswith("weight"):
            tensor.add_(torch.randn_like(tensor), alpha=0.02)
    controller.load(Weights(1, to_arrays(weights | controller.normalizer.state())))
    obs = {"state": random_obs(spec, envs).numpy()}
    return warmed(lambda: controller.act(obs, np.zeros(envs, bool), explore=True))


def warmed(call: Call) -> Call:
    """A step is only replayed once it has been compared with the plain code."""
    for _ in range(_WARM_UP_CALLS):
        call()
    return call


def race(calls: Mapping[str, Call], rounds: int, seconds: float = 0.3) -> dict[str, list[float]]:
    """Each call's seconds in each round. They take turns, so a machine's moods hit all alike."""
    times = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            start, count = _now(), 0
            while not count or time.perf_counter() - start < seconds:
                call()
                count += 1
            times[name].append((_now() - start) / count)
    return times


def _now() -> float:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()
