"""What only a real Ray can show: where roles are placed, and what the object store holds."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import ray
import torch
from ray._private.internal_api import get_memory_info_reply, get_state_from_address

import planfleet
from planfleet import InputError
from planfleet.common.packets import pack
from planfleet.deploy.placement.hardware import Hardware
from planfleet.deploy.runtimes.on_ray.session import local_ray
from planfleet.deploy.store.recovery import latest_checkpoint
from planfleet.replay.remote import RemoteReplay
from tests.fakes import make_chunk, make_spec
from tests.replay.servers import make_server
from tests.runs.hosts import path_with_logical_gpus

pytestmark = pytest.mark.slow


@pytest.mark.usefixtures("fake_algorithm")
@pytest.mark.parametrize("gpus", [1, 2])
def test_roles_share_one_logical_gpu_and_of_two_the_learner_has_its_own(gpus, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PYTHONPATH", path_with_logical_gpus())
    log = Path("placed").absolute()
    with local_ray(Hardware(cpus=2, gpus=gpus, resources={"simulator": 3})):
        run = planfleet.train(
            algorithm="fake",
            task="tests.envs:placed",
            env={"kwargs": {"log": log}},
            actors={"count": 2, "envs": 1, "resources": {"simulator": 1}},
            eval={"episodes": 1},
        )
    assert "preset: gpu" in (run.dir / "config.yaml").read_text()
    indices, processes, devices = zip(
        *sorted(map(str.split, log.read_text().splitlines())), strict=True
    )
    assert indices == ("0", "1", "2", "3")
    assert processes[0] == str(os.getpid())
    assert len(set(processes)) == 4
    [acting] = set(devices[1:])
    learning = str(latest_checkpoint(run.dir).learner_state()["gpu"])
    assert {acting, learning} == {str(gpu) for gpu in range(gpus)}


@pytest.mark.usefixtures("fake_algorithm")
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that cannot use a GPU")
def test_a_gpu_that_ray_has_and_torch_cannot_use_is_refused_and_leaves_no_run(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with local_ray(Hardware(cpus=2, gpus=1)), pytest.raises(InputError, match="driver 580"):
        planfleet.train(algorithm="fake", task="tests.envs:Counting", learner={"device": "cuda"})
    assert not Path("runs").exists()


def test_three_times_the_object_store_passes_through_replay_with_flat_memory(monkeypatch):
    store_bytes, spec = 100 * 2**20, make_spec((2**13,))
    monkeypatch.setattr(
        "ray._private.ray_constants.DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES", store_bytes
    )
    with local_ray(Hardware(cpus=2, gpus=0)):
        assert ray.cluster_resources()["object_store_memory"] == store_bytes
        replay = ray.remote(RemoteReplay).remote()
        ray.get(replay.start.remote(lambda: make_server(200, batch_size=1, spec=spec), 0))
        process = psutil.Process(ray.get(replay.__ray_call__.remote(lambda _: os.getpid())))
        private = []
        for sequence in range(3 * store_bytes // 2**20):
            chunk = make_chunk(0, 31 * sequence, 31, sequence)
            chunk.obs["state"] = np.ones((32, 2**13), np.float32)  # 1 MiB
            ray.get(replay.exchange.remote(0, 0, pack([chunk])))
            ray.get(replay.sample.remote())
            memory = process.memory_info()
            private.append(memory.rss - getattr(memory, "shared", 0))
        state = get_state_from_address(ray.get_runtime_context().gcs_address)
        stats = get_memory_info_reply(state).store_stats
    assert stats.spilled_bytes_total == 0
    assert stats.cumulative_created_bytes > 3 * store_bytes
    assert private[-1] - private[50] < 20 * 2**20


@pytest.mark.usefixtures("fake_algorithm")
def test_training_goes_on_after_an_evaluation_that_only_looked_set_to_end_the_run():
    """Its episodes pay t at step t, and end at 300 of the 400 steps that the forecast counts on."""
    evaluation = {"episodes": 1, "every": 400, "max_steps": 400}
    with local_ray(Hardware(cpus=2, gpus=0)):
        run = planfleet.train(
            algorithm="fake",
            task="tests.envs:Counting",
            steps=3000,
            warmup_steps=100,
            updates_per_step=0.1,
            env={"kwargs": {"delay": 0.004}},
            eval=evaluation | {"kwargs": {"lengths": [300], "delay": 0.01}},
            stop_at_return=300 * 301 / 2 + 1,
        )
    assert (run.summary["reason"], run.summary["updates"]) == ("steps", 300)


def test_only_the_roles_that_run_networks_load_torch():
    """The driver and replay never do, and an actor not for its random steps."""
    code = """
import sys
from planfleet.common import gpus
from planfleet.deploy import launch
from planfleet.deploy.supervisor.loop import Supervisor
from planfleet.deploy.settings.sources import from_command_line

def run(self):
    for worker in self._roles.fleet._workers():
        print("torch:", worker.role, worker.get("__ray_call__", lambda _: "torch" in sys.modules))
    return plain(self)

plain, Supervisor.run = Supervisor.run, run
words = "task=tests.envs:Counting env.kwargs.delay=0.05 steps=40 warmup_steps=40 eval.episodes=0"
words += " learner.device=cpu preset=tiny compile=false"
launch.launch(from_command_line(words.split()))
print("torch: driver", "torch" in sys.modules and not gpus.has_nvidia_driver())
"""
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    found = [line[7:] for line in output.splitlines() if line.startswith("torch: ")]
    assert found == ["learner True", "replay server False", "actor 0 False", "driver False"]
