"""Independent random streams from a run's one seed."""

import random
import sys
from enum import IntEnum

import numpy as np


class Use(IntEnum):
    """What a derived seed is for."""

    LEARNER = 0
    REPLAY = 1
    EVALUATION = 2
    ENV = 3
    POLICY = 4
    WARMUP = 5
    COLLECTION = 6
    TRANSFORM = 7
    BUILDING = 8
    REWARDS = 9


def derive_seed(seed: int, use: Use, *place: int) -> int:
    """A 31-bit seed, which every simulator takes, for one use at one place in the run."""
    return int(np.random.SeedSequence(seed, spawn_key=(use, *place)).generate_state(1)[0] >> 1)


def seed_generators(seed: int) -> None:
    """The global ones of Python and numpy. Torch's too, if something has loaded it."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed(seed)
