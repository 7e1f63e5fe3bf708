"""Makes a policy file of one of the TD-MPC2 authors' checkpoints."""

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path

from planfleet.actors.envs.suites.task_lists import LISTS
from planfleet.algorithms.tdmpc2.algorithm import TDMPC2
from planfleet.algorithms.tdmpc2.authors import Checkpoint
from planfleet.common.errors import InputError, Mismatch
from planfleet.common.messages import Weights
from planfleet.common.tensors import to_arrays
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.sources import Setting, from_mapping
from planfleet.deploy.startup import task_specs
from planfleet.deploy.store.files import check_writable, writing_to
from planfleet.deploy.store.policy_file import write_policy


def import_tdmpc2(file: Path, out: Path, given: Sequence[Setting]) -> str:
    """Returns what to tell the user."""
    for setting in given:
        if setting.key.split(".")[0] not in ("task", "env", "eval", "tdmpc2"):
            raise setting.error(
                f"{setting.key} has no effect on import-tdmpc2, which takes task, and the keys "
                "under env, eval and tdmpc2."
            )
    if str(out).startswith("task="):
        raise InputError(f"Name the file to write: planfleet import-tdmpc2 {file} OUT {out}")
    check_writable(out)
    if out.exists():
        raise InputError(f"{out} exists, and is never overwritten. Name a new policy file.")
    checkpoint = Checkpoint(file)
    settings = [*from_mapping(checkpoint.settings(), origin=str(file)), *given]
    draft = resolve(settings)
    _check_tasks(file, checkpoint.tasks, draft.tasks)
    if draft.env.normalize is True:
        raise InputError(f"env.normalize=true needs statistics, and {file} has none.")
    with contextlib.redirect_stdout(sys.stderr):  # An environment may print.
        spec, _ = task_specs.inspect(task_specs.find_task(draft), draft.eval)
    config = resolve(settings, spec=spec)
    assert isinstance(config.method, TDMPC2)
    try:
        weights = checkpoint.weights(config.method, spec)
    except Mismatch as error:
        raise InputError(f"{file} does not fit task={config.task_label}: {error}.") from None
    with writing_to(out):
        write_policy(out, config, spec, Weights(0, to_arrays(weights)), None)
    sizes = ", ".join(f"{key}={getattr(config.method, key)}" for key in TDMPC2.fixed_keys)
    return f"Wrote {out}: preset {config.preset}, with {sizes}"


def _check_tasks(file: Path, count: int, given: Sequence[str]) -> None:
    lists = (name for name, tasks in LISTS.items() if len(tasks) == count)
    example = "walker-walk" if count == 1 else next(lists, "a,b,... in the order of their training")
    if not given:
        raise InputError(f"{file} does not record its task. Add it, such as task={example}.")
    if len(given) != count:
        raise InputError(
            f"{file} is a model of {count} task{'s' * (count > 1)}, not of {len(given)}. "
            f"Name {'them' if count > 1 else 'it'}, such as task={example}."
        )
