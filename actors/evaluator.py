"""The evaluator: whole episodes without exploration, on environments and seeds of its own."""

import contextlib
import math
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from planfleet.actors.config import DEFAULT_MAX_STEPS, EvalConfig
from planfleet.actors.controller import Controller
from planfleet.actors.diagnostics import Diagnostics
from planfleet.actors.envs.batches.batch import as_success
from planfleet.actors.envs.batches.opening import open_batch
from planfleet.actors.envs.suites.tasks import Task
from planfleet.actors.rendering import video
from planfleet.actors.rendering.predictions import PredictionRecorder
from planfleet.common import multitask, pauses, totals
from planfleet.common.arrays import Arrays
from planfleet.common.errors import RunError
from planfleet.common.messages import Weights
from planfleet.common.protocols import Algorithm, Compute
from planfleet.common.reports import Evaluation, are_mostly_faulty, log
from planfleet.common.seeds import Use, derive_seed
from planfleet.common.specs import TaskSpec

_RETRIES = 2
_FORECAST_SHARE = 0.15
"""The share of an episode before any forecast. Its first steps say little about the rest."""


class _Episode(NamedTuple):
    """One attempt at an evaluation's episode."""

    total_reward: float
    length: int
    success: bool | None
    failed: bool
    log: totals.Totals
    diagnostics: totals.Totals


