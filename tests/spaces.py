"""Drawn spaces, and an environment that has any spaces and remembers what happened in it."""

import copy
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from hypothesis import strategies as st

FLOATS = ["float16", "float32", "float64"]
WHOLES = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
shapes = st.lists(st.integers(1, 3), max_size=3).map(tuple)
filled_shapes = st.lists(st.integers(1, 3), min_size=1, max_size=2).map(tuple)


@st.composite
def boxes(draw):
    dtype, low = draw(st.sampled_from([*FLOATS, *WHOLES, "bool"])), draw(st.integers(0, 50))
    if dtype == "bool":
        return spaces.Box(0, 1, draw(shapes), np.bool_)
    low -= 0 if dtype.startswith("u") else 60
    return spaces.Box(low, low + draw(st.integers(0, 40)), draw(shapes), np.dtype(dtype).type)


@st.composite
def images(draw):
    sides = (draw(st.integers(8, 40)), draw(st.integers(8, 40)))
    channels = draw(st.sampled_from([1, 3, 4]))
    shape = draw(st.sampled_from([sides, (channels, *sides), (*sides, channels), (2, *sides, 3)]))
    return spaces.Box(0, 255, shape, draw(st.sampled_from([np.uint8, np.float32])))


@st.composite
def multi_discretes(draw):
    shape, rng = draw(filled_shapes), np.random.default_rng(draw(st.integers(0, 99)))
    return spaces.MultiDiscrete(rng.integers(1, 5, shape), start=rng.integers(-3, 3, shape))


plain_leaves = st.one_of(
    boxes(),
    st.builds(spaces.Discrete, st.integers(1, 6), start=st.integers(-3, 3)),
    multi_discretes(),
    st.builds(spaces.MultiBinary, st.integers(1, 4) | filled_shapes),
)


def nested(leaves):
    keys = st.sampled_from(["a", "b", "state", "left/arm", "0", "é"])
    return st.recursive(
        leaves,
        lambda inner: (
            st.builds(spaces.Tuple, st.lists(inner, min_size=1, max_size=3))
            | st.builds(spaces.Dict, st.dictionaries(keys, inner, min_size=1, max_size=3))
        ),
        max_leaves=4,
    )


observation_spaces = nested(plain_leaves | images())
action_spaces = nested(plain_leaves)


def draw_mask(space, rng):
    """In the form that `space.sample` takes. Each branch has a legal choice."""

    def of_branches(counts):
        if np.ndim(counts):
            return tuple(map(of_branches, counts))
        return np.int8((rng.random(counts) < 0.3) | (np.arange(counts) == rng.integers(counts)))

    if isinstance(space, spaces.Dict):
        return {key: draw_mask(inner, rng) for key, inner in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(draw_mask(inner, rng) for inner in space)
    if isinstance(space, spaces.MultiBinary):
        return rng.integers(3, size=space.shape, dtype=np.int8)
    if isinstance(space, spaces.Box):
        return None
    return of_branches(space.n if isinstance(space, spaces.Discrete) else space.nvec)


def is_legal(space, action, mask):
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
        return all(is_legal(space[key], action[key], mask[key]) for key in keys)
    if isinstance(space, spaces.MultiBinary):
        return bool(((mask == 2) | (mask == action)).all())
    if isinstance(space, spaces.Box):
        return True
    ranks = np.asarray(action - space.start)
    return all(pick(mask, (*place, ranks[place])) for place in np.ndindex(ranks.shape))


def pick(nest, place):
    return pick(nest[place[0]], place[1:]) if place else nest


class Drawn(gym.Env):
    """Takes its spaces from the class, since settings cannot hold them."""

    given: ClassVar = {}
    episodes: ClassVar = []
    """Of the environments that train."""

    def __init__(self, index):
        self.observation_space, self.action_space = copy.deepcopy(self.given["spaces"])
        self.index = index

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.episode = {"obs": [], "action": []}
        if self.index:
            self.episodes.append(self.episode)
        return self._observe()

    def step(self, action):
        assert self.action_space.contains(action)
        assert self.mask is None or is_legal(self.action_space, action, self.mask)
        self.episode["action"].append(action)
        obs, info = self._observe()
        return obs, 1.0, len(self.episode["action"]) == 5, False, info

    def _observe(self):
        self.episode["obs"].append(self.observation_space.sample())
        self.mask = draw_mask(self.action_space, self.np_random) if self.given["masked"] else None
        return self.episode["obs"][-1], {"action_mask": self.mask}
