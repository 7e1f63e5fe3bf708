"""TorchRL's TD-MPC2, built from planfleet's settings. It needs the `benchmarks` extra."""

import sys
from types import SimpleNamespace
from typing import Any

import torch
from tensordict import TensorDict
from torch.utils._pytree import tree_map_only
from workloads import ACTIONS, DEVICE, OBS, Call, random_batch, warmed

from planfleet.deploy.settings.schema import RunConfig

try:
    from hydra.utils import instantiate
    from torchrl.envs import ExplorationType, set_exploration_type
    from torchrl.modules import TdMpc2Planner
    from torchrl.objectives import TdMpc2Loss
    from torchrl.trainers.algorithms import TdMpc2OptimizationStepper, configs
except ImportError as error:
    sys.exit(f"{error}. The peer is installed with: ./run pip install -e '.[benchmarks]'")

FORMS = ["eager", "compiled", *["graphs"] * (DEVICE == "cuda")]


class Peer:
    def __init__(
        self, config: RunConfig, form: str, obs: int = OBS, actions: int = ACTIONS
    ) -> None:
        ours = config.method
        sizes = {"latent_dim": ours.latent_width, "action_dim": actions}
        sizes |= {"mlp_dim": ours.hidden_width, "device": DEVICE}
        model = configs.TdMpc2WorldModelConfig(
            observation_dim=obs,
            encoder_dim=ours.encoder_width,
            encoder_depth=ours.encoder_depth - 1,
            num_bins=ours.bins,
            **sizes,
        )
        q = configs.TdMpc2QEnsembleConfig(
            num_q=ours.q_heads, num_bins=ours.bins, dropout=ours.dropout, **sizes
        )
        parts = model, prior, q = [
            instantiate(part) for part in (model, configs.TdMpc2PolicyPriorConfig(**sizes), q)
        ]
        self.loss = TdMpc2Loss(
            *parts,
            horizon=ours.horizon,
            discount=ours.discount,
            rho=ours.rho,
            consistency_coef=ours.consistency_weight,
            reward_coef=ours.reward_weight,
            value_coef=ours.value_weight,
            entropy_coef=ours.entropy_weight,
            scale_tau=ours.tau,
        ).to(DEVICE)
        self.planner = TdMpc2Planner(
            *parts,
            horizon=ours.horizon,
            discount=ours.discount,
            num_samples=ours.candidates,
            num_elites=ours.elites,
            num_pi_trajs=ours.policy_candidates,
            iterations=ours.iterations - 2 * (actions >= 20),  # It adds those two by itself.
            min_std=ours.min_std,
            max_std=ours.max_std,
            temperature=ours.temperature,
        )
        rest = [model.dynamics, model.reward_head, q.q_params]
        groups = [
            {"params": model.encoder.parameters(), "lr": ours.lr * ours.encoder_lr_scale},
            {"params": [parameter for part in rest for parameter in part.parameters()]},
        ]
        self.stepper = TdMpc2OptimizationStepper(
            self.loss,
            torch.optim.Adam(groups, ours.lr, fused=True),
            torch.optim.Adam(prior.parameters(), ours.lr, eps=1e-5, fused=True),
            target_tau=ours.tau,
        )
        if form != "eager":  # Its planner loops over environments, and reads a flag back for each.
            torch._dynamo.reset()
            # With the two-headed presets, one of the compiler's patterns raises an error.
            options = {"triton.cudagraphs": form == "graphs", "pattern_matcher": ours.q_heads > 2}
            _compile(self.planner, "_plan_single", options)
            _compile(self.loss, "model_loss", options)
            _compile(self.loss, "actor_loss_from_latents", options)


def _compile(owner: object, method: str, options: dict[str, bool]) -> None:
    compiled = torch.compile(getattr(owner, method), dynamic=False, options=options)

    def replay(*args: Any, **kwargs: Any) -> Any:
        torch.compiler.cudagraph_mark_step_begin()
        return tree_map_only(torch.Tensor, torch.clone, compiled(*args, **kwargs))

    setattr(owner, method, replay if options["triton.cudagraphs"] else compiled)


def update(config: RunConfig, peer: Peer) -> Call:
    batch = random_batch(config)
    obs = batch.obs["state"].squeeze(2)
    steps = {"observation": obs[1:], "reward": batch.reward, "terminated": batch.terminated}
    sample = TensorDict(observation=obs[:-1], action=batch.action, next=steps)
    sample.batch_size = batch.mask.shape
    sample = sample.transpose(0, 1).contiguous()
    trainer = SimpleNamespace(
        loss_module=peer.loss, clip_grad_norm=True, clip_norm=config.method.max_grad_norm
    )
    return warmed(lambda: peer.stepper.step(trainer, sample))


def plan(config: RunConfig, peer: Peer, envs: int) -> Call:
    state = {peer.planner.prev_mean_key: torch.zeros(envs, config.method.horizon, ACTIONS)}
    inputs = TensorDict(state | {"observation": torch.randn(envs, OBS)}, [envs], DEVICE)

    @set_exploration_type(ExplorationType.RANDOM)
    def call(count: int = envs) -> torch.Tensor:
        return peer.planner(inputs[:count])["action"].cpu()

    warmed(lambda: call(1))
    return call
