"""Steps a second from one actor with a bare policy into replay, with a trivial tensor simulator.

    python benchmarks/tensor_simulator.py [--envs 1024]

It is a run through Ray, whose learner is left nearly idle. The simulator is on the GPU, if there is
one.
"""

import torch
from gymnasium.spaces import Box
from harness import Training, arguments, show, spread
from workloads import DEVICE

OBS, ACTIONS, EPISODE_STEPS = 16, 4, 200


class Drift:
    """It has Isaac Lab's interface, and its episodes end in turn."""

    device, max_episode_length = DEVICE, EPISODE_STEPS
    single_observation_space, single_action_space = Box(-9, 9, (OBS,)), Box(-1, 1, (ACTIONS,))

    def __init__(self, num_envs: int) -> None:
        self.num_envs = num_envs

    def reset(self, seed: int | None = None) -> tuple:
        self.state = torch.rand(self.num_envs, OBS, device=DEVICE)
        self.clock = torch.arange(self.num_envs, device=DEVICE) % EPISODE_STEPS
        return self.state, {}

    def step(self, action: torch.Tensor) -> tuple:
        last = 0.9 * self.state + 0.1 * action.repeat(1, OBS // ACTIONS)
        self.clock = (self.clock + 1) % EPISODE_STEPS
        over = self.clock == 0
        self.state = torch.where(over[:, None], 0.5, last)
        return self.state, -last[:, 0].abs(), torch.zeros_like(over), over, {"final_obs": last}

    def close(self) -> None:
        pass


def main() -> None:
    parser = arguments(__doc__, "tensor-simulator")
    parser.add_argument("--envs", type=int, default=1024)
    parser.add_argument("--seconds", type=float, default=8)
    args = parser.parse_args()
    words = ["task=tensor_simulator:Drift", f"actors.envs={args.envs}", "steps=1e12"]
    words += ["tdmpc2.plan=false", "updates_per_step=1e-5", "eval.episodes=0"]
    words += ["checkpoint.every_seconds=1e6", *args.settings]
    rates = Training(args.out, words).rates(args.seconds, windows=3, after_steps=300 * args.envs)
    steps = [rate["steps"] for rate in rates]
    show({"envs": args.envs, "steps": steps}, [f"{spread(steps)} steps/s"], args)


if __name__ == "__main__":
    main()
