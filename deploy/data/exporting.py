"""`planfleet dataset export`: a run's replay as a data set."""

import os

from planfleet.common.errors import InputError
from planfleet.deploy.data.writing import Writer, check_new
from planfleet.deploy.progress import showing_notices
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.sources import from_file
from planfleet.deploy.store import run_folder
from planfleet.deploy.store.recovery import latest_checkpoint
from planfleet.replay.episodes import whole_episodes


def export_replay(run_dir: str | os.PathLike[str], name: str) -> Writer:
    folder = run_folder.existing(run_dir)
    config = resolve(from_file(folder / run_folder.CONFIG))
    with showing_notices():
        checkpoint = latest_checkpoint(folder)
    if checkpoint is None:
        raise InputError(f"{run_dir} holds no checkpoint yet.")
    spec, cut = checkpoint.manifest.spec, checkpoint.manifest.cut
    check_new(name, spec)
    episodes = whole_episodes(checkpoint.segments(), cut)
    writer = Writer(name, spec, config, "the replay of a planfleet run")
    try:
        writer.add(episodes)
    finally:  # After a failure it has counted no episode, and so leaves nothing.
        writer.close()
    if not writer.episodes:
        raise InputError(f"{run_dir} has collected no steps of its own.")
    return writer
