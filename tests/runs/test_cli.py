"""The command line, in real processes, with a Ray of its own."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import yaml

from planfleet import read_episodes
from tests.runs.commands import Job, planfleet
from tests.runs.folders import events, summary

ENDLESS = "train", "task=Pendulum-v1", "preset=tiny", "steps=1e6", "warmup_steps=100", "run_dir=run"
ISOLATE = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
# A second interface with a default route. Its other end is in the same namespace, and stays there.
WITH_A_ROUTE = """
echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6
ip link set lo up && ip link add out type veth peer name far &&
ip addr add 192.0.2.1/24 dev out && ip link set out up && ip link set far up &&
ip route add default via 192.0.2.2 && exec "$@"
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A default run, in a folder that holds the user's own environment."""
    folder = tmp_path_factory.mktemp("my prôject")
    (folder / "robot.py").write_text(
        "from tests.envs import Target\ndef make():\n    print('connected')\n    return Target()\n"
    )
    long_temp = folder / ("t" * 100)
    long_temp.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        with Job("train", "task=robot:make", "steps=200", env={"TMPDIR": str(long_temp)}) as job:
            status, output = job.finish()
    assert status == 0, output
    [run] = folder.glob("runs/robot-make-*")
    return run, output


def test_train_prints_plain_lines_and_leaves_a_whole_run_folder(trained):
    run, output = trained
    assert "\nfinished  200/200 steps | return" in output
    assert not any("\x1b" in line for line in output.splitlines() if "steps" in line)
    for name in ("config.yaml", "metrics.jsonl", "policy.safetensors", "checkpoints"):
        assert (run / name).exists()
    assert {"train/return", "eval/return", "loss/value", "replay/size"} <= events(run).keys()


def test_eval_prints_json_alone_and_takes_overrides(trained, monkeypatch):
    run, _ = trained
    monkeypatch.chdir(run.parents[1])
    result = json.loads(
        planfleet("eval", run, "eval.episodes=3", "tdmpc2.plan=false", "--json").stdout
    )
    assert len(result["returns"]) == 3
    assert result["mean_return"] == pytest.approx(sum(result["returns"]) / 3)
    assert result["interval"][0] < result["mean_return"] < result["interval"][1]
    assert 0 < result["latency"]["median_ms"] <= result["latency"]["p99_ms"]
    assert (
        "over 10 episodes"
        in planfleet("eval", run / "policy.safetensors", "task=robot:make").stdout
    )


@pytest.mark.parametrize(
    ("file", "word", "message"),
    [
        ("", "steps=5", "steps has no effect on eval"),
        ("", "task=Pendulum-v1", "(1,)}, but task=Pendulum-v1 gives {'state': (3,)}"),
        ("policy.safetensors", "seed=1", "add task=robot:make"),
    ],
)
def test_eval_refuses_what_it_cannot_honour(trained, file, word, message):
    done = planfleet("eval", trained[0] / file, word)
    assert done.returncode == 2
    assert message in done.stderr


def test_config_prints_resolved_settings_as_commented_yaml():
    text = planfleet("config", "task=cup-catch", "preset=small", "steps=100k").stdout
    config = yaml.safe_load(text)
    assert (config["steps"], config["warmup_steps"], config["env"]["action_repeat"]) == (
        100_000,
        2500,
        2,
    )
    assert "# The number of actors, each of which is a process.\n  count: 1" in text


def test_tasks_lists_what_can_be_trained():
    lines = planfleet("tasks").stdout.splitlines()
    assert {"walker-walk", "cup-catch", "Pendulum-v1", "InvertedPendulum-v5"} <= set(lines)
    assert "FrozenLake-v1" in lines
    assert "LunarLander-v3" not in lines


@pytest.mark.parametrize("word", ["task=walker-wlak", "stpes=5", "task=tests.envs:OldStep"])
def test_bad_input_exits_2_in_one_line_before_ray_is_even_imported(word):
    Path("ray.py").write_text("raise SystemExit('Ray was imported')")
    done = planfleet("train", word)
    assert done.returncode == 2
    [line] = done.stderr.splitlines()
    assert line.startswith("error: ")
    assert not Path("runs").exists()


@pytest.mark.slow
def test_an_environment_that_always_raises_exits_1_with_its_traceback_and_leaves_no_process():
    words = "task=tests.envs:Faulty", "env.kwargs={always: true}", "eval.episodes=0"
    with Job("train", *words, "preset=tiny", "run_dir=run") as job:
        status, output = job.finish()
    assert status == 1
    assert re.search(r"(?s)error: Actor 0 failed.*envs\.py.*the physics blew up", output)
    assert summary(Path("run"))["status"] == "failed"


