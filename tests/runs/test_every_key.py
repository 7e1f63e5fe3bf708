"""On resuming, an algorithm's setting that is typed either changes the training or is refused."""

import shutil
from pathlib import Path
from typing import Literal, get_args, get_origin

import pytest

import planfleet
from planfleet import InputError
from planfleet.algorithms.registry import ALGORITHMS
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.sources import from_file
from planfleet.deploy.store.recovery import latest_checkpoint

RUN = Path("run")
SHARED = {"task": "tests.untidy:Everything", "preset": "tiny", "runtime": "inline", "run_dir": RUN}
SHARED |= {"compile": False, "learner.device": "cpu", "eval.episodes": 0, "actors.envs": 2}
PACED = {"warmup_steps": 20, "updates_per_step": 0.25}
MEMORY = {"memory": "gru", "sequence_steps": 2, "batch_size": 8, "max_grad_norm": 0.01}
PLANS = {"batch_size": 4, "candidates": 12, "horizon": 2, "max_grad_norm": 0.01}
OWN = {
    "tdmpc2": PACED | {"tdmpc2": PLANS | {"min_std": 0.5, "policy_horizon": 1}},
    "planet": PACED | {"planet": PLANS | {"window_steps": 3, "free_nats": 0.001}},
    "sac": PACED | {"sac": MEMORY | {"burn_in": 1}},
    "ppo": {"ppo": MEMORY | {"rollout_steps": 16, "epochs": 2, "clip": 0.001}},
}
FAR = {"free_nats": 100, "elites": 6, "min_std": 1.9, "bit_depth": 3, "choice_floor": 10.0}
FAR |= {"bins": 21, "lr_decay_after": 1, "average_rate": 0.9, "policy_share": 0.5}


def another(name, field, value):
    if name in FAR or value is None or isinstance(value, bool | list):
        return FAR.get(name) or (0.002 if value is None else not value if value in (0, 1) else [8])
    kinds = [field.annotation, *get_args(field.annotation)]
    if choices := [own for kind in kinds if get_origin(kind) is Literal for own in get_args(kind)]:
        return next(own for own in choices if own != value)
    return 2 * value if isinstance(value, int) else value / 2 or 0.1


def resumed(**settings):
    shutil.rmtree("twin", ignore_errors=True)
    folder = planfleet.resume(shutil.copytree(RUN, "twin"), steps=112, **settings).dir
    return latest_checkpoint(folder).manifest.learner.sha256


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", OWN)
def test_each_key_takes_effect_or_is_refused_and_may_be_typed_again(algorithm):
    planfleet.train(algorithm=algorithm, steps=48, **SHARED, **OWN[algorithm])
    stored = resolve(from_file(RUN / "config.yaml")).method
    usual, ignored = resumed(), []
    assert resumed(**{algorithm: stored.model_dump()}) == usual
    for name, field in ALGORITHMS[algorithm].model_fields.items():
        try:
            if resumed(**{algorithm: {name: another(name, field, getattr(stored, name))}}) == usual:
                ignored.append(name)
        except InputError as error:
            if "cannot change" not in str(error) and "no effect" not in str(error):
                raise
    # One allows an overlap, and inline there is none. The other acts in evaluations alone.
    assert set(ignored) <= {"max_policy_lag", "deviation_weight"}


def test_settings_of_a_runs_beginning_are_refused_when_typed_and_ignored_in_a_file():
    planfleet.train(algorithm="sac", steps=48, **SHARED, **OWN["sac"])
    for key, value in [("sac.initial_temperature", 50), ("warmup_steps", 30)]:
        with pytest.raises(InputError, match=f"{key} has no effect on this run"):
            resumed(**{key: value})
    Path("own.yaml").write_text("sac: {initial_temperature: 50}\nsteps: 60")
    assert planfleet.train("own.yaml", run_dir=RUN, resume="auto").summary["steps"] == 60
