"""Chooses a node for each role. Ray would pack them onto one, and knows no "beside the learner"."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from planfleet.common.protocols import Setup
from planfleet.deploy.placement.hardware import Node, Shortage

_ROUNDING = 1e-6


@dataclass(frozen=True)
class ResourceRequest:
    """What one role asks of Ray, and how it sets its process up."""

    cpus: float
    gpus: float
    resources: Mapping[str, float]
    setup: Setup

    @property
    def needs(self) -> dict[str, float]:
        needs = {"CPU": self.cpus, "GPU": self.gpus, **self.resources}
        return {name: amount for name, amount in needs.items() if amount}


Taken = Iterable[tuple[str, ResourceRequest]]
"""The run's roles so far, each with its node's id."""


def learner_node(nodes: Sequence[Node], learner: ResourceRequest) -> Node | None:
    """The node of the learner and replay: the one with most GPUs, else with most CPUs.

    Of equals it is the head, which the run cannot outlive anyway.
    """

    def merit(node: Node) -> tuple[float, ...]:
        gpus = node.resources.get("GPU", 0) if learner.gpus else 0
        return _covers(node.free, learner.needs), gpus, node.cpus, node.is_head

    return max(_with_room(nodes, learner, ()), key=merit, default=None)


def follower_node(nodes: Sequence[Node], learner: ResourceRequest, taken: Taken) -> Node | None:
    """A further learner's. GPUs of one node reach each other fastest, so those fill it first."""
    taken = list(taken)
    used = [node for node in nodes if learner.gpus and node.id in dict(taken)]
    return least_loaded(used, learner, taken) or least_loaded(nodes, learner, taken)


def least_loaded(nodes: Sequence[Node], request: ResourceRequest, taken: Taken) -> Node | None:
    taken = list(taken)
    roles = Counter(node_id for node_id, _ in taken)

    def load(node: Node) -> tuple[float, int]:
        return (roles[node.id] + 1) / max(node.cpus, 1), roles[node.id]

    return min(_with_room(nodes, request, taken), key=load, default=None)


def dry_run(
    nodes: Sequence[Node],
    learner: ResourceRequest,
    learners: int,
    actor: ResourceRequest,
    count: int,
    others: Sequence[ResourceRequest],
) -> tuple[int, int, int]:
    """Places a whole run, or raises. Returns the first node's CPUs, its actors and its learners."""
    first = learner_node(nodes, learner)
    if first is None:
        raise _no_room("the learner", learner, nodes)
    taken = [(first.id, learner)]
    for number in range(2, learners + 1):
        if (node := follower_node(nodes, learner, taken)) is None:
            raise _no_room(f"learner {number} of {learners}", learner, nodes)
        taken.append((node.id, learner))
    for number, request in enumerate([*[actor] * count, *others]):
        node = least_loaded(nodes, request, taken)
        if node is None:
            role = f"actor {number + 1} of {count}" if number < count else "the evaluator"
            raise _no_room(role, request, nodes)
        taken.append((node.id, request))
    is_there = [node_id == first.id for node_id, _ in taken]
    return int(first.cpus), sum(is_there[learners : learners + count]), sum(is_there[:learners])


def describe(amounts: Mapping[str, float]) -> str:
    return " + ".join(f"{amount:g} {name}" for name, amount in amounts.items())


def _with_room(nodes: Sequence[Node], request: ResourceRequest, taken: Taken) -> list[Node]:
    """A node with no CPU, as a head often is, takes only a role that needs what it has."""
    left = {node.id: dict(node.resources) for node in nodes if node.cpus or request.needs}
    for node_id, other in taken:
        for name, amount in other.needs.items() if node_id in left else ():
            left[node_id][name] = left[node_id].get(name, 0) - amount
    return [node for node in nodes if node.id in left and _covers(left[node.id], request.needs)]


def _covers(amounts: Mapping[str, float], needs: Mapping[str, float]) -> bool:
    return all(amounts.get(name, 0) + _ROUNDING >= amount for name, amount in needs.items())


def _no_room(role: str, request: ResourceRequest, nodes: Sequence[Node]) -> Shortage:
    names = ["CPU", *(request.needs.keys() - {"CPU"})]
    amounts = ({name: node.resources.get(name, 0) for name in names} for node in nodes)
    kinds = Counter(map(describe, amounts))
    needs = describe(request.needs) or "a node with a CPU"
    return Shortage(
        f"No node has room for {role}, which needs {needs}. "
        f"The cluster has {', '.join(f'{count} × ({kind})' for kind, count in kinds.items())}."
    )