def assert_stopped_with_everything_saved(job, number):
    status, output = job.finish()
    report = summary(Path("run"))
    assert status == 128 + number, output
    assert "Traceback" not in output
    assert report["status"] == "stopped"
    assert sum(len(episode["reward"]) for episode in read_episodes("run")) == report["steps"] > 0


@pytest.mark.slow
def test_ctrl_c_saves_and_leaves_no_process_not_even_an_environments():
    with Job(*ENDLESS, "env.subprocess=true", "actors.envs=2", "eval.episodes=1") as job:
        job.wait_for_updates(Path("run"))
        assert summary(Path("run"))["actors"] == 1
        os.killpg(job.process.pid, signal.SIGINT)
        assert_stopped_with_everything_saved(job, signal.SIGINT)


def test_a_closed_terminal_saves_too():
    with Job(*ENDLESS, "runtime=inline", "eval.episodes=0") as job:
        job.wait_for_updates(Path("run"))
        os.killpg(job.process.pid, signal.SIGHUP)
        assert_stopped_with_everything_saved(job, signal.SIGHUP)


@pytest.mark.slow
def test_a_local_run_listens_on_loopback_only_and_sends_nothing_to_any_other_host(tmp_path):
    prefix = [*ISOLATE, "sh", "-c", WITH_A_ROUTE, "sh"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], check=False).returncode:
        pytest.skip("needs a network namespace, which this machine does not allow")
    home = tmp_path / "home"
    home.mkdir()
    with Job(*ENDLESS, prefix=prefix, env={"HOME": str(home)}) as job:
        job.wait_for_updates(Path("run"))
        sockets = [s for process in job.processes() for s in own_sockets(process)]
        assert sum(socket.status == psutil.CONN_LISTEN for socket in sockets) > 4
        assert {socket.laddr.ip.removeprefix("::ffff:") for socket in sockets} == {"127.0.0.1"}
        interfaces = Path(f"/proc/{job.process.pid}/net/dev").read_text().splitlines()
        [packets_sent] = [line.split()[10] for line in interfaces if line.split()[0] == "out:"]
        assert packets_sent == "0"
        os.killpg(job.process.pid, signal.SIGTERM)
        assert_stopped_with_everything_saved(job, signal.SIGTERM)
    assert not list(home.iterdir())


def own_sockets(process):
    """psutil reads the sockets of one network namespace: that of the /proc it is pointed at."""
    with pytest.MonkeyPatch.context() as patch:
        view = Path(f"proc-{process.pid}").absolute()
        view.mkdir()
        (view / "net").symlink_to(f"/proc/{process.pid}/net")
        (view / str(process.pid)).symlink_to(f"/proc/{process.pid}")
        patch.setattr(psutil, "PROCFS_PATH", str(view))
        return process.net_connections()


@pytest.mark.slow
def test_two_seeds_of_a_job_array_share_a_node_whose_shared_memory_is_small():
    script = Path(__file__).parents[2] / "deploy/cluster/slurm-seeds.sbatch"
    small = 'mount -t tmpfs -o size=64m none /dev/shm && exec "$@"'
    prefix = ["unshare", "--mount", *ISOLATE[2:], "sh", "-c", small, "sh"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], check=False).returncode:
        pytest.skip("needs a mount namespace, which this machine does not allow")

    def job(seed):
        env = {"SLURM_JOB_NAME": "a", "SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": str(seed)}
        env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        words = "task=Pendulum-v1", "preset=tiny", f"steps={seed * 64}", "eval.episodes=0"
        return Job(*words, prefix=prefix, env=env, command=["bash", script])

    with job(1) as first, job(2) as second:
        for seed, (status, output) in enumerate([first.finish(), second.finish()], 1):
            assert status == 0, output
            report = summary(Path(f"runs/a-7/seed-{seed}"))
            assert (report["steps"], report["actor_restarts"], report["restores"]) == (
                seed * 64,
                0,
                0,
            )


@pytest.mark.slow
def test_what_an_environment_prints_from_c_stays_out_of_the_json():
    Path("loud.py").write_text(
        "import ctypes\nfrom tests.envs import Constant\nctypes.CDLL(None).puts(b'hello')"
    )
    quick = "runtime=inline", "preset=tiny", "steps=2", "eval.episodes=0", "tdmpc2.plan=false"
    planfleet("train", "task=loud:Constant", "run_dir=run", *quick)
    done = planfleet("eval", "run", "--json")
    assert json.loads(done.stdout)["mean_return"] == 5
    assert "hello" in done.stderr
