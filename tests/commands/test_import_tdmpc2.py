"""The authors' checkpoints, and `init_from`. tests/data/README.md says where the files are from."""

import os
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch.nn import functional

import planfleet
from planfleet import InputError
from planfleet.algorithms.networks.activations import simnorm
from planfleet.commands.import_tdmpc2 import import_tdmpc2
from planfleet.common.protocols import Compute
from planfleet.common.tensors import to_tensors
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.sources import from_mapping
from planfleet.deploy.store.policy_file import read_policy
from tests.algorithms.tdmpc2.check_values import assert_outputs, batch_of, load_vectors, outputs
from tests.conftest import ROOT
from tests.runs.commands import planfleet as command

CURRENT, RELEASED = (ROOT / f"tests/data/official_{name}.pt" for name in ("current", "released"))
OUT, TASK = Path("imported.safetensors"), f"{__name__}:Sized"


class Sized(gym.Env):
    action_space = gym.spaces.Box(-1, 1, (2,))
    max_episode_steps, render_mode = 5, "rgb_array"

    def __init__(self, size=5):
        self.observation_space = gym.spaces.Box(-1, 1, (size,))

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.observation_space.high, {}

    def step(self, action):
        self.steps += 1
        return self.observation_space.high, 1.0, False, self.steps == 5, {}

    def render(self):
        return np.zeros((64, 64, 3), np.uint8)


def imported(file=CURRENT, **settings):
    import_tdmpc2(Path(file), OUT, from_mapping({"task": TASK} | settings))
    return read_policy(OUT)


def changed(drop=(), **tensors):
    state = torch.load(RELEASED, weights_only=True)["model"]
    kept = {name: tensor for name, tensor in state.items() if not name.startswith(drop)}
    torch.save({"model": kept | tensors}, "changed.pt")
    return "changed.pt"


@pytest.mark.parametrize("file", [CURRENT, RELEASED])
def test_both_layouts_reproduce_the_check_values(file):
    stored, data = imported(file, tdmpc2={"discount": 0.99}), load_vectors("cpu")
    updater = resolve(stored.settings).method.make_updater(stored.spec, Compute(), seed=0)
    updater.load_weights(to_tensors(stored.weights.arrays, "cpu"))
    with torch.no_grad():
        for model in (updater.model, planfleet.load(OUT)._controller.policy.model):
            assert model.task_terminates
            assert_outputs(outputs(model, updater.target_q, batch_of(data), data), data)


def test_a_model_without_a_termination_head_plans_without_one():
    assert not imported(changed(drop="_termination")).weights.arrays["task_terminates"]
    assert Sized.action_space.contains(planfleet.load(OUT).act(np.zeros(5)))


def test_a_model_of_pixels_encodes_as_the_authors_convolutions_do():
    torch.manual_seed(0)
    tensors, state = {}, torch.load(RELEASED, weights_only=True)["model"]
    for name, tensor in state.items():  # To the latent of 512 that their convolutions give.
        tensors[name] = torch.randn([{16: 512, 18: 514}.get(size, size) for size in tensor.shape])
    tensors = {name: t for name, t in tensors.items() if not name.startswith("_encoder")}
    frames = torch.randint(256, (1, 3, 64, 64, 3), dtype=torch.uint8)
    x = frames.movedim(-1, 2).flatten(1, 2) / 255 - 0.5
    for layer, kernel, stride in [(2, 7, 2), (4, 5, 2), (6, 3, 2), (8, 3, 1)]:
        own = torch.nn.Conv2d(x.shape[1], 32, kernel, stride).requires_grad_(False)
        tensors |= own.state_dict(prefix=f"_encoder.rgb.{layer}.")
        x = own(x if layer == 2 else functional.relu(x))
    [name] = imported(changed(drop="_encoder", **tensors)).spec.obs
    found = planfleet.load(OUT)._controller.policy.model.encode({name: frames})
    torch.testing.assert_close(found, simnorm(x.flatten(1)))


def test_layers_that_are_numbered_one_by_one_give_the_same_weights():
    places = {"_encoder.state": ["1", "2", "4", "5"], "_reward": ["0", "1", "3", "4", "6"]}
    places |= {"_dynamics": ["0.0", "0.1", "0.3", "0.4", "0.6", "1"], "_pi": places["_reward"]}
    blocks, state = ["0", "0.ln", "1", "1.ln", "2", "2.ln"], torch.load(RELEASED)["model"]
    flat = {
        f"{part}.{place}.{leaf}": state[f"{part}.{block}.{leaf}"]
        for part in places
        for place, block in zip(places[part], blocks, strict=False)
        for leaf in ("weight", "bias")
    }
    expected = imported(RELEASED).weights.arrays
    OUT.unlink()
    np.testing.assert_equal(imported(changed(tuple(places), **flat)).weights.arrays, expected)


