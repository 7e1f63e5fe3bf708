"""Running `planfleet` as a shell would."""

import contextlib
import os
import signal
import subprocess
import sys
import uuid

import psutil

from tests.runs.folders import wait_until

COMMAND = [sys.executable, "-m", "planfleet"]


def planfleet(*words):
    return subprocess.run([*COMMAND, *map(str, words)], capture_output=True, text=True, check=False)


class Job:
    """A command in its own process group. Its descendants are known by a mark that they inherit."""

    def __init__(self, *words, prefix=(), env=None, command=COMMAND):
        self._mark = uuid.uuid4().hex
        self.process = subprocess.Popen(
            [*prefix, *command, *words],
            preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # Undoes nohup.
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            process_group=0,
            env=os.environ | (env or {}) | {"PLANFLEET_TEST_JOB": self._mark},
        )
        self._seen = set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                process.kill()

    def processes(self):
        """Ray's workers overwrite their environment with a title, so children count too."""
        with contextlib.suppress(psutil.Error):
            self._seen |= set(psutil.Process(self.process.pid).children(recursive=True))
        for process in psutil.process_iter(["environ"]):
            if (process.info["environ"] or {}).get("PLANFLEET_TEST_JOB") == self._mark:
                self._seen.add(process)
        return [process for process in self._seen if _alive(process)]

    def wait_until(self, folder, condition):
        """Returns the first summary of a running run that meets the condition."""

        def is_running():
            assert self.process.poll() is None, self.process.stdout.read()

        found = wait_until(folder, condition, is_running)
        self.processes()
        return found

    def wait_for_updates(self, folder):
        return self.wait_until(folder, lambda summary: summary["updates"])

    def finish(self):
        """Returns the exit status and the output, once it has left no process behind."""
        output = self.process.communicate(timeout=180)[0]
        psutil.wait_procs(self.processes(), timeout=5)
        assert not self.processes()
        return self.process.returncode, output


def _alive(process):
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
