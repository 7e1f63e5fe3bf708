import re

import numpy as np
import pytest

from planfleet import RunError
from planfleet.common.protocols import Compute
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.sources import from_mapping
from planfleet.learner.learner import Learner
from tests.fakes import make_chunk, make_spec
from tests.replay.servers import make_server, push


@pytest.fixture
def learner():
    return Learner(resolve(from_mapping({"preset": "tiny"})).method, make_spec(), 0, Compute())


def feed(learner, poisoned):
    """16 updates, of which those at these places have an observation that is not finite."""
    server = make_server(batch_size=4)
    push(server, 0, [make_chunk(0, 0, 9)])
    bundle = server.sample()
    bundle.obs["state"][poisoned, 0, 0] = np.inf
    learner.receive(bundle)
    while learner.has_batch:
        learner.update()
    return learner.report()


def test_an_update_whose_loss_is_not_finite_is_skipped_and_counted(learner):
    report = feed(learner, poisoned=[0, 7])
    assert (report.updates, report.skipped_updates) == (16, 2)
    assert np.isfinite(list(report.metrics.values())).all()

    before = learner.state()
    assert feed(learner, poisoned=slice(None)).metrics == {}
    for name, array in learner.state().items():
        if not re.match(r"target_q|average|generator|model/(\w+_bins|discount_warmup)", name):
            np.testing.assert_allclose(array, before[name], rtol=1e-6, err_msg=name)


def test_losses_that_stay_so_end_the_run(learner):
    for _ in range(6):
        feed(learner, poisoned=slice(None))
    with pytest.raises(RunError, match="diverged: 100 losses in a row"):
        feed(learner, poisoned=slice(None))


def test_a_state_saved_on_another_kind_of_device_is_restored(learner):
    feed(learner, poisoned=[])
    learner.restore(500, learner.state() | {"generator": np.arange(16, dtype=np.uint8)})
    assert feed(learner, poisoned=[]).updates == 516
