"""What an algorithm or a reward stream of one's own is made of, and those to start from."""

from planfleet.algorithms.acceleration.capture import captured_policy, captured_update
from planfleet.algorithms.optimizing import ClippedAdam
from planfleet.algorithms.planet.algorithm import PlaNet
from planfleet.algorithms.poca.algorithm import POCA
from planfleet.algorithms.ppo.algorithm import PPO
from planfleet.algorithms.rewards.config import RewardStream
from planfleet.algorithms.rewards.model import RewardModel, Steps
from planfleet.algorithms.sac.algorithm import SAC
from planfleet.algorithms.tdmpc2.algorithm import TDMPC2
from planfleet.common.arrays import ArraySpec
from planfleet.common.protocols import (
    Algorithm,
    Batch,
    Compute,
    DataNeeds,
    Decision,
    Inputs,
    Policy,
    Predicting,
    Prediction,
    Rollouts,
    Updater,
)
from planfleet.common.specs import TaskSpec

__all__ = [
    "POCA",
    "PPO",
    "SAC",
    "TDMPC2",
    "Algorithm",
    "ArraySpec",
    "Batch",
    "ClippedAdam",
    "Compute",
    "DataNeeds",
    "Decision",
    "Inputs",
    "PlaNet",
    "Policy",
    "Predicting",
    "Prediction",
    "RewardModel",
    "RewardStream",
    "Rollouts",
    "Steps",
    "TaskSpec",
    "Updater",
    "captured_policy",
    "captured_update",
]
