"""Whole runs with reward streams."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import planfleet
from examples.visits import Visits
from planfleet import InputError
from planfleet.commands.datasets.export import export_replay
from planfleet.deploy.store.policy_file import read_policy
from planfleet.deploy.store.recovery import latest_checkpoint
from planfleet.methods import RewardModel, RewardStream
from tests.commands.test_export import FILE, exported
from tests.learner.test_several import recorded  # noqa: F401

PLANS = {"batch_size": 4, "candidates": 12, "horizon": 2, "iterations": 1}
PACED = {"warmup_steps": 16, "updates_per_step": 0.25}
MEMORY = {"memory": "gru", "sequence_steps": 2, "batch_size": 8}
OWN = {
    "tdmpc2": PACED | {"tdmpc2": PLANS},
    "planet": PACED | {"planet": PLANS | {"window_steps": 3}},
    "sac": PACED | {"sac": MEMORY | {"burn_in": 1}},
    "ppo": {"ppo": MEMORY | {"rollout_steps": 16, "epochs": 1}},
}
SMALL = {"strength": 0.5, "widths": [8], "batch_size": 8}
ALL = {"curiosity": SMALL, "rnd": SMALL, "gail": SMALL | {"actions": True, "bottleneck": True}}


def train(algorithm="sac", **settings):
    usual = {"task": "Pendulum-v1", "preset": "tiny", "runtime": "inline", "compile": False}
    usual |= {"steps": 48, "eval.episodes": 0, "actors.envs": 2, "learner.device": "cpu"}
    return planfleet.train(algorithm=algorithm, **usual | OWN.get(algorithm, {}) | settings)


def tags(run):
    lines = (run.dir / "metrics.jsonl").read_text().splitlines()
    return {tag for line in lines for tag in json.loads(line)}


def state(run):
    return latest_checkpoint(run.dir).learner_state()


@pytest.fixture
def demonstrations(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))

    def record(task="Pendulum-v1"):
        export_replay(train(task=task, steps=16).dir, "shown-v0")
        return {"data.path": "shown-v0"}

    return record


@pytest.mark.parametrize("algorithm", OWN)
def test_all_streams_train_on_every_kind_of_space_and_go_on_after_a_resume(
    algorithm, demonstrations
):
    task = "tests.untidy:Everything"
    run = train(algorithm, task=task, rewards=ALL, **demonstrations(task))
    before, joined = state(run), algorithm in ("tdmpc2", "planet")
    values = ["task", "curiosity", "rnd"] if joined else ["extrinsic", *ALL]
    assert tags(run) >= {f"rewards/{name}/{kind}" for name in ALL for kind in ("reward", "loss")}
    assert tags(run) >= {"rewards/extrinsic/reward", *(f"rewards/{name}/value" for name in values)}
    assert run.summary["skipped_updates"] == 0
    assert not any("discriminator" in name for name in read_policy(run.dir).weights.arrays)

    resumed = planfleet.resume(run.dir, steps=64, rewards={"rnd": {"strength": 0.1}})
    for name in ALL:
        key = f"reward_streams/{name}/model/inputs.updates"
        assert (
            state(resumed)[key] * run.summary["updates"] == before[key] * resumed.summary["updates"]
        )
    assert read_policy(run.dir).spec.streams[2].strength == 0.1


@pytest.mark.parametrize("algorithm", OWN)
def test_a_restored_learner_makes_the_updates_of_one_that_never_stopped(
    algorithm,
    demonstrations,
    recorded,  # noqa: F811
):
    settings = {"task": "Pendulum-v1", "rewards": ALL, **demonstrations(), **OWN[algorithm]}
    make, (first, *later) = recorded(algorithm=algorithm, **settings)

    def learn(learner, bundles):
        for bundle in bundles:
            learner.receive(bundle)
            while learner.has_batch:
                learner.update()
        return learner.state()

    steady, restored = make(), make()
    saved = learn(steady, [first])
    restored.restore(steady.updates, saved)
    np.testing.assert_equal(learn(restored, later), after := learn(steady, later))
    counts = [f"reward_streams/{name}/model/inputs.updates" for name in ALL]
    assert all(after[key] > saved[key] > 0 for key in counts)


def test_returns_and_stored_rewards_stay_the_environments_own(runtime):
    rewards = {"extrinsic": {"strength": 0}, "rnd": SMALL | {"strength": 1000}}
    settings = {"eval.episodes": 1, "env.max_steps": 8, "runtime": runtime}
    run = train("tdmpc2", rewards=rewards, **settings)
    returns = [episode["reward"].sum() for episode in planfleet.read_episodes(run.dir)]
    assert -140 < min(returns) < max(*returns, run.summary["eval_return"]) < 0
    assert "eval/reward_error" not in tags(run)


def test_a_run_without_streams_stores_nothing_of_them():
    run = train()
    manifest = latest_checkpoint(run.dir).manifest.model_dump_json()
    assert "streams" not in manifest + "".join(state(run)) + "".join(tags(run))
    assert "rewards." not in manifest


def test_the_extrinsic_strength_scales_what_is_learned_but_not_what_is_imagined():
    strong = train("tdmpc2", **{"rewards.extrinsic.strength": 4})
    scaled = train("tdmpc2", **{"env.reward_scale": 4})
    one, other = (planfleet.load(run.dir).imagine(np.ones(3), [[1.0]]) for run in (strong, scaled))
    assert one.rewards.item() == pytest.approx(other.rewards.item())
    assert one.rewards.item() != 0


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["tdmpc2", "planet"])
def test_an_exported_planner_holds_the_heads_of_novelty_only_if_it_uses_them(algorithm):
    run = train(algorithm, rewards={"rnd": SMALL})

    def weights(with_novelty):
        exported(
            run.dir,
            near_ties=2,
            **{algorithm: {"evaluate_with_novelty": True}} if with_novelty else {},
        )
        count = sum(np.prod(own.dims) for own in onnx.load(FILE).graph.initializer)
        FILE.unlink()
        return count

    assert weights(False) + 1000 < weights(True)


@pytest.mark.parametrize("algorithm", OWN)
def test_fine_tuning_may_add_a_stream_or_drop_one(algorithm):
    first = train(algorithm, rewards={"rnd": SMALL})
    second = train(algorithm, init_from=first.dir, rewards={"curiosity": SMALL}, steps=16)
    names = "".join(read_policy(second.dir).weights.arrays)
    assert ("of_curiosity" in names, "of_rnd" in names) == (True, False)


def test_ppo_takes_demonstrations_for_gail_without_cloning_them(demonstrations):
    settings = demonstrations() | {"ppo.cloning_weight": 0}
    with pytest.raises(InputError, match=r"data\.path has no effect"):
        train("ppo", **settings)
    run = train("ppo", rewards={"extrinsic": {"strength": 0}, "gail": SMALL}, **settings)
    assert "loss/cloning" not in tags(run)
    assert run.summary["updates"] == 3


@pytest.mark.parametrize("stream", ["examples.visits:Visits", Visits])
def test_a_stream_of_ones_own_takes_its_settings_and_is_saved(stream, runtime):
    own = {"rewards.own.visits": stream, "rewards.own.visits.cells": 3}
    run = train(runtime=runtime, **own)
    counts = state(run)["reward_streams/visits/model/counts"]
    assert (counts.shape, counts.sum()) == ((27,), 27 + 128 * run.summary["updates"])
    assert "rewards/visits/value" in tags(run)
    with pytest.raises(InputError, match=r"(?s)must still fit.*size mismatch"):
        planfleet.resume(run.dir, steps=64, **{"rewards.own.visits.cells": 4})


class Flat(RewardModel):
    def reward(self, steps):
        return steps.action


class Misshapen(RewardStream):
    def make_model(self, spec):
        return Flat()


def test_an_algorithm_of_ones_own_learns_from_the_sum():
    own = {"preset": "auto", "warmup_steps": 40, "rewards": {"rnd": SMALL}}
    assert "rewards/rnd/loss" in tags(train("examples.td3:TD3", **own))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rewards.gail.strength": 1}, "rewards.gail needs demonstrations. Name a data set"),
        ({"rewards.extrinsic.strength": 0}, "leaves nothing to learn from"),
        ({"rewards.rnd.lr": 0.1}, "no effect with rewards.rnd.strength=0"),
        ({"rewards.rnd": SMALL | {"epochs": 2}}, "no effect with algorithm=sac"),
        ({"rewards.rnd.strength": -1}, "is not valid"),
        ({"rewards.rnd": SMALL | {"keys": "stat"}}, "rewards.rnd.keys names stat"),
        ({"rewards.own.x.strength": 1}, "rewards.own.x=module:Class"),
        ({"rewards.own.rnd": Visits}, "the name rnd is taken"),
        ({"rewards.own.x": "examples.visits:Counts"}, "must be a subclass"),
        ({"rewards.own.x": {"stream": Visits, "cell": 3}}, "Did you mean rewards.own.x.cells"),
        ({"rewards.own.x": {"stream": Visits, "cells": "a"}}, "rewards.own.x.cells is not valid"),
        ({"rewards.own.x": Misshapen}, r"rewards.own.x failed in an update: .*shape \[steps\]"),
        ({"algorithm": "tdmpc2", "tdmpc2.evaluate_with_novelty": True}, "without a reward stream"),
    ],
)
def test_streams_that_cannot_work_are_refused_before_a_folder_is_made(settings, message):
    with pytest.raises(InputError, match=message):
        train(**settings)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "MountainCarContinuous-v0"}, "shown-v0"),
        ({"data.demo_share": 0}, "demonstrations in each batch"),
    ],
)
def test_gail_refuses_demonstrations_that_it_cannot_use(settings, message, demonstrations):
    with pytest.raises(InputError, match=message):
        train(rewards={"gail": SMALL}, **demonstrations(), **settings)


@pytest.mark.parametrize(
    "change", [{"rnd.strength": 0}, {"curiosity.strength": 1}, {"rnd.widths": [4]}]
)
def test_a_run_keeps_its_streams_and_their_networks(change):
    run = train(rewards={"rnd": SMALL})
    with pytest.raises(InputError, match="cannot change in a run"):
        planfleet.resume(run.dir, steps=64, rewards=change)
