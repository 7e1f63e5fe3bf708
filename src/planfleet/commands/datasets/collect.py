"""`planfleet collect`: a policy's episodes as a data set."""

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from pathlib import Path

from pydantic import PositiveInt, ValidationError

from planfleet.actors.collector import Collector
from planfleet.actors.config import DEFAULT_MAX_STEPS
from planfleet.actors.envs import process_state
from planfleet.actors.envs.spaces import check_same_spaces
from planfleet.commands.datasets.writing import Writer, check_new
from planfleet.common.errors import InputError, RunError
from planfleet.common.messages import Chunk
from planfleet.common.process import choose_compute
from planfleet.common.protocols import Compute
from planfleet.common.reports import log
from planfleet.common.seeds import Use, derive_seed
from planfleet.common.settings import Settings
from planfleet.deploy.console.notices import showing_notices
from planfleet.deploy.console.output import counting
from planfleet.deploy.console.signals import StopRequest
from planfleet.deploy.placement.resources import place
from planfleet.deploy.runtimes.sites import open_site
from planfleet.deploy.settings import limits
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.sources import Setting, from_command_line
from planfleet.deploy.startup import trained

_KEYS = (
    *("episodes", "explore", "task", "seed", "runtime", "learner.device", "eval.max_steps"),
    *("env.kwargs", "env.wrappers", "env.max_steps", "env.subprocess"),
    "env.max_action_change",
    *(f"actors.{key}" for key in ("count", "envs", "cpus", "gpus", "precision", "resources")),
    *("actors.timeout_seconds", "ray.address", "ray.ship_code", "ray.wait_seconds"),
)
_MAX_BARREN_PASSES = 3


class _Options(Settings):
    """The words that `collect` takes beside the settings."""

    episodes: PositiveInt
    explore: bool = False


def _read_words(words: Sequence[str]) -> tuple[_Options, list[Setting]]:
    own = [word for word in words if word.partition("=")[0] in _Options.model_fields]
    overrides = from_command_line([word for word in words if word not in own])
    try:
        options = _Options.model_validate(dict(word.partition("=")[::2] for word in own))
    except ValidationError:
        raise InputError(
            "collect needs episodes=N, a whole number above 0, and takes explore=true or false. "
            f"It got {' '.join(own) or 'neither'}."
        ) from None
    limits.check(options)
    return options, overrides


def collect(
    path: Path, name: str, words: Sequence[str], which: str | None = None
) -> tuple[Writer, list[float]]:
    """Also returns each episode's return. However it ends, the finished episodes are kept."""
    options, overrides = _read_words(words)
    stored, episodes = trained.read(path, overrides, which), options.episodes
    kept = [s for s in stored.settings if s.key == "eval.max_steps" or s.key[:5] != "eval."]
    stored = stored._replace(settings=kept)
    overrides = trained.completed(stored, overrides, "collect", _KEYS)
    trained.check_trusted([*kept, *overrides])
    if stored.spec.tasks:
        stored, overrides = trained.narrowed(stored, overrides, "collect")
    trained.refuse_several_tasks(overrides)
    folder = check_new(name, stored.spec)
    # Where its files go decides whether a cluster's job may write them.
    settings = [*stored.settings, *overrides, Setting("run_dir", str(folder), "collect")]
    stop, returns = StopRequest(), list[float]()
    with (
        showing_notices(),
        process_state.restored(),
        open_site(draft := resolve(settings), stop) as site,
    ):
        task, spec, _ = site.inspect(draft)
        spec = spec.masked_as(stored.spec)
        check_same_spaces(stored.spec, spec, f"task={task.name}")
        spec = spec.as_in(stored.spec)
        config = resolve(settings, spec=spec)
        config.check_envs(spec)
        trained.controller(stored, config, Compute())
        request, envs = place(config, site.hardware()).actor, config.actors.envs
        cap = config.eval.max_steps or spec.episode_steps or DEFAULT_MAX_STEPS
        makers = [
            partial(Collector, config.method, spec, task, own, stored.weights, options.explore, cap)
            for number in range(min(config.actors.count, -(-episodes // envs)))
            for own in [range(1 + number * envs, 1 + (number + 1) * envs)]
        ]
        if config.runtime == "inline":
            play = partial(_in_turn, makers[0], choose_compute(request.setup), stop)
        else:
            from planfleet.deploy.runtimes.on_ray.collectors import side_by_side

            sent = list(map(site.start_ray().parcel, makers))
            nodes, timeout = site.hardware().nodes, config.actors.timeout_seconds
            play = partial(side_by_side, sent, request, nodes, timeout, stop)
        seeds = (derive_seed(config.seed, Use.COLLECTION, number) for number in itertools.count())
        writer = Writer(name, spec, config, "a policy that planfleet trained")
        rounds = _until_enough(play, seeds, episodes, envs)
        try:
            with (
                contextlib.closing(rounds),
                counting("collecting", episodes, "episodes") as advance,
            ):
                for found in rounds:
                    writer.add(found)
                    returns += [float(episode.reward.sum()) for episode in found]
                    advance(len(found))
        finally:
            writer.close()
            if writer.episodes < episodes and folder.exists():
                log.error("The %d episodes so far are in %s.", writer.episodes, folder)
    return writer, returns


Rounds = Generator[list[Chunk], None, None]


def _until_enough(
    play: Callable[[list[list[int]]], Rounds], seeds: Iterator[int], missing: int, envs: int
) -> Rounds:
    """Episodes that faults cut short are made up for with new seeds."""
    barren = 0
    while missing:
        own, barren = list(itertools.islice(seeds, missing)), barren + 1
        if barren > _MAX_BARREN_PASSES:
            raise RunError("The environment's faults cut every episode short.")
        by_round = [own[first : first + envs] for first in range(0, missing, envs)]
        with contextlib.closing(play(by_round)) as rounds:
            for found in filter(None, rounds):
                missing, barren = missing - len(found), 0
                yield found


def _in_turn(
    make: Callable[[Compute], Collector],
    compute: Compute,
    stop: StopRequest,
    rounds: list[list[int]],
) -> Rounds:
    with contextlib.closing(make(compute)) as collector:
        for seeds in rounds:
            for found in collector.play(seeds):
                stop.check()
                if found is not None:
                    yield found
