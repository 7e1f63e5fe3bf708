"""A curriculum with logged reward terms: the target moves away as the agent learns to reach it.

    python examples/curriculum.py

TensorBoard shows `curriculum/distance`, and the reward's terms as `env/closeness` and `env/effort`.
"""

import gymnasium as gym
import numpy as np

import planfleet

FARTHEST = 1.0


class Reach(gym.Env):
    """A point is paid only when it is near its target, which random steps seldom find from afar."""

    observation_space = gym.spaces.Box(-4, 4, (2,), np.float32)
    action_space = gym.spaces.Box(-1, 1, (2,), np.float32)
    max_episode_steps = 25

    def __init__(self, distance: float = 0.25) -> None:
        self.distance = distance

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        angle = self.np_random.uniform(0, 2 * np.pi)
        self.offset, self.steps = self.distance * np.array([np.cos(angle), np.sin(angle)]), 0
        return self.offset.astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple:
        self.offset, self.steps = self.offset - 0.1 * action, self.steps + 1
        gap = float(np.linalg.norm(self.offset))
        terms = {"closeness": max(1 - gap / 0.3, 0.0), "effort": -0.01 * float(action @ action)}
        info = {"log": terms, "success": gap < 0.15}
        is_over = self.steps == self.max_episode_steps
        return self.offset.astype(np.float32), sum(terms.values()), False, is_over, info


def curriculum(event: planfleet.Event) -> None:
    """It keeps no state of its own, so it goes on where it was after a resume."""
    if event.kind == "evaluation" and event.metrics["eval/success"] == 1:
        event.stop()
    elif event.metrics.get("train/success", 0) >= 0.8:
        distance = event.metrics.get("curriculum/distance", 0.25)
        event.set_env(distance=min(distance + 0.125, FARTHEST))


if __name__ == "__main__":
    run = planfleet.train(
        task=Reach,
        preset="tiny",
        callbacks=[curriculum],
        eval={"kwargs": {"distance": FARTHEST}},
    )
    print(f"Success at the full distance: {run.summary['eval_success']:.0%}")
