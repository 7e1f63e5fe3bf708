"""Every role in turn in this process. Nothing depends on the clock, so a run repeats exactly."""

import contextlib
import traceback
from collections.abc import Iterator
from dataclasses import replace

from planfleet.actors.actor import Actor
from planfleet.actors.evaluator import Evaluator
from planfleet.common.errors import InputError, RunError
from planfleet.common.messages import Permit, Weights
from planfleet.common.process import choose_compute
from planfleet.common.protocols import Compute
from planfleet.common.reports import Evaluation, Report
from planfleet.common.specs import Arrays
from planfleet.deploy.blueprint import Blueprint
from planfleet.deploy.placement import Seat

_UPDATES_PER_TURN = 4


class InlineFleet:
    def __init__(self, blueprint: Blueprint) -> None:
        self._blueprint = blueprint
        self._actors: list[Actor] = []
        self._evaluator: Evaluator | None = None
        self._evaluation: Iterator[Evaluation | None] | None = None
        self._turn = -1
        self._permit = Permit(steps=0, random=True)
        self._learned_last = self._halted = False

    @property
    def actors_alive(self) -> int:
        return len(self._actors)

    def start(self) -> bool:
        blueprint, placement = self._blueprint, self._blueprint.placement
        with _blame("Starting the run"):
            self._replay = blueprint.replay()()
            self._learner = blueprint.learner()(_compute(placement.learner))
            self._weights = self._learner.weights()
            for number in range(blueprint.config.actors.count):
                self._actors.append(blueprint.actor(number)(_compute(placement.actor)))
            if blueprint.config.eval.episodes:
                self._evaluator = blueprint.evaluator()(_compute(placement.evaluator))
        return True

    def advance(self) -> list[Report]:
        if self._evaluation is not None:
            with _blame("The evaluator"):
                result = next(self._evaluation)
            if result is None:
                return []
            self._evaluation = None
            return [result]
        if self._halted:
            return []
        if self._learner.has_batch or (not self._permit.steps and self._learner_is_next()):
            return self._learn()
        return self._act()

    def weights(self) -> Weights:
        if self._learner.updates > self._weights.version:
            self._weights = self._learner.weights()
        return self._weights

    def evaluate(self, weights: Weights, seed: int) -> None:
        assert self._evaluator is not None
        self._evaluation = self._evaluator.stepwise(weights, seed)

    def halt(self) -> list[Report]:
        self._halted = True
        for actor in self._actors:
            self._replay.push(actor.number, actor.flush())
        return [self._replay.report()]

    def learner_state(self) -> Arrays:
        return self._learner.state()

    def replay_segments(self) -> Iterator[tuple[int, Arrays]]:
        for start, end in self._replay.segments():
            yield start, self._replay.export(start, end)

    def close(self) -> None:
        for role in filter(None, [*self._actors, self._evaluator]):
            with contextlib.suppress(Exception):  # The run's own outcome matters more.
                role.close()

    def _learner_is_next(self) -> bool:
        """With pacing it takes all that it is owed, and without it one bundle for each permit."""
        if self._blueprint.config.updates_per_step == "free" and self._learned_last:
            return False
        return self._replay.pacer.may_update()

    def _learn(self) -> list[Report]:
        learner, self._learned_last = self._learner, True
        with _blame("The learner"), contextlib.ExitStack() as waits:
            for actor in self._actors:
                waits.enter_context(actor.waiting.running())
            if not learner.has_batch:
                learner.receive(self._replay.sample())
            for _ in range(_UPDATES_PER_TURN):
                if learner.has_batch:
                    learner.update()
        return [learner.report()]

    def _act(self) -> list[Report]:
        self._learned_last = False
        if not self._permit.steps:
            self._turn = (self._turn + 1) % len(self._actors)
            self._permit = self._replay.pacer.permit(self._turn)
        actor, (steps, random) = self._actors[self._turn], self._permit
        weights = None if random else self.weights()
        with _blame(f"Actor {actor.number}"), self._learner.waiting.running():
            if weights is not None and actor.controller.version != weights.version:
                actor.controller.load(weights)
            actor.step(random)
        self._permit = Permit(steps - 1, random)
        if self._permit.steps:
            return []
        self._replay.push(actor.number, actor.flush())
        return [actor.report(), self._replay.report()]


def _compute(seat: Seat) -> Compute:
    """On a CPU, `auto` stays eager: the moment of a switch would depend on the clock."""
    compute = choose_compute(seat.setup)
    on_cpu = compute.device == "cpu"
    return replace(compute, compile=False) if on_cpu and compute.compile == "auto" else compute


@contextlib.contextmanager
def _blame(role: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except RunError as error:
        raise RunError(f"{role} failed: {error}") from error
    except Exception as error:
        raise RunError(f"{role} failed:\n{traceback.format_exc().rstrip()}") from error