def of_30_tasks(**more):
    """Drawn weights in the released form. Inputs are [o, e], [z, e, a] and [z, e], with e of 8."""
    torch.manual_seed(0)
    tensors = {"_task_emb.weight": torch.randn(30, 8)}
    for name, tensor in torch.load(RELEASED)["model"].items():
        sizes = {5: 24 + 8, 18: 16 + 8 + 6, 4: 12} | ({16: 16 + 8} if name[:5] == "_pi.0" else {})
        if not name.startswith("_termination"):
            tensors[name] = torch.randn([sizes.get(size, size) for size in tensor.shape]) / 4
    return changed("_", **tensors | more), tensors


def test_a_model_of_mt30_acts_in_each_task_as_the_authors_formulas_say():
    file, theirs = of_30_tasks()
    imported(file, task="mt30")

    def network(part, x, normed, last):
        for layer in range(normed + (last is None)):
            x = functional.linear(x, *(theirs[f"{part}.{layer}.{k}"] for k in ("weight", "bias")))
            if layer < normed:
                norm = (theirs[f"{part}.{layer}.ln.{key}"] for key in ("weight", "bias"))
                x = functional.layer_norm(x, x.shape, *norm)
                x = last(x) if last and layer == normed - 1 else functional.mish(x)
        return x

    for task, row, seen, actions in [("walker-run", 2, 24, 6), ("reacher-three-hard", 27, 8, 3)]:
        obs, e = torch.randn(seen), functional.normalize(theirs["_task_emb.weight"][row], dim=0)
        z = network("_encoder.state", torch.cat([obs, torch.zeros(24 - seen), e]), 2, simnorm)
        expected = network("_pi", torch.cat([z, e]), 2, None)[:actions].tanh()
        found = planfleet.load(OUT, task=task, tdmpc2={"plan": False}).act(obs.numpy())
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_model_of_many_tasks_says_which_list_it_needs_and_notices_another_order():
    file, _ = of_30_tasks(_action_masks=torch.ones(30, 6))
    with pytest.raises(InputError, match="such as task=mt30"):
        imported(file, task="")
    with pytest.raises(InputError, match="in the place of reacher-easy has 6 actions, not 2"):
        imported(file, task="mt30")


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.write_bytes(CURRENT.read_bytes()[:-999]), "cut short"),
        (lambda path: path.write_text("not a checkpoint"), "damaged"),
        (lambda path: path.touch(), "cut short"),
        (lambda path: None, "No such file"),
        (lambda path: torch.save([1], path), "holds no model"),
        (lambda path: torch.save(torch.nn.Linear(1, 1).state_dict(), path), "not a TD-MPC2"),
        (lambda path: torch.save({"model": Trap()}, path), "mkdir"),
        (
            lambda _: changed(**{"_task_emb.weight": torch.ones(2, 96)}),
            "a model of 2 tasks, not of 1",
        ),
        (lambda _: changed(**{"_pi.2.bias": torch.ones(4) / 0}), r"_pi\.2\.bias is not finite"),
        (lambda _: changed(drop="_pi.2.bias"), r"lacks the tensor policy\.2\.bias"),
    ],
)
def test_a_file_that_cannot_be_imported_is_refused_with_the_cause(make, message):
    make(Path("changed.pt"))
    with pytest.raises(InputError, match=message):
        imported("changed.pt")
    assert {path.name for path in Path().iterdir()} <= {"changed.pt"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"env.kwargs.size": 7},
            r"_encoder\.state\.0\.weight has shape \(20, 5\), where \(20, 7\)",
        ),
        ({"task": ""}, "does not record its task"),
        ({"steps": 9}, "steps has no effect"),
    ],
)
def test_settings_that_do_not_suit_the_file_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        imported(**settings)


def test_the_command_writes_a_policy_that_evaluates_and_never_overwrites_one():
    words = "import-tdmpc2", RELEASED, OUT, f"task={TASK}"
    assert "latent_width=16, q_heads=2" in command(*words).stdout
    assert "mean return 5.00" in command("eval", OUT, f"task={TASK}", "eval.episodes=1").stdout
    with pytest.raises(InputError, match="never overwritten"):
        imported()


def test_fine_tuning_an_import_keeps_its_sizes_and_goes_on_training_its_termination_head():
    before = imported().weights.arrays
    quick = {"runtime": "inline", "steps": 10, "eval.episodes": 0, "tdmpc2.plan": False}
    run = planfleet.train(init_from=OUT, task=TASK, **quick)
    after = read_policy(run.dir).weights.arrays
    assert after["task_terminates"]
    for name in ("dynamics.0.weight", "termination.0.weight"):
        assert 0 < np.abs(after[name] - before[name]).max() < 0.01
