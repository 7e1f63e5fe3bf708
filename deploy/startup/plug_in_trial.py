"""Tries a plug-in out on made-up data, so that one that cannot train is refused before a run.

It loads torch, which the driver of any other run never does.
"""

import contextlib
import traceback
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from planfleet.actors.controller import Controller
from planfleet.actors.envs import process_state
from planfleet.algorithms.rewards.config import RewardStream
from planfleet.algorithms.rewards.labeller import StreamLabeller
from planfleet.common.arrays import Arrays, ArraySpec
from planfleet.common.errors import FAULTS, InputError, RunError
from planfleet.common.messages import Bundle, Weights
from planfleet.common.protocols import (
    FIRST,
    FOLLOWED,
    STORED,
    Algorithm,
    Compute,
    DataNeeds,
    Policy,
    Updater,
)
from planfleet.common.references import brief, is_code
from planfleet.common.reports import log
from planfleet.common.seeds import seed_generators
from planfleet.common.specs import MASK, TaskSpec
from planfleet.common.tensors import to_tensors, under
from planfleet.deploy.settings import reward_streams
from planfleet.deploy.settings.schema import RunConfig
from planfleet.deploy.store.checkpoint import Checkpoint
from planfleet.learner.agents import ByAgent
from planfleet.learner.batches import batches
from planfleet.learner.learner import OF_STREAMS, Learner

_ENVS = 3
_OF_DATA = (AssertionError, ArithmeticError)
"""These may come of the data, which is no true episode. They only earn a warning."""


@process_state.restored()
def try_out(config: RunConfig, spec: TaskSpec, checkpoint: Checkpoint | None) -> None:
    """Raises `InputError`. It runs on the CPU, uncaptured."""
    for name, stream in reward_streams.find(config).items():
        if name in config.rewards.own:
            _try_stream(spec.one_agent, name, stream, checkpoint)
    if is_code(config.algorithm):
        _try_algorithm(config, spec.model_copy(update={"streams": ()}))


def _try_stream(
    spec: TaskSpec, name: str, stream: RewardStream, checkpoint: Checkpoint | None
) -> None:
    subject, rng = f"rewards.own.{name}", np.random.default_rng(0)
    with _doing(subject, "make_model"):
        labeller = StreamLabeller({name: stream}, spec, None, 0, Compute())
    if checkpoint is not None and (state := checkpoint.learner_state()):
        with _doing(subject, "taking what the run has saved of it, which it must still fit"):
            labeller.load_state(under(OF_STREAMS, to_tensors(state, "cpu")))
    bundle = _bundle(spec, DataNeeds(2, _ENVS), stream.needs_demonstrations, rng)
    [batch] = batches(bundle, bundle.obs, bundle.reward, spec, "cpu")
    with _doing(subject, "an update"):
        try:
            labeller(batch, batch.mask)
        except _OF_DATA as error:
            log.warning("On made-up data, %s raised %s.", subject, brief(error))


def _try_algorithm(config: RunConfig, spec: TaskSpec) -> None:
    subject, method, rng = f"algorithm={config.algorithm}", config.method, np.random.default_rng(0)
    with _doing(subject, "make_updater"):
        shares = method.team_credit == "shared"
        relabel = partial(ByAgent, spec, shares) if spec.team else None
        learner = Learner(method, spec.one_agent, 0, Compute(), relabel=relabel)
        _check_methods(learner.updater, Updater)
        first = learner.weights()
    with _doing(subject, "an update"):
        learner.receive(_bundle(spec, method.data_needs(spec), bool(config.data.path), rng))
        try:
            learner.update()
        except _OF_DATA as error:
            log.warning("On made-up data, algorithm=%s raised %s.", config.algorithm, brief(error))
        learner.report()
    with _doing(subject, "saving and restoring its state"), contextlib.suppress(RunError):
        Learner(method, spec.one_agent, 0, Compute()).restore(1, learner.state())
    obs = _observations(spec, (_ENVS,), rng)
    one, other = (_act(subject, method, spec, first, obs, seed) for seed in (1, 2))
    if not np.allclose(one, other, atol=1e-5, equal_nan=True):
        raise InputError(
            f"algorithm={config.algorithm}: two policies with the same weights act differently, so "
            "some random tensor is not among those. Make it a parameter or a buffer, and return "
            "it from weights()."
        )


