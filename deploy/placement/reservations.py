"""What one run of a sweep reserves, so that Ray starts as many at once as fit."""

from dataclasses import replace
from typing import NamedTuple

from planfleet.common.specs import TaskSpec
from planfleet.deploy.placement.hardware import Hardware
from planfleet.deploy.placement.node_selection import ResourceRequest
from planfleet.deploy.placement.resources import Placement, equal_share, rounded_down
from planfleet.deploy.settings.schema import RunConfig

_SMALL_VALUES, _MOST_ON_A_GPU = 50e6, 4
"""Runs whose updates hold fewer floats share a GPU, up to so many."""


class Needs(NamedTuple):
    """A run's placement, and the bundles of resources that hold it."""

    placement: Placement
    bundles: list[dict[str, float]]
    """One for each learner, one for each actor, and the evaluator's. Inline there is one in all."""


def needs_of(
    config: RunConfig, spec: TaskSpec, alone: Placement, hardware: Hardware, runs: int
) -> Needs:
    """`alone` is its placement with the hardware to itself, and `runs` counts the sweep's."""
    learner, actor, evaluator = alone.learner, alone.actor, alone.evaluator
    is_small = sum(own.values for own in config.method.learning_memory(spec)) < _SMALL_VALUES
    gpus = max(equal_share(hardware.gpus, runs), 1 / _MOST_ON_A_GPU) if is_small else 1.0
    if config.runtime == "inline":
        gpus = gpus if config.learner.gpus in ("auto", 0) else float(config.learner.gpus)
        return Needs(alone, [{"CPU": 1.0, "GPU": gpus * bool(learner.gpus or actor.gpus)}])

    if config.learner.gpus == config.actors.gpus == "auto" and config.learner_count == 1:
        each = rounded_down(gpus / (1 + config.actor_count + bool(config.eval.episodes)))
        learner, actor, evaluator = (
            replace(own, gpus=each * bool(own.gpus)) for own in (learner, actor, evaluator)
        )
    learner = replace(learner, setup=replace(learner.setup, threads=1))
    busy = [learner] * config.learner_count + [actor] * config.actor_count
    cpus = _cpus_for_each(busy, hardware)
    bundles = [{"CPU": cpus} | own.needs for own in busy] + [evaluator.needs] * bool(
        config.eval.episodes
    )
    return Needs(Placement(learner, actor, evaluator), bundles)


def _cpus_for_each(roles: list[ResourceRequest], hardware: Hardware) -> float:
    """One for a role that asks for none, or less if the run would then never fit."""
    asked = {name for role in roles for name in role.needs}
    able = [node.cpus for node in hardware.nodes if asked <= node.resources.keys()]
    left = (sum(able) or hardware.cpus) - sum(role.cpus for role in roles)
    return equal_share(max(int(left), 0), sum(not role.cpus for role in roles))
