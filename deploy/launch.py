"""From settings to a finished run. Bad input is refused before Ray starts or a folder is made."""

import contextlib
import shlex
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from planfleet.deploy import preflight
from planfleet.deploy.placement import local_hardware, place
from planfleet.deploy.progress import say, showing_notices
from planfleet.deploy.runtimes.fleet import Fleet
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.sources import Setting
from planfleet.deploy.signals import StopRequest
from planfleet.deploy.store import run_folder
from planfleet.replay.config import check_fits, columns


def launch(settings: Sequence[Setting]) -> tuple[Path, dict[str, Any]]:
    """Trains, and returns the run's folder and summary."""
    started = time.monotonic()
    draft = resolve(settings)
    run_folder.check_usable(draft.run_dir)
    task, spec, eval_spec = preflight.inspect(draft)

    # These bring torch in, which a mistyped setting should not have to wait for.
    from planfleet.deploy.blueprint import Blueprint
    from planfleet.deploy.runtimes.inline import InlineFleet
    from planfleet.deploy.supervisor import Supervisor

    stop = StopRequest()
    with showing_notices(), stop.listening(), contextlib.ExitStack() as stack:
        on_ray, local = draft.runtime == "ray", True
        if on_ray:  # The inline runtime works where Ray is not installed.
            from planfleet.deploy.runtimes import ray_session
            from planfleet.deploy.runtimes.ray_fleet import RayFleet

            local = ray_session.is_local(draft.ray.address)
        hardware = (
            local_hardware()
            if local
            else stack.enter_context(ray_session.cluster(draft.ray.address))
        )
        config = resolve(settings, hardware.gpus > 0, spec)
        blueprint = Blueprint(config, task, spec, eval_spec, place(config, hardware))
        if local:
            check_fits(config.replay.capacity, columns(spec, config.method.data_needs(spec).extras))
        preflight.warn_of_doubts(config, spec)
        say(
            f"{config.task} with {config.algorithm}, preset {config.preset}: "
            f"{config.actors.count} × {config.actors.envs} environments, "
            f"learner on the {'GPU' if blueprint.placement.learner.gpus else 'CPU'}"
        )

        if on_ray and local:
            stack.enter_context(ray_session.local_ray(hardware))
        stack.enter_context(stop.listening())
        fleet: Fleet = RayFleet(blueprint) if on_ray else InlineFleet(blueprint)
        stack.callback(fleet.close)
        while not fleet.start():
            stop.check()

        folder = run_folder.claim(config)
        say(f"Watch it with: tensorboard --logdir {shlex.quote(str(folder))}")
        return folder, Supervisor(blueprint, fleet, folder, stop, started).run()
