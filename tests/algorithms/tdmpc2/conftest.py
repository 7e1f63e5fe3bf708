import pytest
import torch

from planfleet.algorithms import compiling
from planfleet.algorithms.tdmpc2 import updater
from planfleet.algorithms.tdmpc2.config import TDMPC2


@pytest.fixture
def config():
    return TDMPC2(
        encoder_width=16,
        hidden_width=24,
        latent_width=16,
        q_heads=3,
        candidates=32,
        policy_candidates=4,
        elites=8,
        iterations=2,
    )


@pytest.fixture
def as_graphs(monkeypatch):
    """A CPU traces whole graphs as a GPU does, but generates no code for them."""
    options = {"fullgraph": True, "dynamic": False, "backend": "aot_eager"}
    monkeypatch.setattr(compiling.rows, "with_kernels", lambda f: torch.compile(f, **options))
    monkeypatch.setattr(updater, "fused", lambda function, _: function)