def _act(
    subject: str, method: Algorithm, spec: TaskSpec, weights: Weights, obs: Arrays, seed: int
) -> np.ndarray:
    """`seed` is for what making the policy draws."""
    with _doing(subject, "make_policy"):
        seed_generators(seed)
        _check_methods(method.make_policy(spec.one_agent, Compute()), Policy)
        controller = Controller(method, spec, _ENVS, Compute())
    with _doing(subject, "loading the updater's weights into the policy"):
        controller.load(weights)
    with _doing(subject, "acting"):
        seed_generators(0)
        inputs, state = controller.preview(obs, np.ones(_ENVS, bool))
        for explore in (True, False):
            noise = controller.policy.noise_shapes(_ENVS, explore)
            drawn = {name: torch.randn(shape) for name, shape in noise.items()}
            action, state, extras = controller.policy.act(inputs, state, drawn, explore)
            _check_decision(action, extras if explore else None, spec, method.data_needs(spec))
    return action.detach().numpy()


def _check_decision(action: torch.Tensor, extras: Any, spec: TaskSpec, needs: DataNeeds) -> None:
    if action.shape != (wanted := (_ENVS, spec.action.width)):
        raise InputError(f"its action has shape {tuple(action.shape)}, not [envs, width]: {wanted}")
    if extras is not None and extras.keys() != needs.extras.keys():
        raise InputError(f"its extras are {[*extras]}, and data_needs declares {[*needs.extras]}")


def _check_methods(thing: Any, protocol: type) -> None:
    """One that is only inherited from the protocol does nothing."""
    wanted = {name: own for name, own in vars(protocol).items() if not name.startswith("_")}
    lacking = [
        name
        for name, stub in wanted.items()
        if not hasattr(thing, name) or getattr(type(thing), name, None) is stub
    ]
    if lacking:
        raise InputError(f"its {type(thing).__name__} lacks {', '.join(lacking)}")


@contextlib.contextmanager
def _doing(subject: str, what: str) -> Iterator[None]:
    """Names the last line of the user's own code, since the error may come from deep in torch."""
    start = f"{subject} failed in {what}"
    try:
        yield
    except InputError as error:
        raise InputError(f"{start}: {str(error).rstrip('.')}.") from None
    except FAULTS as error:
        libraries = [Path(__file__).parents[2], *(Path(own.__path__[0]) for own in (torch, np))]
        frames = traceback.extract_tb(error.__traceback__)
        own = [f for f in frames if not any(map(Path(f.filename).is_relative_to, libraries))]
        own = [frame for frame in own if frame.filename != contextlib.__file__] or frames
        where = f"{Path(own[-1].filename).name}, line {own[-1].lineno}"
        raise InputError(f"{start}: {type(error).__name__}: {error} ({where})") from error


def _observations(spec: TaskSpec, leading: tuple[int, ...], rng: np.random.Generator) -> Arrays:
    obs = {MASK: np.ones((*leading, spec.action.choices), bool)} if spec.masked else {}
    for name, part in spec.obs.items():
        if part.kind == "discrete":
            values = np.broadcast_to(np.reshape(part.low, part.shape), leading + part.shape)
        else:
            values = rng.random(leading + part.shape) * (
                part.high[0] if part.kind == "image" else 2
            )
        obs[name] = np.array(values, part.dtype)
    return obs


def _bundle(spec: TaskSpec, needs: DataNeeds, has_data: bool, rng: np.random.Generator) -> Bundle:
    steps = needs.window_steps
    windows = -(-needs.rollouts.steps // steps) if needs.rollouts else needs.batch_size
    flag, shape = ArraySpec(shape=(), dtype="bool"), (1, steps, windows)
    of_window = {FIRST: needs.burn_in_steps, FOLLOWED: needs.rollouts}
    extras = {name: flag.zeros(1, 1, windows) for name, used in of_window.items() if used}
    for name, array in {**needs.extras, **({STORED: flag} if has_data else {})}.items():
        extras[name] = array.zeros(1, 1 if name in needs.first_step_extras else steps, windows)
    return Bundle(
        obs=_observations(spec, (1, steps + spec.frame_stack, windows), rng),
        action=spec.action.to_env(rng.uniform(-1, 1, (*shape, spec.action.width))),
        reward=rng.random(shape, np.float32),
        terminated=np.zeros(shape, bool),
        mask=np.ones(shape, bool),
        extras=extras,
        task_terminates=False,
    )
