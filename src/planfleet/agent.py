"""A trained policy, for use in a control loop of one's own."""

import os
from typing import Any

import numpy as np
import torch

from planfleet.actors.controller import Controller
from planfleet.actors.envs.reading import find_mask, read_moment
from planfleet.common.errors import InputError
from planfleet.common.protocols import Compute
from planfleet.common.specs import TaskSpec
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.store.files import user_path
from planfleet.deploy.store.policy_file import read_policy


class Agent:
    """Acts in one environment, without exploration. `planfleet.load` makes one."""

    def __init__(self, controller: Controller, spec: TaskSpec) -> None:
        self._controller, self._spec = controller, spec
        self._is_first = True

    def reset(self) -> None:
        """Call at the start of each episode: it forgets the last plan and the stacked frames."""
        self._is_first = True

    def act(self, obs: Any, action_mask: Any = None) -> Any:
        """The action for one observation, both in the environment's own forms and units.

        `action_mask` is for a task that gives its masks in `info`.
        """
        mask = find_mask({"action_mask": action_mask}, obs)
        if self._spec.masked and mask is None:
            raise InputError(
                'This task masks its actions. Call act(obs, action_mask=info["action_mask"]).'
            )
        if action_mask is not None and not self._spec.masked:
            raise InputError("This policy was trained without action masks, and cannot take one.")
        try:
            arrays = read_moment(self._spec, obs, mask if self._spec.masked else None)
        except (TypeError, ValueError) as error:
            raise InputError(f"Cannot act: {error}.") from None
        batch = {name: array[None] for name, array in arrays.items()}
        with torch.autocast("cpu", enabled=False):  # The caller's choice is for its own networks.
            action, _ = self._controller.act(batch, np.array([self._is_first]), explore=False)
        self._is_first = False
        return self._spec.action.unpack(action[0, ...])


def load(path: str | os.PathLike[str], *, device: str = "cpu", seed: int = 0) -> Agent:
    """The agent of a run folder or a policy file. It starts no Ray and builds no environment.

    `seed` seeds the planner's noise.
    """
    if device.startswith("cuda") and not torch.cuda.is_available():
        raise InputError(f"device={device!r} needs a GPU, and torch finds none that it can use.")
    stored = read_policy(user_path(path))
    compute = Compute.at_once(device)
    controller = Controller(resolve(stored.settings).method, stored.spec, 1, compute)
    controller.load(stored.weights)
    controller.seed(seed)
    return Agent(controller, stored.spec)
