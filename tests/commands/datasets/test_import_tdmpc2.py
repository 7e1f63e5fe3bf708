"""The TD-MPC2 authors' offline data. tests/data/README.md says where the files are from."""

import os
from pathlib import Path

import minari
import numpy as np
import psutil
import pytest
import torch
from torch._subclasses import FakeTensorMode

import planfleet
from planfleet import InputError
from planfleet.algorithms.tdmpc2 import authors_data
from planfleet.commands.datasets.import_tdmpc2 import import_data
from planfleet.deploy.settings.sources import from_mapping
from tests.commands.test_import_tdmpc2 import Trap
from tests.conftest import ROOT
from tests.runs.commands import planfleet as command

OLD, NEW = (ROOT / f"tests/data/episodes_tensordict_{version}.pt" for version in ("0_2", "0_15"))
TASKS = "cartpole-swingup,pendulum-spin"


def columns():
    """As in both files: three episodes of 4 steps, of the tasks 0, 1 and 0."""
    obs = torch.arange(3 * 5 * 6.0).view(3, 5, 6)
    obs[:, :, 5:] = obs[1, :, 3:] = 0
    action, reward = torch.linspace(-1, 1, 30).view(3, 5, 2), torch.arange(15.0).view(3, 5)
    action[:, 0] = reward[:, 0] = torch.nan
    task = torch.tensor([0, 1, 0], dtype=torch.int32)[:, None].repeat(1, 5)
    return {"obs": obs, "action": action, "reward": reward, "task": task}


def test_files_of_both_versions_become_a_data_set_for_each_task_that_a_run_learns_from():
    done = command("dataset", "import-tdmpc2", "theirs", OLD, NEW, f"task={TASKS}")
    assert "data.path=theirs" in done.stdout, done.stderr
    expected = columns()
    for name, rows, size in [("cartpole-swingup", [0, 2], 5), ("pendulum-spin", [1], 3)]:
        for episode, row in zip(minari.load_dataset(f"theirs/{name}-v0"), rows * 2, strict=True):
            np.testing.assert_array_equal(episode.observations, expected["obs"][row, :, :size])
            np.testing.assert_allclose(episode.actions, expected["action"][row, 1:, :1])
            np.testing.assert_array_equal(episode.rewards, expected["reward"][row, 1:])
            assert not episode.terminations.any()
    quick = {"runtime": "inline", "preset": "tiny", "updates": 2, "eval.episodes": 0}
    run = planfleet.train(task=TASKS, data={"path": "theirs", "offline": True}, **quick)
    assert run.summary["updates"] == 2


def saved(**changes):
    torch.save(columns() | changes, "bad.pt")


@pytest.mark.parametrize(
    ("make", "task", "message"),
    [
        (lambda: None, TASKS, "No such file"),
        (lambda: Path("bad.pt").write_bytes(OLD.read_bytes()[:-99]), TASKS, "cut short"),
        (lambda: saved(obs=Trap()), TASKS, "would run .*mkdir"),
        (lambda: saved(reward=None), TASKS, "has no reward"),
        (lambda: saved(reward=torch.zeros(3, 4)), TASKS, "differ in their lengths"),
        (lambda: saved(reward=torch.ones(3, 5) / 0), TASKS, "episode 0 holds a value that is not"),
        (saved, "cartpole-swingup", "task number 1, counted from 0, but .* has only 1"),
        (saved, "pendulum-spin,cartpole-swingup", "another list of tasks"),
        (lambda: saved(task=None), TASKS, "has no task"),
        (saved, "", "such as task=mt30"),
    ],
)
def test_a_file_that_cannot_be_converted_leaves_no_data_set(make, task, message):
    make()
    with pytest.raises(InputError, match=message):
        import_data("theirs", [OLD, Path("bad.pt")], from_mapping({"task": task}))
    assert not list(Path(os.environ["MINARI_DATASETS_PATH"]).rglob("*.hdf5"))


def test_a_file_larger_than_memory_is_read():
    """It is a sparse one, whose values were never written."""
    episodes = 2 * (psutil.virtual_memory().total + psutil.swap_memory().total) // 4000
    with torch.serialization.skip_data(materialize_fake_tensors=True), FakeTensorMode():
        shapes = {
            "obs": (episodes, 100, 8),
            "action": (episodes, 100, 1),
            "reward": (episodes, 100),
        }
        torch.save({name: torch.empty(shape) for name, shape in shapes.items()}, "huge.pt")
    data = authors_data.read(Path("huge.pt"), tasks=1)
    assert (data.obs.shape, data.obs[-1].any()) == (shapes["obs"], False)
    Path("huge.pt").unlink()
