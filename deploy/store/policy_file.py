"""`policy.safetensors`: weights, with all that is needed to act with them and to evaluate them."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import safetensors
import safetensors.numpy
from pydantic import ValidationError

from planfleet.common.errors import InputError
from planfleet.common.messages import Weights
from planfleet.common.specs import TaskSpec
from planfleet.deploy.settings.schema import RunConfig
from planfleet.deploy.settings.sources import Setting, as_trained, from_mapping
from planfleet.deploy.store.files import Damaged, read_stamped, stamp, write_atomically

NAME = "policy.safetensors"
BEST = "best_policy.safetensors"
VERSION = 1
_BAD_HEADER = (KeyError, TypeError, AttributeError, ValidationError)
_OF_SCORE = ("eval_error", "eval_steps")


class Score(NamedTuple):
    """An evaluation's return. Older files have only the mean."""

    mean: float
    error: float | None
    """The standard error of the mean."""
    steps: int | None


class StoredPolicy(NamedTuple):
    """The content of a policy file."""

    path: Path
    """As it was given: a run folder or a file."""
    settings: list[Setting]
    spec: TaskSpec
    weights: Weights
    score: Score | None
    """That of the evaluation for which these weights were chosen."""


def write_policy(
    path: Path, config: RunConfig, spec: TaskSpec, weights: Weights, score: Score | None
) -> None:
    kept = {"task", "algorithm", "preset", "env", "eval", config.group}
    header = {
        "updates": weights.version,
        "eval_return": score and score.mean,
        "eval_error": score and score.error,
        "eval_steps": score and score.steps,
        "settings": config.model_dump(include=kept, mode="json"),
        "spec": spec.model_dump(),
    }
    metadata = {"planfleet": stamp("policy", VERSION, header)}
    write_atomically(path, safetensors.numpy.save(weights.arrays, metadata))


def read_policy(given: Path, name: str = NAME, trusted: bool = False) -> StoredPolicy:
    """Takes a policy file, or a run folder and the `name` of one in it."""
    path = given / name if os.path.isdir(given) else given  # noqa: PTH112 (never raises)
    if not os.path.isfile(path):  # noqa: PTH113
        raise InputError(f"{path} does not exist. Give a run folder or its {NAME}.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            text = (file.metadata() or {}).get("planfleet", "")
            header = read_stamped(text, "policy", VERSION, path)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        mean = header["eval_return"]
        settings = as_trained(from_mapping(header["settings"], origin=str(path)))
        return StoredPolicy(
            given,
            settings=[replace(setting, trusted=trusted) for setting in settings],
            spec=TaskSpec.model_validate(header["spec"]),
            weights=Weights(header["updates"], arrays),
            score=None if mean is None else Score(mean, *map(header.get, _OF_SCORE)),
        )
    except (safetensors.SafetensorError, OSError, *_BAD_HEADER) as error:
        hint = " For the TD-MPC2 authors' files, use import-tdmpc2." * (path.suffix == ".pt")
        raise Damaged(f"{path} is damaged, or is not a planfleet policy ({error}).{hint}") from None
