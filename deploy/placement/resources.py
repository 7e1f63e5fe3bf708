"""Shares the CPUs and GPUs out among the roles."""

import heapq
import math
from dataclasses import dataclass, replace
from typing import Literal

from planfleet.common.errors import InputError
from planfleet.common.protocols import Precision, Setup
from planfleet.deploy.placement.hardware import Hardware, Shortage
from planfleet.deploy.placement.node_selection import ResourceRequest, dry_run
from planfleet.deploy.settings.schema import RunConfig

_LEAST_SHARE, _LEARNERS_SHARE = 0.001, 0.6
_LEAST_ACTOR_BYTES = 200e6
"""What a process takes once it has loaded torch."""
_MAX_LEARNER_THREADS = 8
# Where cores are short, actors give way to the one learner, and the evaluator to both.
_ACTOR_NICENESS = 7
_EVALUATOR_NICENESS = 12


@dataclass(frozen=True)
class Placement:
    """The resources that each role asks for.

    Only actors reserve CPUs, and only if told to, so that a run fits the smallest machine.
    """

    learner: ResourceRequest
    actor: ResourceRequest
    evaluator: ResourceRequest

    def needs_smaller_shares_than(self, other: "Placement") -> bool:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return any(ours.gpus < theirs.gpus for ours, theirs in pairs)


def place(config: RunConfig, hardware: Hardware) -> Placement:
    """Raises where the roles cannot all be placed, since Ray would wait for ever."""
    actors, count = config.actors, config.actor_count
    learners = config.learner_count
    learner_gpus, actor_gpus, evaluator_gpus = _share_gpus(config, hardware)
    if actors.precision == "int8" and actor_gpus:
        raise InputError(
            "actors.precision=int8 is for CPUs, and the actors plan on a GPU. "
            "Try actors.precision=bfloat16, or actors.gpus=0."
        )
    reserved = 0 if actors.cpus == "auto" else actors.cpus
    if config.runtime == "ray":
        if count * _LEAST_ACTOR_BYTES > hardware.memory_bytes:
            raise Shortage(
                f"actors.count={count} needs at least "
                f"{count * _LEAST_ACTOR_BYTES / 1e9:.1f} GB of memory; {hardware.name} has "
                f"{hardware.memory_bytes / 1e9:.1f} GB. Raise actors.envs instead."
            )
        if learners * _LEAST_ACTOR_BYTES > hardware.memory_bytes:
            raise Shortage(f"learner.count={learners} needs more memory than {hardware.name} has.")
        _check_fits("actors.cpus", reserved, count, hardware.cpus, "CPUs", hardware)
        for name, amount in actors.resources.items():
            users = count + bool(config.eval.episodes)
            present = hardware.resources.get(name, 0)
            _check_fits(f"actors.resources.{name}", amount, users, present, name, hardware)

    def setup(
        gpus: float, threads: float, precision: Precision | Literal["auto"], niceness: int = 0
    ) -> Setup:
        if precision == "auto":
            precision = "tf32" if gpus else "float32"
        return Setup(gpus > 0, config.compile, max(int(threads), 1), niceness, precision)

    def learning(threads: float) -> ResourceRequest:
        own = setup(learner_gpus, threads, config.learner.precision)
        # A capture cannot hold the exchanges between learners.
        return ResourceRequest(
            0, learner_gpus, {}, replace(own, compile=False) if learners > 1 else own
        )

    learner = learning(1)
    acting = setup(actor_gpus, reserved, actors.precision, _ACTOR_NICENESS)
    actor = ResourceRequest(reserved, actor_gpus, actors.resources, acting)
    is_exact = actors.precision == "float32"
    evaluating = setup(
        evaluator_gpus, reserved, "float32" if is_exact else "auto", _EVALUATOR_NICENESS
    )
    evaluator = ResourceRequest(0, evaluator_gpus, actors.resources, evaluating)
    cpus, neighbours, sharers = hardware.cpus, count, learners
    if hardware.nodes:
        others = [evaluator] * bool(config.eval.episodes)
        cpus, neighbours, sharers = dry_run(hardware.nodes, learner, learners, actor, count, others)
    if not learner_gpus:  # One spare core is left to replay and the evaluator.
        spare = cpus - neighbours * (reserved or 1) - 1
        learner = learning(min(spare / sharers, _MAX_LEARNER_THREADS))
    return Placement(learner, actor, evaluator)


