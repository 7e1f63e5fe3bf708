"""A Ray cluster of several hosts on this machine, made with `ray start`, with a token.

With the privilege, each host has its own network and its own view of the files, and none has a
route to anywhere else. Without it they are plain processes on loopback.
"""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

RAY = str(Path(sys.executable).with_name("ray"))


def path_with_logical_gpus():
    return f"{Path(__file__).with_name('logical_gpus')}{os.pathsep}{os.environ['PYTHONPATH']}"


def may_isolate():
    probe = ["unshare", "--net", "--mount", "ip", "link", "add", "lan", "type", "bridge"]
    tools = all(map(shutil.which, ["unshare", "nsenter", "ip"]))
    return tools and subprocess.run(probe, capture_output=True, check=False).returncode == 0


def eventually(find, seconds=240, check=lambda: None, pause=0.2):
    """Returns its first true result."""
    deadline = time.monotonic() + seconds
    while not (found := find()):
        check()
        assert time.monotonic() < deadline
        time.sleep(pause)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Host:
    def __init__(self, address, env, isolated):
        self.address, self.env, self._processes, self._enter = address, env, [], []
        if isolated:
            holder = self.spawn("unshare", "--net", "--mount", "sh", "-c", "echo; exec sleep 1h")
            holder.stdout.readline()
            self.pid = holder.pid
            self._enter = ["nsenter", f"--target={holder.pid}", "--net", "--mount", "--wd=."]
            self.shell("ip link set lo up")

    def spawn(self, *command, cwd=None, env=None, output=subprocess.PIPE):
        process = subprocess.Popen(
            [*self._enter, *map(str, command)],
            cwd=cwd or Path(sys.prefix),
            env=self.env | (env or {}),
            stdout=output,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._processes.append(process)
        return process

    def run(self, *command, **options):
        process = self.spawn(*command, **options)
        output = process.communicate(timeout=300)[0]
        return process.returncode, output

    def shell(self, script):
        status, output = self.run("sh", "-ec", script)
        assert status == 0, output

    def plug_into(self, first):
        """The first host holds the bridge."""
        if first is self:
            self.shell("ip link add lan type bridge")
        else:
            first.shell(
                f"ip link add to{self.pid} master lan up type veth peer name lan netns {self.pid}"
            )
        self.shell(f"ip addr add {self.address}/24 dev lan; ip link set lan up")

    def pull_the_plug(self):
        tops = [psutil.Process(p.pid) for p in self._processes if p.poll() is None]
        for process in [*tops, *(child for top in tops for child in top.children(recursive=True))]:
            with contextlib.suppress(psutil.Error):
                process.kill()
        for process in self._processes:
            process.wait()


class Cluster:
    """`private` is a folder that only the head can see."""

    def __init__(self, private):
        self.isolated, self.private, self.hosts = may_isolate(), private, []
        self._scratch = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))  # Sockets need it short.
        # With this file in its home, a head does not ask cloud metadata addresses where it is.
        (self._scratch / "ray_bootstrap_config.yaml").write_text("{}")
        self._env = os.environ | {
            "HOME": str(self._scratch),
            "PYTHONPATH": path_with_logical_gpus(),
            "TMPDIR": str(self._scratch),
            "RAY_TMPDIR": str(self._scratch),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_health_check_period_ms": "1000",
        }
        self.head = self._host()
        self.address = f"{self.head.address}:{free_port()}"
        self.dashboard_port = free_port()

    def start_head(self, *more, **env):
        port = self.address.rpartition(":")[2]
        options = "--head", f"--port={port}", f"--dashboard-port={self.dashboard_port}"
        self._start(
            self.head,
            *options,
            f"--ray-client-server-port={free_port()}",
            "--num-cpus=0",
            *more,
            **env,
        )

    def add_worker(self, *options):
        host = self._host()
        self._start(host, f"--address={self.address}", *options)
        return host

    def close(self):
        for host in reversed(self.hosts):
            host.pull_the_plug()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _host(self):
        number = len(self.hosts) + 1
        address = f"{'192.0.2' if self.isolated else '127.0.1'}.{number}"
        host = Host(address, self._env, self.isolated)
        self.hosts.append(host)
        if self.isolated:
            host.plug_into(self.hosts[0])
            if number > 1:
                host.shell(
                    f"mount -t tmpfs none {self.private}; mount -t tmpfs none {self._scratch}"
                )
        return host

    def _start(self, host, *options, **env):
        log = self._scratch / f"{host.address}.log"
        first_port = 20_000 + 1000 * len(self.hosts)
        with log.open("w") as output:
            process = host.spawn(
                *(RAY, "start", "--block", f"--node-ip-address={host.address}", *options),
                *(f"--min-worker-port={first_port}", f"--max-worker-port={first_port + 999}"),
                # The agent starts last, when a port that was free may be taken, so it picks one.
                "--dashboard-agent-listen-port=0",
                "--object-store-memory=200000000",
                # Nodes that shared one would delete each other's copy of a job's working folder.
                f"--temp-dir={self._scratch}/{len(self.hosts)}",
                env={"PYTHONUNBUFFERED": "1"} | env,
                output=output,
            )
        deadline = time.monotonic() + 300
        while "Ray runtime started" not in log.read_text():
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
