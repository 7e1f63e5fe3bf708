"""Algorithms from outside the package: subclasses of TD-MPC2, and whole new ones."""

import shutil
import sys
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
import torch
from torch import nn

import planfleet
from examples.careful_tdmpc2 import Careful
from examples.td3 import TD3, TD3Policy
from planfleet import InputError, methods
from planfleet.commands.datasets.collect import collect
from planfleet.commands.evaluate import evaluate
from planfleet.commands.results.curves import curves_of
from planfleet.commands.results.runs import find_runs
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.sources import from_command_line, from_mapping
from planfleet.deploy.store.policy_file import read_policy
from tests.research.envs import QUICK
from tests.runs.folders import logged

TASK = "tests.envs:Target"
PLAIN = {key: value for key, value in QUICK.items() if not key.startswith(("tdmpc2", "preset"))}
MODULE = """
from pathlib import Path

from planfleet.methods import TDMPC2

Path("imported").touch()


class Mine(TDMPC2):
    sizes: tuple[int, ...] = (1, 2)
    fixed_keys = (*TDMPC2.fixed_keys, "sizes")
"""


def train(algorithm, **settings):
    is_tdmpc2 = isinstance(algorithm, str) or issubclass(algorithm, methods.TDMPC2)
    usual = (QUICK if is_tdmpc2 else PLAIN) | {"task": TASK, "steps": 48, "warmup_steps": 16}
    return planfleet.train(algorithm=algorithm, **usual | settings)


def weights(run):
    return read_policy(run.dir).weights.arrays


def test_a_subclass_keeps_the_presets_and_its_own_default_wins_over_them():
    class Slow(Careful):
        lr: float = 1e-5
        presets: ClassVar = {**Careful.presets, "fast": {"tdmpc2.lr": 0.1}}

    method = resolve(from_mapping({"algorithm": Slow, "tdmpc2": {"waves": 4}})).method
    assert (method.hidden_width, method.lr, method.waves) == (96, 1e-5, 4)
    assert resolve(from_mapping({"algorithm": Slow, "preset": "fast"})).method.lr == 0.1
    assert resolve(from_mapping({"algorithm": methods.SAC})).algorithm == "sac"
    with pytest.raises(InputError, match=r"Unknown setting tdmpc2.wavs. Did you mean tdmpc2.waves"):
        resolve(from_mapping({"algorithm": Slow, "tdmpc2.wavs": 4}))
    with pytest.raises(InputError, match=r"Unknown setting tdmpc2\.waves"):
        resolve(from_mapping({"tdmpc2.waves": 4}))


def test_its_modules_are_seeded_and_trained_and_its_loss_is_logged():
    first, again, other = (train(Careful, seed=seed) for seed in (1, 1, 2))
    np.testing.assert_equal(weights(first), weights(again))
    untrained = weights(train(Careful, seed=1, warmup_steps=100))
    for name in ("encoder.own.net.0.weight", "heads.inverse.weight"):
        assert (weights(first)[name] != untrained[name]).any()
    name = "encoder.own.frequencies"
    assert (weights(first)[name] != weights(other)[name]).all()
    assert logged(first.dir, "loss/inverse")[-1][1] > 0


def test_a_class_from_memory_is_used_by_every_role_and_must_be_given_again(runtime):
    class Low(methods.TDMPC2):
        def planner_cost(self, model, latents, actions):
            return 1000 * actions.sum(-1)

        def extra_losses(self, model, batch, latents):
            return {"three": 0 * latents.sum() + 3}

    run = train(Low, runtime=runtime, steps=96, **{"tdmpc2.policy_share": 0})
    assert logged(run.dir, "loss/three")[-1][1] == 3
    actions = np.concatenate([own["action"][4:] for own in planfleet.read_episodes(run.dir)])
    assert np.median(actions) < 1
    for call in (planfleet.load, planfleet.resume):
        with pytest.raises(InputError, match="Give algorithm= again"):
            call(run.dir)
    with pytest.raises(InputError, match="trained with algorithm=<Low>, not tdmpc2"):
        planfleet.resume(run.dir, algorithm="tdmpc2")
    assert planfleet.resume(run.dir, algorithm=Low, steps=128).summary["steps"] == 128
    assert planfleet.load(run.dir, algorithm=Low).act([0.0])[0] < 2


