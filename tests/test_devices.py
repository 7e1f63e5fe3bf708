"""No tensor is made on the wrong device. The meta device stands in for a GPU.

It holds no values, so these also fail if a plan or an update reads one back, which on a GPU would
stall the host.
"""

from functools import partial

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import planfleet
from planfleet.actors.config import EnvConfig
from planfleet.actors.controller import Controller
from planfleet.actors.envs.inspection import inspect_task
from planfleet.actors.envs.suites.tasks import Task
from planfleet.algorithms.planet.algorithm import PlaNet
from planfleet.algorithms.poca.algorithm import POCA
from planfleet.algorithms.ppo.algorithm import PPO
from planfleet.algorithms.sac.algorithm import SAC
from planfleet.algorithms.tdmpc2.algorithm import TDMPC2
from planfleet.common.messages import Bundle
from planfleet.common.protocols import Compute, Decision, Inputs
from planfleet.deploy.startup import plug_in_trial
from planfleet.learner.agents import ByAgent
from planfleet.learner.batches import batches
from planfleet.learner.learner import Learner
from tests.algorithms.actor_critic.builders import HYBRID, MEMORIES, SMALL, drawn, played
from tests.fakes import Fake, FakePolicy, FakeUpdater, make_batch, make_spec
from tests.mixed import mixed_batch, mixed_call, mixed_spec

SPEC = make_spec(obs=(4,), actions=2)
META = Compute("meta")


class Strays(TorchDispatchMode):
    """Notes each operation that takes or makes a tensor elsewhere. Scalars may stay on the host."""

    def __init__(self):
        super().__init__()
        self.found, self.operations = [], 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        tensors = [x for x in tree_leaves((args, kwargs, result)) if isinstance(x, torch.Tensor)]
        self.found += [operation for tensor in tensors if not tensor.is_meta and tensor.dim()]
        self.operations += 1
        return result


@pytest.fixture
def meta(monkeypatch):
    torch.ones(1, device="meta").gt(0)  # This loads parts of torch that need the real class.
    generator = torch.Generator()
    monkeypatch.setattr(torch, "Generator", lambda *_: generator)  # Meta has none of its own.


@pytest.mark.usefixtures("meta")
@pytest.mark.parametrize("terminates", [False, True])
def test_an_update_stays_on_its_device(terminates):
    batch = make_batch(SPEC, terminates=terminates, device="meta")
    with Strays() as strays:
        updater = TDMPC2().make_updater(SPEC, META, seed=0)
        metrics = updater.update(batch)
    assert strays.operations > 100
    assert not strays.found
    assert all(tensor.is_meta for tensor in tree_leaves((metrics, updater.weights())))


@pytest.mark.parametrize("plan", [False, True])
def test_a_plan_stays_on_its_device(plan):
    config = TDMPC2(plan=plan, iterations=2)
    policy = config.make_policy(SPEC, META)
    weights = config.make_policy(SPEC, Compute()).model.state_dict()
    policy.load_weights(weights | {"task_terminates": torch.tensor(True)})
    with torch.device("meta"):
        inputs = Inputs({"state": torch.ones(3, 1, 4)}, torch.ones(3, dtype=bool), torch.ones(3, 2))
        noise = {name: torch.ones(shape) for name, shape in policy.noise_shapes(3, True).items()}
    with Strays() as strays:
        decision = policy.act(inputs, policy.initial_state(3), noise, explore=True)
    assert not strays.found
    assert all(tensor.is_meta for tensor in tree_leaves(decision))


@pytest.mark.usefixtures("meta")
@pytest.mark.parametrize(
    ("config", "choices"),
    [(TDMPC2(iterations=1), 3), (TDMPC2(iterations=1), 20), (PlaNet(iterations=1, value=True), 3)],
)
def test_images_and_masked_choices_stay_on_their_device(config, choices):
    spec = mixed_spec(choices)
    batch, policy = mixed_batch(spec, "meta"), config.make_policy(spec, META)
    inputs, noise = mixed_call(batch, policy)
    updater = config.make_updater(spec, META, seed=0)
    with Strays() as strays:
        results = updater.update(batch), policy.act(inputs, policy.initial_state(4), noise, True)
    assert not strays.found
    assert all(tensor.is_meta for tensor in tree_leaves(results))


