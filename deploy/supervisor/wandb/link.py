"""Starts and ends the process that talks to W&B. The run itself never does."""

import contextlib
import json
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

from planfleet.common.errors import InputError, require_extra
from planfleet.common.reports import log
from planfleet.deploy.settings.schema import RunConfig, WandbConfig
from planfleet.deploy.store import identity

_ONLINE_SECONDS, _OFFLINE_SECONDS = 5.0, 60.0
"""How long a run's end waits. Offline, W&B only writes files, which may be wanted at once."""


def check(config: WandbConfig) -> None:
    if config.project:
        require_extra("wandb", "wandb.project", "wandb")
        if not re.fullmatch(r"[^/\\#?%:]{1,128}", config.project):
            raise InputError(r"wandb.project takes up to 128 characters, and none of / \ # ? % :")
    elif getattr(sys.modules.get("wandb"), "patched", {}).get("tensorboard"):
        log.warning("W&B's sync_tensorboard does not see this run's metrics. Set wandb.project.")


class Link:
    """The process takes the end of its input for the end of the run, also after a crash."""

    def __init__(self, config: RunConfig, folder: os.PathLike[str]) -> None:
        options = config.wandb.model_dump() | {"id": identity.of(folder), "name": Path(folder).name}
        options["config"] = config.model_dump(mode="json")
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "planfleet.deploy.supervisor.wandb.sender"],
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            encoding="utf-8",
            start_new_session=True,  # Ctrl-C is for the run.
        )
        self._listener = threading.Thread(target=self._talk, args=[options], daemon=True)
        self._listener.start()

    def close(self) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(OSError):
            self._process.stdin.close()
        is_offline = os.environ.get("WANDB_MODE") in ("offline", "dryrun")
        self._listener.join(_OFFLINE_SECONDS if is_offline else _ONLINE_SECONDS)
        if self._listener.is_alive():
            log.error("W&B does not have all of the run yet. That is tried in the background.")

    def _talk(self, options: dict[str, object]) -> None:
        assert self._process.stdout is not None
        with contextlib.suppress(OSError, ValueError):
            print(json.dumps(options), file=self._process.stdin, flush=True)
        with self._process.stdout as lines:
            for line in lines:
                log.warning("W&B: %s", json.loads(line))
        if status := self._process.wait():
            log.warning("W&B: its process ended with status %d.", status)
