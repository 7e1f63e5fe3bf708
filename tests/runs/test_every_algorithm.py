"""What the runtime promises, with each real algorithm, on a task with most kinds of space."""

import io
import signal
import threading

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import planfleet
from examples.beacon import Beacon
from planfleet.algorithms.registry import ALGORITHMS
from planfleet.commands.datasets.export import export_replay
from planfleet.deploy.store.policy_file import read_policy
from planfleet.deploy.store.requests import ask_to_scale
from tests.commands.test_export import exported, with_the_files_noise
from tests.multitask.tasks import NAMES
from tests.runs.folders import wait_until

SINGLE = [name for name in ALGORITHMS if name != "poca"]
_PLANS = {"horizon": 2, "iterations": 1}
SHORT = {"tdmpc2": _PLANS, "planet": _PLANS, "ppo": {"rollout_steps": 8, "epochs": 1}}


@pytest.fixture(params=SINGLE)
def algorithm(request):
    return request.param


@pytest.fixture
def train(algorithm):
    usual = {"algorithm": algorithm, "preset": "tiny", "task": "examples.beacon:Beacon"}
    usual |= {algorithm: {"batch_size": 4, **SHORT.get(algorithm, {})}, "actors": {"envs": 4}}
    usual |= {"runtime": "inline", "steps": 48, "eval": {"episodes": 0}}
    return lambda **settings: planfleet.train(**usual | settings)


def weights(run):
    return read_policy(run.dir).weights.arrays


def test_a_seed_repeats_and_a_run_goes_on_from_its_checkpoint(train):
    one, other = (train(replay={"augment": "shift,cutout"}) for _ in range(2))
    np.testing.assert_equal(before := weights(one), weights(other))
    resumed = planfleet.resume(one.dir, steps=56)
    assert resumed.summary["steps"] == 56
    assert resumed.summary["updates"] * 48 == one.summary["updates"] * 56
    moved = max(
        np.abs(weights(resumed)[key] - own).max() for key, own in before.items() if own.ndim == 2
    )
    assert 0 < moved < 0.04


def test_a_live_run_takes_another_actor(algorithm, train, runtime, tmp_path):
    def scale():
        wait_until(tmp_path / "run", lambda summary: summary["updates"])
        ask_to_scale(tmp_path / "run", 2)
        wait_until(tmp_path / "run", lambda summary: summary["actors"] == 2)
        wait_until(
            tmp_path / "run",
            lambda s: all(
                r["lag"] is not None for r in s["roles"] if r["role"].startswith("actor")
            ),
        )
        signal.raise_signal(signal.SIGINT)

    warmup = {} if algorithm == "ppo" else {"warmup_steps": 8}
    (thread := threading.Thread(target=scale, daemon=True)).start()
    with pytest.raises(KeyboardInterrupt):
        train(runtime=runtime, steps=10**6, run_dir="run", max_seconds=120, **warmup)
    thread.join()
    assert "count: 2" in (tmp_path / "run/config.yaml").read_text()


def test_it_trains_offline_on_its_own_replay(train, monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    first = train(task="examples.courier:Courier")
    export_replay(first.dir, "own-v0")
    data = {"path": "own-v0", "offline": True}
    run = planfleet.train(
        init_from=first.dir, data=data, updates=5, runtime="inline", eval={"episodes": 1}
    )
    assert [run.summary[key] for key in ("steps", "updates", "skipped_updates")] == [0, 5, 0]
    assert np.isfinite(run.summary["eval_return"])


def test_it_takes_several_tasks(train):
    assert train(task=NAMES, eval={"episodes": 1}).summary["dropped_steps"] == 0


@pytest.mark.parametrize("algorithm", [name for name in SINGLE if name != "ppo"])
def test_off_policy_it_takes_a_symmetry(train):
    plain, mirrored = (train(task="CartPole-v1", replay={"symmetry": on}) for on in (False, True))
    assert any((own != weights(mirrored)[key]).any() for key, own in weights(plain).items())


def test_a_loaded_agent_and_its_exported_file_act_alike_over_two_episodes(train):
    run, env = train(), Beacon()
    file, agent = exported(run.dir), with_the_files_noise(planfleet.load(run.dir))
    for seed in range(2):
        obs, _ = env.reset(seed=seed)
        agent.reset(), file.reset()
        for _ in range(4):
            np.testing.assert_allclose(file.act(obs), action := agent.act(obs), atol=5e-3)
            obs, *_ = env.step(action)


def test_planet_alone_shows_truth_reconstruction_and_prediction_side_by_side(algorithm, train):
    run = train(eval={"episodes": 1})
    events = EventAccumulator(str(run.dir)).Reload()
    imagines = algorithm == "planet"
    assert ("eval/prediction" in events.Tags()["images"]) == imagines
    if imagines:
        video, three = (
            Image.open(io.BytesIO(events.Images(f"eval/{tag}")[0].encoded_image_string))
            for tag in ("video", "prediction")
        )
        assert three.size == (3 * video.width, video.height)
        assert three.n_frames > 5
