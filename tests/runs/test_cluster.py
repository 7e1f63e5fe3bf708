"""A head and two workers with no shared files. Only the first worker has a (logical) GPU."""

import sys

import pytest

from tests.runs.commands import COMMAND
from tests.runs.folders import assert_sound, logged, role, summary, wait_until
from tests.runs.hosts import RAY, Cluster, eventually

pytestmark = pytest.mark.slow
ROBOT = """
from pathlib import Path

from tests.envs import Counting


def make(index):
    return Counting(index, delay=float(Path("delay.txt").read_text()))
"""
SHAPING = """
import gymnasium as gym

from planfleet.methods import TDMPC2


class Bonus(gym.Wrapper):
    def step(self, action):
        return *self.env.step(action)[:4], {"log": {"bonus": 7}}


class Own(TDMPC2):
    def extra_losses(self, model, batch, latents):
        return {"own": 0 * latents.sum() + 3}
"""
SCRIPT = """
import sys

import planfleet
import robot

planfleet.train(
    task=lambda index: robot.make(index),
    algorithm="shaping:Own",
    env={"wrappers": "shaping:Bonus"},
    preset="tiny",
    steps=64,
    actors={"gpus": 0},
    learner={"device": "cpu"},
    eval={"episodes": 0},
    ray={"address": sys.argv[1]},
    run_dir=sys.argv[2],
)
"""
TRAIN = "train", "task=robot:make", "preset=tiny", "tdmpc2.plan=false", "tdmpc2.batch_size=8"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(private=tmp_path_factory.mktemp("head"))
    try:
        cluster.code = cluster.private / "code"
        cluster.code.mkdir()
        (cluster.code / "robot.py").write_text(ROBOT)
        (cluster.code / "delay.txt").write_text("0.005")
        cluster.start_head()
        cluster.add_worker("--num-cpus=2", "--num-gpus=1")
        cluster.add_worker("--num-cpus=2")
        yield cluster
    finally:
        cluster.close()


def on_head(cluster, *words, **options):
    return cluster.head.run(
        *COMMAND, *words, f"ray.address={cluster.address}", cwd=cluster.code, **options
    )


def submit(cluster, *words):
    return cluster.head.spawn(
        *(RAY, "job", "submit", f"--address=http://127.0.0.1:{cluster.dashboard_port}"),
        *("--working-dir", cluster.code, "--", *COMMAND, *words),
    )


def test_more_gpus_than_the_cluster_has_are_refused_with_the_numbers(cluster):
    status, output = on_head(cluster, *TRAIN, "actors.count=8", "actors.gpus=1")
    assert status == 2, output
    assert "actors.gpus=1 × 8 needs 8 GPUs; the cluster has 1" in output
    assert not (cluster.code / "runs").exists()


def test_a_wrong_token_is_refused_with_the_fix(cluster):
    status, output = on_head(cluster, *TRAIN, env={"RAY_AUTH_TOKEN": "wrong"})
    assert status == 2, output
    assert "RAY_AUTH_TOKEN_PATH" in output.splitlines()[-1]


def test_a_job_whose_run_would_vanish_with_it_is_refused(cluster):
    output = submit(cluster, *TRAIN).communicate(timeout=300)[0]
    assert "which Ray deletes after the job" in output, output


def test_doctor_lists_the_nodes(cluster):
    code = "from planfleet.commands.doctor import cluster; print(*cluster(%r), sep='\\n')"
    _, output = cluster.head.run(sys.executable, "-c", code % cluster.address)
    found = [line.split()[2:4] for line in output.splitlines() if line.startswith("ok ")]
    assert found[:3] == [
        [f"{host.address}:", cpus] for host, cpus in zip(cluster.hosts, "022", strict=False)
    ]


def test_a_scripts_own_task_its_wrapper_and_a_plug_in_reach_nodes_without_their_files(cluster):
    (cluster.code / "shaping.py").write_text(SHAPING)
    (cluster.code / "script.py").write_text(SCRIPT)
    run = cluster.private / "own"
    words = sys.executable, "script.py", cluster.address, run
    status, output = cluster.head.run(*words, cwd=cluster.code)
    assert status == 0, output
    assert {value for _, value in logged(run, "env/bonus")} == {7}
    assert {value for _, value in logged(run, "loss/own")} == {3}


