import pytest

from planfleet import InputError
from planfleet.deploy.placement.hardware import Hardware
from planfleet.deploy.placement.reservations import needs_of
from planfleet.deploy.placement.resources import place
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.sources import from_command_line
from tests.fakes import make_spec


def needs(words, cpus, gpus, runs=9):
    spec, hardware = make_spec(), Hardware(cpus, gpus)
    config = resolve(from_command_line(words.split()), bool(gpus), spec)
    return needs_of(config, spec, place(config, hardware), hardware, runs)


@pytest.mark.parametrize(
    ("words", "cpus", "gpus", "runs", "totals"),
    [
        ("", 8, 0, 9, (2, 0)),
        ("actors.count=5", 2, 0, 9, (2, 0)),
        ("actors.count=2 actors.cpus=3", 8, 0, 9, (7, 0)),
        ("preset=5m", 8, 1, 9, (2, 0.25)),
        ("runtime=inline", 8, 1, 9, (1, 0.25)),
        ("", 8, 4, 3, (2, 1)),
        ("preset=48m", 8, 4, 9, (2, 1)),
        ("learner.gpus=0.1 actors.gpus=0", 8, 1, 9, (2, 0.1)),
    ],
)
def test_a_trial_reserves_what_it_uses_and_small_ones_share_a_gpu(words, cpus, gpus, runs, totals):
    bundles = needs(words, cpus, gpus, runs).bundles
    found = [sum(bundle.get(name, 0) for bundle in bundles) for name in ("CPU", "GPU")]
    assert found == pytest.approx(totals, abs=1e-3)


@pytest.mark.parametrize(("gpus", "shares"), [(2, (0.6, 0.4)), (3, (1, 0.5))])
def test_no_two_learners_fit_one_gpu(gpus, shares):
    placement = needs("learner.count=2", 8, gpus).placement
    assert (placement.learner.gpus, placement.actor.gpus) == pytest.approx(shares)
    with pytest.raises(InputError, match=f"learner.count=4 needs 4 GPUs; the cluster has {gpus}"):
        needs("learner.count=4", 8, gpus)
