"""`planfleet dataset export`: a run's replay as a data set."""

import os
from collections.abc import Sequence

from planfleet.commands.datasets.writing import Writer, check_new
from planfleet.common import multitask
from planfleet.common.errors import InputError
from planfleet.deploy.console.notices import showing_notices
from planfleet.deploy.settings.resolve import resolve_run
from planfleet.deploy.settings.sources import Setting
from planfleet.deploy.startup import trained
from planfleet.deploy.store import run_folder
from planfleet.deploy.store.recovery import latest_checkpoint
from planfleet.replay.episodes import whole_episodes


def export_replay(
    run_dir: str | os.PathLike[str], name: str, given: Sequence[Setting] = ()
) -> Writer:
    """Of a run of several tasks, it writes the one that is given."""
    for setting in given:
        if setting.key != "task":
            raise setting.error(f"{setting.key} has no effect on dataset export, which takes task.")
    folder = run_folder.existing(run_dir)
    config = resolve_run(run_folder.read_settings(folder))
    task = trained.chosen_task(config.tasks, given, "dataset export")
    with showing_notices():
        checkpoint = latest_checkpoint(folder)
    if checkpoint is None:
        raise InputError(f"{run_dir} holds no checkpoint yet.")
    joint, cut = checkpoint.manifest.spec, checkpoint.manifest.cut
    spec = joint.tasks.get(task, joint)
    check_new(name, spec)
    episodes = whole_episodes(checkpoint.segments(), cut)
    if joint.tasks:
        separate = (multitask.separate(joint, episode) for episode in episodes)
        episodes = (episode for own, episode in separate if own == task)
    writer = Writer(name, spec, config.with_task(task), "the replay of a planfleet run")
    try:
        writer.add(episodes)
    finally:  # After a failure it has counted no episode, and so leaves nothing.
        writer.close()
    if not writer.episodes:
        raise InputError(f"{run_dir} has collected no steps of its own.")
    return writer
