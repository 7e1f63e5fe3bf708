"""TorchRL's own trainer, given a run's settings and all cores. `time_to_score.py` starts it.

    python benchmarks/peer_trainer.py task=walker-walk stop_at_return=900 [compile=true]

It steps the same environment, but only one: its planner takes a batch one environment at a time.
It has no `tdmpc2.policy_horizon`, and none of the changes that planfleet's own presets make.
"""

import json
import sys
import time
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from peer import FORMS, Peer
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, SliceSampler, TensorDictReplayBuffer
from torchrl.envs import ExplorationType, GymWrapper, InitTracker, set_exploration_type
from torchrl.trainers.algorithms import TdMpc2Trainer
from workloads import DEVICE

from planfleet.actors.envs.batches.guard import GuardedEnv
from planfleet.actors.envs.inspection import inspect_task
from planfleet.common.machine import cpu_count
from planfleet.common.process import tune_process
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.sources import from_command_line
from planfleet.deploy.startup.task_specs import find_task

_STEPS_PER_BATCH = 32


class Flat(gym.Wrapper):
    """float32 vectors, and actions in [-1, 1]."""

    def __init__(self, task: Any, spec: Any) -> None:
        super().__init__(GuardedEnv(task, spec, 0))
        self._spec = spec
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (spec.obs["state"].size,))
        self.action_space = gym.spaces.Box(-1, 1, (spec.action.size,))

    def reset(self, **options: Any) -> tuple[Any, ...]:
        return np.float32(self.env.reset(**options)[0]["state"]).ravel(), {}

    def step(self, action: np.ndarray) -> tuple[Any, ...]:
        obs, *rest = self.env.step(self._spec.action.to_env(action))
        return np.float32(obs["state"]).ravel(), *rest


def main() -> None:
    tune_process(cpu_count())
    given = from_command_line(sys.argv[1:])
    task = find_task(resolve(given))
    spec = inspect_task(task)
    config = resolve(given, DEVICE == "cuda", spec)
    torch.manual_seed(config.seed)
    form = FORMS[-1] if config.compile is True else "eager"
    peer = Peer(config, form, spec.obs["state"].size, spec.action.size)

    def make_env(seed: int) -> Any:
        env = GymWrapper(Flat(task, spec), device=DEVICE).append_transform(InitTracker())
        env.append_transform(peer.planner.make_tensordict_primer()).set_seed(seed)
        return env

    sampler = SliceSampler(
        slice_len=config.method.horizon,
        traj_key=("collector", "traj_ids"),
        cache_values=True,
        output_layout="batch_time",
    )
    trainer = TdMpc2Trainer(
        collector=Collector(
            make_env(2 * config.seed),
            peer.planner,
            frames_per_batch=_STEPS_PER_BATCH,
            init_random_frames=config.warmup_steps,
        ),
        total_frames=config.steps,
        loss_module=peer.loss,
        planner=peer.planner,
        optimization_stepper=peer.stepper,
        replay_buffer=TensorDictReplayBuffer(
            storage=LazyTensorStorage(config.steps + _STEPS_PER_BATCH, device=DEVICE),
            sampler=sampler,
        ),
        batch_size=config.method.batch_size,
        optim_steps_per_batch=round(config.updates_per_step * _STEPS_PER_BATCH),
        seed_pretrain_steps=round(config.updates_per_step * config.warmup_steps),
        clip_norm=config.method.max_grad_norm,
        progress_bar=False,
        auto_log_optim_steps=False,
    )
    env, result = make_env(2 * config.seed + 1), {"eval_steps": 0, "eval_seconds": 0.0}

    @set_exploration_type(ExplorationType.DETERMINISTIC)
    def evaluate_if_due() -> None:
        steps, every = trainer.collected_frames, config.eval.every
        if steps // every > max(result["eval_steps"], config.warmup_steps) // every:
            start = time.monotonic()
            episodes = (env.rollout(10**6, peer.planner) for _ in range(config.eval.episodes))
            score = fmean(episode["next", "reward"].sum().item() for episode in episodes)
            result.update(eval_steps=steps, eval_return=score)
            result["eval_seconds"] += time.monotonic() - start
            print(f"peer: {result}", file=sys.stderr)
            if score >= config.stop_at_return:
                trainer.request_stop()

    trainer.register_op("post_steps", evaluate_if_due)
    trainer.train()
    print(json.dumps(result))


if __name__ == "__main__":
    main()