class Evaluator:
    """Plays evaluation episodes with given weights.

    Its environments are numbers 1 to `config.used_envs` of the run.
    """

    def __init__(
        self,
        algorithm: Algorithm,
        spec: TaskSpec,
        task: Task,
        config: EvalConfig,
        compute: Compute,
        encoder: video.Encoder = video.gif,
    ) -> None:
        self._episodes = config.episodes
        self._cap = config.max_steps or spec.episode_steps or DEFAULT_MAX_STEPS
        indices = range(1, 1 + config.used_envs)
        self._envs = open_batch(task.for_evaluation(config, spec), spec, indices)
        self._controller = Controller(algorithm, spec, self._envs.size, compute)
        self._spec, self._encoder, self._cause = spec, encoder, ""
        self._without_planner, self._compute = algorithm.without_planner(), compute
        self.forecast = -math.inf
        """The mean return of the episodes being played, if their recent rewards went on."""
        self._records_video = bool(spec.images) if config.video == "auto" else config.video

    @property
    def last_obs(self) -> Arrays:
        return self._envs.obs

    def evaluate(self, weights: Weights, seed: int) -> Evaluation:
        *_, evaluation = self.stepwise(weights, seed)
        assert evaluation is not None
        return evaluation

    def stepwise(
        self, weights: Weights, seed: int, compare_below: float = -math.inf
    ) -> Iterator[Evaluation | None]:
        """Yields None after each step, so that the caller may pause, and at last the result."""
        result = yield from self._play_all(self._controller, weights, seed)
        if are_mostly_faulty(self._episodes - result.cut_short, self._episodes):
            raise RunError(
                f"Faults of the environment cut {result.cut_short} of {self._episodes} evaluation "
                f"episodes short, in each of {1 + _RETRIES} attempts:\n{self._cause}"
            )
        if result.cut_short:
            log.warning("Faults keep cutting evaluation episodes short, which skews its return.")
        elif self._without_planner is not None and result.mean_return < compare_below:
            plain = replace(self._compute, compile=False)  # It is too cheap to repay a capture.
            bare = Controller(self._without_planner, self._spec, self._envs.size, plain)
            if not (other := (yield from self._play_all(bare, weights, seed))).cut_short:
                totals.add(result.diagnostics, "policy_return", other.mean_return)
        yield result

    def _play_all(
        self, controller: Controller, weights: Weights, seed: int
    ) -> Generator[None, None, Evaluation]:
        """In rounds of one episode in each environment: the first to end are the short ones."""
        controller.load(weights)
        controller.seed(derive_seed(seed, Use.POLICY))
        result, size, is_main = Evaluation([], []), self._envs.size, controller is self._controller
        queue = [(episode, 0) for episode in range(self._episodes)]
        while queue:
            now, queue = queue[:size], queue[size:]
            seeds = [derive_seed(seed, Use.EVALUATION, *place) for place in now]
            records = self._records_video and result.video is None and is_main
            recorder = video.VideoRecorder(self._spec) if records else None
            predictions = PredictionRecorder(controller.policy, self._spec)
            played = yield from self._play(controller, seeds, recorder, predictions)
            if recorder is not None:
                result.video = recorder.encode(self._encoder)
                result.prediction = predictions.encode()
            for episode, (number, attempt) in zip(played, now, strict=True):
                result.faults += episode.failed
                # The return of an episode that a fault cut short says little, so it gets a retry.
                if episode.failed and attempt < _RETRIES:
                    queue.append((number, attempt + 1))
                    continue
                result.returns.append(episode.total_reward)
                result.lengths.append(episode.length)
                result.successes.append(episode.success)
                result.cut_short += episode.failed
                totals.merge(result.log, episode.log)
                totals.merge(result.diagnostics, episode.diagnostics)
        return result

    def _play(
        self,
        controller: Controller,
        seeds: list[int],
        recorder: video.VideoRecorder | None,
        predictions: PredictionRecorder,
    ) -> Generator[None, None, list[_Episode]]:
        """An episode for each seed."""
        envs, is_main = self._envs, controller is self._controller
        envs.reset(seeds + seeds[:1] * (envs.size - len(seeds)))
        envs.take_log(np.ones(envs.size, bool))
        numbers = np.arange(envs.size)
        playing, returns, lengths = numbers < len(seeds), np.zeros(envs.size), 0 * numbers
        successes, episodes = np.full(envs.size, np.nan), dict[int, _Episode]()
        diagnostics = Diagnostics(controller, self._spec, predicts=is_main)
        self.forecast, so_far = -math.inf, [returns]
        for step in range(1, self._cap + 1):
            if recorder is not None and playing[0]:
                recorder.add(envs.obs, envs.render)
            action, _ = controller.act(envs.obs, envs.is_first, explore=False)
            if recorder is not None and playing[0]:
                predictions.add(controller.moment.inputs)
            outcome = envs.step(action)
            diagnostics.add(outcome.reward)
            so_far.append(returns := returns + outcome.reward * playing)
            lengths += playing & ~outcome.dropped
            self._cause = outcome.cause or self._cause
            successes = np.where(playing, outcome.success, successes)
            ended = outcome.terminated | outcome.truncated
            if step == self._cap and (playing & ~ended).any():
                log.warning("Evaluation cuts episodes off at %d steps (eval.max_steps).", step)
            for env in np.flatnonzero(playing & (ended | (step == self._cap))).tolist():
                length, playing[env] = int(lengths[env]), False
                episodes[env] = _Episode(
                    *(float(returns[env]), length, as_success(successes[env])),
                    failed=bool(outcome.dropped[env]),
                    log=envs.take_log(numbers == env),
                    diagnostics=diagnostics.of_episode(env, length, outcome.terminated[env]),
                )
            if not playing.any():
                break
            if is_main and step >= _FORECAST_SHARE * self._cap:
                rates = playing * (returns - so_far[step // 2]) / (step - step // 2)
                self.forecast = float((returns + rates * (self._cap - step))[: len(seeds)].mean())
            yield
        return [episodes[env] for env in range(len(seeds))]

    def close(self) -> None:
        self._envs.close()


class TaskByTask:
    """Evaluates several tasks. Each is open only for its turn, so that many need no more memory."""

    forecast = -math.inf

    def __init__(
        self, algorithm: Algorithm, spec: TaskSpec, task: Task, config: EvalConfig, compute: Compute
    ) -> None:
        self._open = contextlib.ExitStack()
        self._make = partial(Evaluator, algorithm, config=config, compute=compute)
        self._spec, self._task = spec, task

    def stepwise(
        self, weights: Weights, seed: int, compare_below: float = -math.inf
    ) -> Iterator[Evaluation | None]:
        """One task's return says little of the mean, so all are compared or none."""
        results, below = {}, math.inf if compare_below > -math.inf else compare_below
        for name in self._spec.tasks:
            self.close()
            with pauses.announced():
                evaluator = self._make(multitask.alone(self._spec, name), self._task.member(name))
            self._open.callback(evaluator.close)
            for result in evaluator.stepwise(weights, seed, below):
                if result is not None:
                    results[name] = result
                yield None
        self.close()
        yield Evaluation.of_tasks(results)

    def close(self) -> None:
        self._open.close()


AnyEvaluator = Evaluator | TaskByTask