def test_a_plain_policy_can_plan_with_a_subclasss_cost():
    class High(methods.TDMPC2):
        def planner_cost(self, model, latents, actions):
            assert latents.shape[:-1] == (len(actions) + 1, *actions.shape[1:-1])
            return -1000 * actions.sum(-1)

    run = train("tdmpc2")
    assert planfleet.load(run.dir, algorithm=High).act([0.0])[0] > 8
    with pytest.raises(InputError, match="is a policy of tdmpc2, not of"):
        planfleet.load(run.dir, algorithm=TD3)


def test_an_encoder_may_take_images_and_hold_frozen_layers_dropout_and_statistics():
    class Encoder(nn.Module):
        def __init__(self, width):
            super().__init__()
            frozen = nn.Conv2d(1, 2, 8, 8).requires_grad_(False)
            layers = nn.BatchNorm2d(2), nn.Flatten(), nn.Dropout(0.1), nn.Linear(32, width)
            self.net = nn.Sequential(frozen, *layers)

        def forward(self, obs):
            return self.net(obs["state"] / 255)

    class Pixels(methods.TDMPC2):
        def make_encoder(self, spec):
            return Encoder(self.latent_width)

    first, again = (train(Pixels, task="examples.brake:Brake") for _ in range(2))
    np.testing.assert_equal(weights(first), weights(again))
    assert weights(first)["encoder.own.net.1.running_mean"].any()


def test_a_subclass_trains_on_several_tasks():
    run = train(Careful, task=[TASK, "tests.multitask.tasks:Opposite"], **{"eval.episodes": 0})
    assert planfleet.load(run.dir, task=TASK).act([0.0]).shape == (1,)


def test_a_file_alone_never_imports_its_algorithm_and_a_plot_needs_none(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("mine.py").write_text(MODULE)
    run = train("mine:Mine")
    train("mine:Mine", **{"tdmpc2.sizes": [3]})
    assert planfleet.resume(run.dir, steps=64).summary["steps"] == 64
    with pytest.raises(InputError, match=r"tdmpc2\.sizes cannot change"):
        planfleet.resume(run.dir, steps=96, tdmpc2={"sizes": [5]})
    file = Path(shutil.copy(run.dir / "policy.safetensors", "."))
    Path("imported").unlink()
    del sys.modules["mine"]
    for call in (
        planfleet.load,
        lambda path: evaluate(path, []),
        lambda p: planfleet.train(init_from=p),
    ):
        with pytest.raises(InputError, match=r"a file alone may not run.* add algorithm=mine:Mine"):
            call(file)
    labels = {curve.label for curve in curves_of(find_runs([Path("runs")]), "steps", "eval/return")}
    assert labels == {"mine:Mine, tdmpc2.sizes=[1, 2]", "mine:Mine, tdmpc2.sizes=[3]"}
    assert not Path("imported").exists()
    assert train("mine:Mine", init_from=file).summary["status"] == "finished"
    assert planfleet.load(file, algorithm="mine:Mine").act([0.0]).shape == (1,)
    del sys.modules["mine"]


def test_a_new_algorithm_has_its_own_settings_and_works_in_every_command(runtime, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))
    Path("own.yaml").write_text("algorithm: examples.td3:TD3\ntd3:\n  width: 8\nsac: {lr: 0.1}")
    run = planfleet.train("own.yaml", task=TASK, steps=64, **PLAIN | {"runtime": runtime})
    assert weights(run)["0.weight"].shape == (8, 1)
    planfleet.resume(run.dir, steps=1100, td3={"lr": 3e-4})
    assert logged(run.dir, "loss/actor")
    assert len(evaluate(run.dir, from_command_line(["eval.episodes=3"])).evaluation.returns) == 3
    assert len(collect(run.dir, "own-v0", ["episodes=2", f"runtime={runtime}"])[1]) == 2
    [curve] = curves_of(find_runs([run.dir]), "steps", "eval/return")
    assert curve.label == "examples.td3:TD3"
    with pytest.raises(InputError, match="no world model"):
        planfleet.load(run.dir).imagine([0.0], [[1.0]])


