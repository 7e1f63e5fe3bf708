"""What counts as a fault of an environment."""

import sys

import pytest

from planfleet.actors.envs.faults import FaultCounter


def counted(step):
    try:
        step()
    except SystemExit:
        return FaultCounter("task").count()


def test_an_environments_own_exit_is_a_fault_and_that_of_rays_sigterm_handler_is_none():
    def sigterm_handler():
        sys.exit(1)

    assert "SystemExit" in counted(sys.exit)
    with pytest.raises(SystemExit):
        counted(sigterm_handler)
