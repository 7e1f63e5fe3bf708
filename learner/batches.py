"""A bundle's batches, as an updater takes them."""

import numpy as np

from planfleet.common.arrays import Arrays
from planfleet.common.messages import Bundle
from planfleet.common.protocols import Batch
from planfleet.common.specs import MASK, TaskSpec
from planfleet.common.tensors import to_tensor, to_tensors


def batches(
    bundle: Bundle, seen: Arrays, rewards: np.ndarray, spec: TaskSpec, device: str
) -> list[Batch]:
    """With those observations and rewards in place of its own.

    The whole bundle moves to the device at once, and its batches and stacks are views of it.
    """
    obs, extras = to_tensors(seen, device), to_tensors(bundle.extras, device)
    frames = spec.frame_stack
    legal = obs.pop(MASK)[:, frames - 1 :] if spec.masked else None
    obs = {name: column.unfold(1, frames, 1).movedim(-1, 3) for name, column in obs.items()}
    action = to_tensor(spec.action.from_env(bundle.action), device)
    reward, terminated, mask = (
        to_tensor(own, device) for own in (rewards, bundle.terminated, bundle.mask)
    )
    return [
        Batch(
            obs={name: column[index] for name, column in obs.items()},
            action=action[index],
            reward=reward[index],
            terminated=terminated[index],
            mask=mask[index],
            extras={name: column[index] for name, column in extras.items()},
            task_terminates=bundle.task_terminates,
            legal=None if legal is None else legal[index],
            progress=bundle.progress,
        )
        for index in range(len(bundle))
    ]