def _share_gpus(config: RunConfig, hardware: Hardware) -> tuple[float, float, float]:
    """For the learner, each actor and the evaluator.

    By default they all use a GPU: a CPU plans the published model twice a second, which would
    leave the learner's GPU idle.
    """
    total, count, evaluators = hardware.gpus, config.actor_count, int(config.eval.episodes > 0)
    device, learner, actor = config.learner.device, config.learner.gpus, config.actors.gpus
    if device == "cuda" and hardware.gpu_fault:
        raise InputError(f"learner.device=cuda needs a GPU, but {hardware.gpu_fault}")
    if device == "cuda" and (not total or learner == 0):
        none = f"{hardware.name} has none that torch can use"
        cause = f"learner.gpus is {learner}" if total else none
        error = InputError if learner == 0 else Shortage
        raise error(f"learner.device=cuda needs a GPU, but {cause}. Try learner.device=auto.")
    if device == "cpu" and learner not in ("auto", 0):
        raise InputError(f"learner.gpus={learner:g} has no effect with learner.device=cpu.")
    if device == "cpu" or (not total and learner == "auto"):
        learner = 0
    if learner != "auto" and learner > total:
        raise Shortage(f"learner.gpus={learner:g} needs a GPU; {hardware.name} has none.")
    if learner != 0 and config.learner_count > 1:
        return _share_gpus_among_learners(config, hardware)

    if actor == "auto":
        if device == "cpu" or not total:
            actor = 0
        elif total > 1:
            actor = equal_share(total - (learner != 0), count + evaluators)
        elif learner == "auto":
            actor = equal_share(1, count + evaluators + 1)
        else:
            actor = rounded_down((1 - learner) / max(count + evaluators, 1))
    _check_fits("actors.gpus", actor, count, total, "GPUs", hardware)

    # A share cannot span two GPUs, so the learner and the evaluator get gaps that actors leave.
    each = int(1 / actor + 1e-9) if actor else count
    if actor and each * total < count:
        raise Shortage(
            f"actors.gpus={actor:g} × {count} actors does not fit {total} GPUs, since a share "
            f"cannot span two. Try actors.gpus={equal_share(total, count + 2):g}."
        )
    gaps = [1 - actor * min(max(count - gpu * each, 0), each) for gpu in range(total)]
    largest, second = heapq.nlargest(2, [*gaps, 0.0, 0.0])
    if learner == "auto":
        shared = evaluators and actor and second < _LEAST_SHARE
        learner = max(rounded_down(largest / 2 if shared else largest), _LEAST_SHARE)
    if learner > largest + 1e-9:
        raise Shortage(
            f"actors.gpus={actor:g} × {count} actors leaves the learner too little of the "
            f"{total} GPUs that {hardware.name} has. "
            f"Try actors.gpus={equal_share(total, count + 2):g} and learner.gpus=auto."
        )
    return learner, actor, rounded_down(min(actor, max(second, largest - learner)))


def _share_gpus_among_learners(config: RunConfig, hardware: Hardware) -> tuple[float, float, float]:
    """NCCL needs a GPU for each, so each takes over half of one. Actors get what is left."""
    learners, learner, actor = config.learner_count, config.learner.gpus, config.actors.gpus
    spare, others = hardware.gpus - learners, config.actor_count + bool(config.eval.episodes)
    if spare < 0:
        raise Shortage(
            f"learner.count={learners} needs {learners} GPUs; {hardware.name} has {hardware.gpus}."
        )
    if learner == "auto":
        learner = 1 if spare or not others else _LEARNERS_SHARE
    if learner <= 0.5:
        raise InputError(
            f"learner.gpus={learner:g} must be over 0.5, so that each has its own GPU."
        )
    gaps = [1.0] * spare + [1 - learner] * learners
    if actor == "auto":
        actor = equal_share(spare, others) or rounded_down(gaps[0] * equal_share(learners, others))
    if actor and sum(int(gap / actor + 1e-9) for gap in gaps) < others:
        raise Shortage(
            f"actors.gpus={actor:g} does not fit beside {learners} learners on the {hardware.gpus} "
            f"GPUs that {hardware.name} has. Try actors.gpus=auto."
        )
    return learner, actor, actor


def _check_fits(
    key: str, each: float, count: int, present: float, unit: str, hardware: Hardware
) -> None:
    if each > 1 and each != int(each):
        raise InputError(f"{key}={each:g}: above 1, Ray only hands out whole numbers.")
    if each * count > present + 1e-9:
        advice = f" Try {key}={equal_share(present, count + 2):g}." if present else ""
        raise Shortage(
            f"{key}={each:g} × {count} needs {each * count:g} {unit}; "
            f"{hardware.name} has {present:g}.{advice}"
        )


def equal_share(units: float, users: int) -> float:
    """A whole unit, or 1/k of one, so that shares fill each unit without a remainder."""
    return rounded_down(1 / math.ceil(users / units)) if units and users else 0.0


def rounded_down(share: float) -> float:
    """Ray counts in ten-thousandths."""
    return max(math.floor(share * 10_000 + 1e-6), 0) / 10_000
