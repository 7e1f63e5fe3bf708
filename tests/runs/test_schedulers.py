"""The cluster files under a real Slurm, and Ray's real autoscaler. `.ci/schedulers` runs these."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.runs.commands import COMMAND
from tests.runs.folders import assert_sound, role, summary, wait_until
from tests.runs.hosts import Cluster, Host, eventually, may_isolate

pytestmark = pytest.mark.schedulers
CONFIG = """
ClusterName=test
SlurmctldHost={host}(192.0.2.1)
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=sched_interval=2
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=node[1-2] CPUs=4 RealMemory=9000 Gres=gpu:1
PartitionName=all Nodes=ALL Default=YES
"""
ROBOT = """
import os

from tests.envs import Counting


def make(index):
    "Until its job has been requeued, it is too slow to finish."
    return Counting(index, delay=0 if "SLURM_RESTART_COUNT" in os.environ else 0.05)
"""
TRAIN = "preset=tiny", "tdmpc2.plan=false", "updates_per_step=0.02", "eval.episodes=0"


@pytest.fixture
def slurm():
    """The first of two nodes, each with a network of its own, and a GPU that is only a name."""
    assert may_isolate(), "It needs root."
    folder = Path(tempfile.mkdtemp(prefix="slurm", dir="/tmp"))
    (folder / "slurm.conf").write_text(CONFIG.format(host=socket.gethostname(), folder=folder))
    (folder / "gres.conf").write_text("Name=gpu File=/dev/zero\n")
    (folder / "hosts").write_text("127.0.0.1 localhost\n192.0.2.1 node1\n192.0.2.2 node2\n")
    (folder / "munge.key").write_bytes(secrets.token_bytes(128))
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin"
    env = os.environ | {"SLURM_CONF": f"{folder}/slurm.conf", "HOME": str(folder), "PATH": path}
    hosts, quiet = [Host(f"192.0.2.{n}", env, True) for n in (1, 2)], {"output": subprocess.DEVNULL}
    try:
        files = ["socket", "key-file", "pid-file", "seed-file"]
        munge = (f"--{name}={folder}/munge.{name.removesuffix('-file')}" for name in files)
        hosts[0].spawn("munged", "--foreground", "--force", *munge, **quiet)
        eventually((folder / "munge.socket").exists, 30)
        for number, host in enumerate(hosts, 1):
            host.plug_into(hosts[0])
            host.shell(f"mount --bind {folder}/hosts /etc/hosts")
            # In a namespace of its own, no step outlives its node.
            own = "unshare", "--pid", "--fork", "--kill-child", "--mount-proc"
            host.spawn(*own, "sh", "-c", f"slurmd -D -N node{number}; exit", **quiet)
        hosts[0].spawn("slurmctld", "-D", **quiet)
        eventually(lambda: hosts[0].run("sinfo", "-h", "-o", "%D %t")[1] == "2 idle\n", 90)
        yield hosts[0]
    finally:
        for host in reversed(hosts):
            host.pull_the_plug()
        shutil.rmtree(folder, ignore_errors=True)


def submit(slurm, script, *options, words=()):
    """The signal comes a minute or so into the job's three."""
    Path("robot.py").write_text(ROBOT)
    status, job = slurm.run(
        *("sbatch", "--parsable", "--time=3", "--signal=B:USR1@100", *options),
        *(ROOT / "deploy/cluster" / script, "task=robot:make", "steps=6000", *TRAIN, *words),
        cwd=Path.cwd(),
    )
    assert status == 0, job
    return job.strip()


def assert_requeued_and_finished(slurm, job, run):
    eventually(lambda: not slurm.run("squeue", "-h")[1], 400)
    output = "".join(path.read_text() for path in Path().glob("slurm-*.out"))
    found = slurm.run("scontrol", "show", "job", job)[1].split()
    assert {"JobState=COMPLETED", "Restarts=1"} <= set(found), output
    assert (summary(run)["status"], summary(run)["steps"]) == ("finished", 6000), output
    assert "resuming from step" in output
    assert_sound(run)


def test_a_job_array_meets_its_time_limit_and_goes_on_when_requeued(slurm):
    job = submit(slurm, "slurm-seeds.sbatch", "--array=1-2")
    for seed in (1, 2):
        assert_requeued_and_finished(
            slurm, f"{job}_{seed}", Path(f"runs/planfleet-{job}/seed-{seed}")
        )


def test_a_job_on_two_nodes_meets_its_time_limit_and_goes_on_when_requeued(slurm):
    job = submit(slurm, "slurm-nodes.sbatch", words=["actors.count=2", "learner.device=cpu"])
    run = Path(f"runs/planfleet-{job}")
    found = wait_until(run, lambda now: now["steps"])
    assert {role(found, f"actor {n}")["node"] for n in (0, 1)} == {"192.0.2.1", "192.0.2.2"}
    assert_requeued_and_finished(slurm, job, run)


def test_the_autoscaler_grows_for_a_run_and_its_new_actors_and_shrinks_after_them(tmp_path):
    cluster, first = Cluster(private=tmp_path), "f" * 51 + "00000"
    cluster.head.address, cluster.address = "127.0.0.1", "127.0.0.1:6379"  # As its nodes expect.
    worker = {"resources": {"CPU": 1, "object_store_memory": 10**8}, "node_config": {}}
    config = {
        "cluster_name": "test",
        "provider": {"type": "fake_multinode", "use_node_id_as_ip": True, "head_node_id": first}
        | {"disable_node_updaters": True, "disable_launch_config_check": True},
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": worker | {"min_workers": 0, "max_workers": 4},
        },
        **{"head_node_type": "ray.head.default", "max_workers": 4, "idle_timeout_minutes": 0.1},
        **{"auth": {}, "file_mounts": {}, "cluster_synced_files": [], "upscaling_speed": 1.0},
    }
    config |= {f"{own}_commands": [] for own in ("initialization", "setup", "head_setup")}
    config |= {
        f"{own}_commands": [] for own in ("worker_setup", "head_start_ray", "worker_start_ray")
    }
    Path("fake.json").write_text(json.dumps(config))
    count = "import ray; ray.init(%r); exit(9 + sum(node['Alive'] for node in ray.nodes()))"

    def workers():
        status, output = cluster.head.run(sys.executable, "-c", count % cluster.address)
        assert status >= 10, output
        return status - 10

    def planfleet(*words):
        assert cluster.head.run(*COMMAND, *words)[0] == 0

    try:
        fake = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
        fake |= dict.fromkeys(["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], first)
        cluster.start_head(f"--autoscaling-config={tmp_path}/fake.json", **fake)
        assert workers() == 0
        process = cluster.head.spawn(
            *(*COMMAND, "train", "task=tests.envs:Counting", "env.kwargs.delay=0.01", *TRAIN),
            *(
                "steps=1M",
                "actors.cpus=1",
                "ray.wait_seconds=200",
                f"ray.address={cluster.address}",
            ),
            f"run_dir={(run := tmp_path / 'run')}",
        )

        def is_running():
            assert process.poll() is None, process.stdout.read()

        wait_until(run, lambda now: now["steps"], is_running)
        planfleet("scale", run, 3)
        wait_until(run, lambda now: now["actors"] == 3, is_running)
        assert workers() >= 3
        planfleet("scale", run, 1)
        eventually(lambda: workers() <= 2, check=is_running)
        process.terminate()
        assert process.wait(60) == 143
        eventually(lambda: workers() == 0)
        assert (summary(run)["restores"], summary(run)["actor_restarts"]) == (0, 0)
        assert_sound(run)
    finally:
        cluster.close()