@pytest.mark.usefixtures("meta")
@pytest.mark.parametrize("memory", [None, *MEMORIES])
@pytest.mark.parametrize("kind", [SAC, partial(PPO, epochs=1, batch_size=8)])
def test_an_actor_and_its_critics_stay_on_their_device(kind, memory):
    config = kind(memory=memory, sequence_steps=2, **SMALL)
    batch = tree_map_only(torch.Tensor, lambda own: own.to("meta"), played(config, drawn(config)))
    policy, updater = config.make_policy(HYBRID, META), config.make_updater(HYBRID, META, seed=0)
    inputs, noise = mixed_call(batch, policy)
    with Strays() as strays:
        results = updater.update(batch), policy.act(inputs, policy.initial_state(6), noise, True)
    assert not strays.found
    assert all(tensor.is_meta for tensor in tree_leaves(results))


@pytest.mark.usefixtures("meta")
def test_a_team_acts_and_learns_on_its_device():
    spec = inspect_task(Task.find("tests.teams.envs:Motley", EnvConfig(frame_stack=2)))
    config = POCA(memory="gru", sequence_steps=2, rollout_steps=4, batch_size=4, epochs=1)
    bundle = plug_in_trial._bundle(spec, config.data_needs(spec), False, np.random.default_rng(0))
    bundle = ByAgent(spec, shares=True)(bundle)
    [batch] = batches(bundle, bundle.obs, bundle.reward, spec.one_agent, "meta")
    updater, controller = (
        config.make_updater(spec.one_agent, META, 0),
        Controller(config, spec, 3, META),
    )
    obs = {name: part.zeros(3) for name, part in spec.observed.items()}
    inputs, _ = controller.preview(obs, np.ones(3, bool))
    with Strays() as strays:
        results = updater.update(batch), controller.decide(inputs, explore=True)
    assert not strays.found
    assert all(tensor.is_meta for tensor in tree_leaves(results))


@pytest.mark.usefixtures("meta")
def test_the_controller_hands_a_policy_inputs_and_noise_on_its_device(monkeypatch):
    given = []

    def act(self, inputs, state, noise, explore):
        given.extend(tree_leaves((inputs[:-1], noise)))
        return Decision(torch.zeros(3, 2), state, {})

    monkeypatch.setattr(FakePolicy, "act", act)
    Controller(Fake(), SPEC, 3, META).act({"state": np.ones((3, 4))}, np.ones(3, bool), True)
    assert [tensor.device.type for tensor in given] == ["meta"] * 4


def test_the_learner_hands_an_updater_batches_on_its_device(monkeypatch):
    given = []
    monkeypatch.setattr(
        FakeUpdater, "update", lambda _, batch: given.extend(tree_leaves(batch[:6])) or {}
    )
    steps = np.zeros((1, 3, 8))
    obs = {"state": np.zeros((1, 4, 8, 4))}
    learner = Learner(Fake(), SPEC, 0, META)
    learner.receive(
        Bundle(obs, np.zeros((1, 3, 8, 2)), steps, steps > 0, steps == 0, {"x": steps}, False)
    )
    learner.update()
    assert [tensor.device.type for tensor in given] == ["meta"] * 6


@pytest.mark.gpu
def test_updates_on_a_gpu_follow_those_on_a_cpu():
    config = TDMPC2(encoder_width=32, hidden_width=32, latent_width=32)
    host, device = (config.make_updater(SPEC, Compute(name), 0) for name in ("cpu", "cuda"))
    device.load_state(host.state() | {"generator": device.state()["generator"]})
    for seed in range(8):
        noises = host._noise((3, 16), 2, 5), host._noise((4, 16), 2, 2)
        expected = host.update_with(make_batch(SPEC, seed=seed), *noises)
        noises = [{name: value.cuda() for name, value in noise.items()} for noise in noises]
        found = device.update_with(make_batch(SPEC, seed=seed, device="cuda"), *noises)
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-2, check_device=False)


@pytest.mark.gpu
@pytest.mark.captures
@pytest.mark.parametrize("runtime", ["inline", "ray"])
def test_a_default_run_on_a_gpu_uses_the_large_model_and_its_policy_loads_on_a_cpu(runtime):
    run = planfleet.train(task="Pendulum-v1", steps=600, runtime=runtime, eval={"episodes": 2})
    assert "preset: large" in (run.dir / "config.yaml").read_text()
    assert run.summary["updates"] == 600
    assert abs(planfleet.load(run.dir).act(np.ones(3))) <= 2