def test_a_sweep_survives_the_death_of_its_driver_and_the_loss_of_a_node(cluster):
    out, doomed = cluster.private / "sweep", cluster.add_worker("--num-cpus=2")
    words = *COMMAND, "sweep", *TRAIN[1:], "steps=320", "warmup_steps=40", "updates_per_step=0.1"
    words += "learner.device=cpu", "eval.episodes=1", "eval.every=160", "compile=false"
    words += "checkpoint.every_seconds=1", f"ray.address={cluster.address}", "--out", out
    words += "--vary", "tdmpc2.lr=3e-4,1e-3", "--vary", "seed=1,2,3"

    def at_work(node=None):
        found = (summary(path.parent) for path in out.glob("*/summary.json"))
        running = [own for own in found if own["status"] == "running" and own["roles"]]
        return [own for own in running if node in (None, role(own, "learner")["node"])]

    (cluster.code / "delay.txt").write_text("0.05")
    try:
        killed = cluster.head.spawn(*words, cwd=cluster.code)
        eventually(lambda: any(own["checkpoint_steps"] for own in at_work(doomed.address)))
    finally:
        (cluster.code / "delay.txt").write_text("0.005")
    killed.kill()
    old = {role(own, "learner")["pid"] for own in at_work()}
    process = cluster.head.spawn(*words, cwd=cluster.code)
    eventually(lambda: {role(own, "learner")["pid"] for own in at_work(doomed.address)} - old)
    doomed.pull_the_plug()
    output = process.communicate(timeout=600)[0]
    assert process.returncode == 0, output
    runs = [path.parent for path in out.glob("*/summary.json")]
    assert [(summary(run)["status"], summary(run)["steps"]) for run in runs] == [
        ("finished", 320)
    ] * 6
    assert sum(summary(run)["restores"] + summary(run)["actor_restarts"] for run in runs), output
    assert all(map(assert_sound, runs))
    assert [line.split()[3] for line in output.splitlines() if line.startswith("robot:")] == [
        "3"
    ] * 2
    assert (out / "curves.png").exists()


def test_two_learners_on_two_nodes_train_one_model(cluster):
    run = cluster.private / "two"
    process = cluster.head.spawn(
        *(*COMMAND, *TRAIN, f"run_dir={run}", f"ray.address={cluster.address}", "steps=400"),
        *("learner.count=2", "learner.device=cpu", "updates_per_step=0.1", "eval.episodes=0"),
        cwd=cluster.code,
    )
    found = wait_until(run, lambda _: True)
    assert role(found, "learner")["node"] != role(found, "learner 1")["node"]
    output = process.communicate(timeout=300)[0]
    assert (process.returncode, summary(run)["updates"]) == (0, 40), output


def test_a_submitted_job_loses_the_learners_node_and_finishes(cluster):
    run, (_, doomed, survivor) = cluster.private / "run", cluster.hosts[:3]
    job = submit(
        cluster,
        *(*TRAIN, f"run_dir={run}", "steps=2400", "warmup_steps=100", "updates_per_step=0.1"),
        *("actors.count=2", "actors.envs=2", "actors.gpus=0", "eval.episodes=0"),
        "checkpoint.every_seconds=1",
    )

    def is_running():
        assert job.poll() is None, job.stdout.read()

    found = wait_until(run, lambda s: s["checkpoint_steps"] and s["updates"], is_running)
    doomed.pull_the_plug()
    assert role(found, "learner")["node"] == role(found, "replay server")["node"] == doomed.address
    assert {role(found, f"actor {n}")["node"] for n in (0, 1)} == {doomed.address, survivor.address}

    found = wait_until(run, lambda s: s["restores"] and s["phase"] == "training", is_running)
    assert {post["node"] for post in found["roles"]} == {survivor.address}
    output = job.communicate(timeout=300)[0]
    assert job.returncode == 0, output
    assert (summary(run)["status"], summary(run)["updates"]) == ("finished", 240)
    assert_sound(run)
    assert not cluster.isolated or survivor.run("ls", run)[0] != 0


def test_a_run_says_what_node_it_waits_for_and_sends_its_code_there(cluster):
    run = cluster.private / "joined"
    process = cluster.head.spawn(
        *(*COMMAND, *TRAIN, f"run_dir={run}", f"ray.address={cluster.address}", "steps=64"),
        *("actors.resources.licence=1", "actors.gpus=0", "eval.episodes=0", "ray.wait_seconds=200"),
        cwd=cluster.code,
    )
    assert any(
        "Waiting up to 200 s for nodes. actors.resources.licence" in line for line in process.stdout
    )
    cluster.add_worker("--num-cpus=1", '--resources={"licence": 1}')
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0, output
    assert assert_sound(run)