@pytest.mark.parametrize("base", [methods.PlaNet, methods.SAC, methods.PPO])
def test_each_built_in_method_can_be_subclassed(base):
    own = type("Own", (base,), {"__module__": __name__})
    run = planfleet.train(algorithm=own, task=TASK, preset="tiny", steps=32, **PLAIN)
    assert run.summary["updates"]


class Bare(methods.Algorithm):
    def data_needs(self, spec):
        return methods.DataNeeds(1, 4)


class Mute(TD3):
    def make_updater(self, spec, compute, seed):
        return type("Half", (methods.Updater,), {"update": lambda self, batch: {}})()


class Wide(TD3):
    def make_policy(self, spec, compute):
        policy = TD3Policy(self, spec, compute)
        policy.act = lambda *_: methods.Decision(torch.zeros(3), {}, {})
        return policy


class Drawing(nn.Linear):
    def __init__(self, width):
        super().__init__(1, width)
        self.shift = torch.randn(width)

    def forward(self, obs):
        return super().forward(obs["state"][:, 0]) + self.shift


def subclass(base=methods.TDMPC2, name="Own", **members):
    return type(name, (base,), {"__module__": __name__, **members})


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        ("nowhere:Mine", "algorithm=nowhere:Mine: cannot import nowhere"),
        ("examples.td3:TD4", "has no 'TD4'. Did you mean TD3"),
        ("examples.td3:TD3Policy", "must be a subclass of planfleet.methods.Algorithm"),
        (TD3(), "takes the class TD3"),
        (subclass(extra_loss=lambda *_: {}), "The method to override is extra_losses"),
        (subclass(methods.SAC, extra_losses=lambda *_: {}), "only TDMPC2 has"),
        (subclass(planner_cost=lambda *_: None), "planner_cost has no return"),
        (Bare, "it lacks make_policy, make_updater"),
        (Mute, "its Half lacks weights, load_weights, state, load_state"),
        (Wide, r"its action has shape \(3,\)"),
        (subclass(__annotations__={"gain": float}), "needs a default, which gain lacks"),
        (subclass(__annotations__={"kind": type}, kind=int), "must be numbers, text"),
        (
            subclass(Bare, "Replay", make_policy=TD3.make_policy, make_updater=TD3.make_updater),
            "`replay`, which is taken",
        ),
        (subclass(fixed_keys=("wdth",)), "'wdth' is none"),
        (subclass(TD3, __annotations__={"presets": ClassVar}, presets={}), "not among its presets"),
        (subclass(make_encoder=lambda *_: Drawing(5)), r"encoder gave shape \(\d+, 5\)"),
        (subclass(make_encoder=lambda *_: Drawing(32)), "Make it a parameter or a buffer"),
        (subclass(extra_losses=lambda self, m, b, z: {"own": z}), "own is none"),
        (subclass(extra_losses=lambda self, m, b, z: {"reward": z.sum()}), "own losses has"),
        (
            subclass(extra_losses=lambda s, m, b, z: m.heads["x"]),
            r"KeyError.*test_plug_ins.py, line",
        ),
        (subclass(planner_cost=lambda self, m, z, a: a.sum((0, -1))), "planner_cost gave shape"),
    ],
)
def test_a_wrong_plug_in_is_named_before_ray_starts(algorithm, message, monkeypatch):
    monkeypatch.setattr("ray.init", lambda **_: pytest.fail("Ray was started"))
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    is_tdmpc2 = isinstance(algorithm, type) and issubclass(algorithm, methods.TDMPC2)
    with pytest.raises(InputError, match=message):
        planfleet.train(task=TASK, algorithm=algorithm, **{"preset": "tiny"} if is_tdmpc2 else {})
    assert not list(Path().iterdir())
