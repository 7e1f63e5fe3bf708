"""What released versions stored still opens. tests/data/README.md says what each folder is."""

import shutil
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest

import planfleet
from planfleet.commands.status import describe
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.store.policy_file import BEST, read_policy
from planfleet.deploy.store.recovery import latest_checkpoint
from planfleet.deploy.store.run_folder import read_settings
from tests.runs.folders import logged

DATA, RUN = Path(__file__).parents[1] / "data", Path("run")


@pytest.mark.captures
def test_a_run_folder_of_format_version_1_is_read_and_resumed():
    shutil.copytree(DATA / "run-v1", RUN)
    assert sum(len(episode["reward"]) for episode in planfleet.read_episodes(RUN)) == 200
    assert planfleet.load(RUN).act([1, 0, 0]).shape == (1,)
    assert planfleet.load(RUN / BEST).act([1, 0, 0]).shape == (1,)
    assert "200 steps, 100 updates" in describe(RUN)
    before, episodes = logged(RUN, "loss/model"), list(planfleet.read_episodes(RUN))
    run = planfleet.resume(RUN, steps=300)
    assert (run.summary["steps"], run.summary["updates"]) == (300, 150)
    assert logged(RUN, "loss/model")[: len(before)] == before
    for old, new in zip(episodes, planfleet.read_episodes(RUN), strict=False):
        np.testing.assert_array_equal(old["obs"], new["obs"])
    state = latest_checkpoint(RUN).learner_state()
    assert {float(value) for key, value in state.items() if key.endswith("/step")} == {150}


@pytest.mark.parametrize(
    ("name", "steps"), [("planet", 12), ("sac", 32), ("ppo", 32), ("tasks", 32)]
)
def test_each_kind_of_model_is_loaded_and_goes_on_with_all_its_state(name, steps):
    shutil.copytree(DATA / f"run-v1-{name}", RUN)
    episodes, before = list(planfleet.read_episodes(RUN)), latest_checkpoint(RUN).learner_state()
    assert sum(len(episode["reward"]) for episode in episodes) == steps
    for path in (RUN, RUN / BEST):
        planfleet.load(path, **({"task": "reacher-easy"} if name == "tasks" else {}))
    run = planfleet.resume(RUN, steps=steps + 16)
    assert (run.summary["steps"], run.summary["skipped_updates"]) == (steps + 16, 0)
    assert np.isfinite(run.summary["eval_return"])
    after = latest_checkpoint(RUN).learner_state()
    counts = [key for key in before if key.endswith("/step")]
    assert counts
    assert all(after[key] > before[key] for key in counts)


@pytest.mark.captures
def test_stored_policies_with_memories_act_as_they_did():
    sac, ppo = (planfleet.load(DATA / f"run-v1-{name}") for name in ("sac", "ppo"))
    torques = [sac.act([1, 0, speed])[0] for speed in (0, 2, -2)]
    np.testing.assert_allclose(torques, [0.071063, 0.069887, 0.079325], atol=1e-5)
    assert [ppo.act([0, v, -v, v * v]) for v in (1, -1, 0.2, -0.2, 2, -2)] == [0, 0, 1, 0, 1, 0]


@pytest.mark.parametrize("name", ["run-v1", "run-v1-tasks", "run-v1-sac"])
def test_a_key_that_a_stored_run_lacks_keeps_its_old_meaning_whatever_the_preset_says(name):
    old = {"tdmpc2.return_steps": 1, "tdmpc2.target_entropy": None, "tdmpc2.average_rate": 1}
    old |= {"tdmpc2.follow_policy": False, "tdmpc2.unit_weights": False}
    old |= {"sac.layer_norm": False, "sac.bins": None, "sac.average_rate": 1}
    for settings in (read_settings(DATA / name), read_policy(DATA / name).settings):
        config = resolve(settings)
        own = {key: value for key, value in old.items() if key.startswith(config.algorithm)}
        assert config.env.normalize == (name == "run-v1-sac")
        assert config.preset in ("tiny", "small")
        assert {key: attrgetter(key)(config) for key in own} == own


@pytest.mark.parametrize("name", ["run-v1", "run-v1-sac"])
def test_a_stored_runs_file_starts_a_run_of_the_same_method(name):
    run = planfleet.train(DATA / name / "config.yaml", steps=8, warmup_steps=4, compile=False)
    assert resolve(read_settings(run.dir)).method == resolve(read_settings(DATA / name)).method


@pytest.mark.parametrize("name", ["run-v1", "run-v1-sac"])
def test_a_stored_policy_is_fine_tuned_under_the_name_of_its_preset(name):
    before = read_policy(DATA / name)
    quick = {"runtime": "inline", "compile": False, "steps": 8, "eval": {"episodes": 0}}
    run = planfleet.train(init_from=DATA / name, preset=resolve(before.settings).preset, **quick)
    assert run.summary["updates"] == 4
    assert read_policy(run.dir).weights.arrays.keys() == before.weights.arrays.keys()


def test_a_stored_policy_network_of_tdmpc2_acts_as_it_did():
    agent = planfleet.load(DATA / "run-v1", tdmpc2={"plan": False})
    torques = [agent.act([1, 0, speed])[0] for speed in (0, 2, -2)]
    np.testing.assert_allclose(torques, [-0.08575, -0.10918, -0.07627], atol=2e-5)


def test_a_data_set_of_format_version_1_trains(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(DATA / "minari"))
    data = {"path": "pendulum-v0", "first_updates": 2}
    settings = {"runtime": "inline", "preset": "tiny", "eval": {"episodes": 0}}
    run = planfleet.train(algorithm="sac", task="Pendulum-v1", data=data, steps=4, **settings)
    stored, read = (list(planfleet.read_episodes(p)) for p in (DATA / "run-v1-sac", run.dir))
    assert len(stored) == 4
    for one, other in zip(stored, read[:4], strict=True):
        np.testing.assert_array_equal(one["obs"], other["obs"])
