"""Stopping and going on, with files that are whole and with files that are not."""

import errno
import json
import multiprocessing
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import planfleet
from planfleet import InputError, RunError
from planfleet.commands.status import describe
from planfleet.deploy.runtimes.inline import InlineFleet
from planfleet.deploy.store import checkpoint_writer, lock, metrics
from planfleet.deploy.store.checkpoint import folders
from planfleet.deploy.store.policy_file import BEST, read_policy
from planfleet.deploy.store.recovery import latest_checkpoint
from tests.runs.commands import Job
from tests.runs.folders import assert_sound, logged, summary

pytestmark = pytest.mark.usefixtures("fake_algorithm")
RUN = Path("run")
FAKE = {"algorithm": "fake", "task": "tests.envs:Counting", "runtime": "inline", "run_dir": RUN}
FAKE |= {"warmup_steps": 100, "eval.episodes": 1, "eval.every": 200}
TINY = {"task": "tests.envs:Target", "runtime": "inline", "preset": "tiny", "run_dir": RUN}
TINY |= {"learner.device": "cpu", "tdmpc2.plan": False, "tdmpc2.batch_size": 8, "eval.episodes": 1}


@pytest.fixture
def three_checkpoints(fake_algorithm):
    planfleet.train(**FAKE, steps=400)
    for steps in (800, 1200):
        planfleet.resume(RUN, steps=steps)
    return list(folders(RUN).values())


def test_a_larger_steps_and_another_actor_count_continue_the_same_curves():
    first = planfleet.train(**FAKE, steps=1000, updates_per_step=0.5)
    before = logged(RUN, "loss/fake")
    second = planfleet.resume(first.dir, steps=2000, actors={"count": 3})
    assert (second.summary["steps"], second.summary["updates"]) == (2000, 1000)
    assert second.summary["seconds"] > first.summary["seconds"]
    assert latest_checkpoint(RUN).learner_state()["version"] == 1000
    assert logged(RUN, "loss/fake")[: len(before)] == before
    assert all(ratio <= 0.5 for _, ratio in logged(RUN, "speed/updates_per_step"))
    assert logged(RUN, "eval/return")[-1][0] == 2000
    assert "\nsteps: 2000\n" in (RUN / "config.yaml").read_text()
    assert_sound(RUN)


def test_optimisers_targets_scales_and_random_state_continue_exactly():
    planfleet.train(**TINY, steps=200)
    before = latest_checkpoint(RUN)
    state = before.learner_state()
    planfleet.resume(RUN, steps=400, max_seconds=1e-9)
    after = latest_checkpoint(RUN)
    assert after.name != before.name
    assert (after.manifest.updates, after.manifest.cut.rng) == (100, before.manifest.cut.rng)
    assert {"adam", "target_q", "q_scale", "generator"} < {key.split("/")[0] for key in state}
    np.testing.assert_equal(after.learner_state(), state)

    planfleet.resume(RUN, max_seconds=None, updates_per_step=2, **{"tdmpc2.lr": 1e-4})
    state = latest_checkpoint(RUN).learner_state()
    assert {float(value) for key, value in state.items() if key.endswith("/step")} == {500}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tdmpc2.hidden_width": 32}, "tdmpc2.hidden_width cannot change.*=64, not 32"),
        ({"preset": "5m"}, "preset cannot change.*=tiny, not 5m"),
        ({"task": "Pendulum-v1"}, "task cannot change"),
        ({"env.frame_stack": 2}, "env.frame_stack cannot change"),
        ({"run_dir": "elsewhere"}, "run_dir has no effect"),
    ],
)
def test_what_the_checkpoint_depends_on_is_refused_by_name(settings, message):
    planfleet.train(**TINY, steps=8)
    before = (RUN / "config.yaml").read_text()
    with pytest.raises(InputError, match=message):
        planfleet.resume(RUN, steps=16, **settings)
    assert (RUN / "config.yaml").read_text() == before


def test_a_size_edited_in_the_runs_own_file_is_refused_too():
    planfleet.train(**FAKE, steps=8)
    path = RUN / "config.yaml"
    path.write_text(path.read_text().replace("width: 1", "width: 2"))
    with pytest.raises(InputError, match=r"fake\.width cannot change"):
        planfleet.resume(RUN, steps=16)


def test_a_path_that_holds_no_run_is_an_error_and_never_a_fresh_run():
    with pytest.raises(InputError, match="nowhere is not a run folder: it does not exist"):
        planfleet.resume("nowhere")
    with pytest.raises(InputError, match="needs a run_dir"):
        planfleet.train(task="Pendulum-v1", resume="auto")
    assert not list(Path().iterdir())
    planfleet.train(**FAKE, steps=8)
    shutil.rmtree(RUN / "checkpoints")
    with pytest.raises(InputError, match="had a checkpoint at step 8"):
        planfleet.resume(RUN, steps=16)


def test_resume_auto_starts_then_continues_then_does_nothing(capsys):
    command = FAKE | {"resume": "auto", "steps": 400, "preset": "cpu"}
    assert planfleet.train(**command, max_seconds=1e-9).summary["reason"] == "max_seconds"
    done = planfleet.train(**command, max_seconds=None)
    assert done.summary["steps"] == 400
    files = {path: path.read_bytes() for path in RUN.rglob("[!.]*.*")}
    assert planfleet.train(**command).summary == done.summary
    assert "The run has finished: it has its 400 steps" in capsys.readouterr().out
    assert {path: path.read_bytes() for path in RUN.rglob("[!.]*.*")} == files


def test_a_folder_with_the_users_own_settings_file_is_not_taken_for_a_run():
    RUN.mkdir()
    (RUN / "config.yaml").write_text("steps: 8  # mine")
    with pytest.raises(InputError, match=r"already holds config\.yaml"):
        planfleet.train(RUN / "config.yaml", **FAKE, resume="auto")
    assert (RUN / "config.yaml").read_text() == "steps: 8  # mine"


def test_a_forked_process_does_not_keep_the_lock():
    RUN.mkdir()
    ours, theirs = multiprocessing.Pipe()
    with lock.holding(RUN):
        child = multiprocessing.get_context("fork").Process(
            target=lambda: (theirs.send("up"), theirs.recv())
        )
        child.start()
        ours.recv()
        assert lock.is_held(RUN)
    held = lock.is_held(RUN)
    ours.send("end")
    child.join()
    assert not held


def test_checkpoints_that_are_deleted_during_a_run_are_written_again(monkeypatch):
    planfleet.train(**FAKE, steps=400)
    halt = InlineFleet.halt
    monkeypatch.setattr(
        InlineFleet, "halt", lambda f: shutil.rmtree(RUN / "checkpoints") or halt(f)
    )
    planfleet.resume(RUN, steps=800)
    assert_sound(RUN)


def test_a_folder_in_use_is_refused():
    planfleet.train(**FAKE, steps=8)
    with lock.holding(RUN), pytest.raises(InputError, match=f"in use by process {os.getpid()}"):
        planfleet.resume(RUN, steps=16)


def test_a_save_writes_only_new_rows_and_old_checkpoints_and_evicted_rows_go(three_checkpoints):
    old = {path: path.stat().st_ino for path in RUN.glob("checkpoints/replay/*")}
    planfleet.resume(RUN, steps=1600)
    assert list(folders(RUN).values())[:2] == three_checkpoints[1:]
    assert {path: path.stat().st_ino for path in old} == old
    *_, before, new = latest_checkpoint(RUN).manifest.replay
    assert new.start == before.end
    planfleet.resume(RUN, steps=2000, replay={"capacity": 100}, checkpoint={"keep": 1})
    assert len(list(RUN.glob("checkpoints/*/*"))) == 3  # A manifest, a learner and one segment.


def test_the_best_policy_outlasts_worse_ones_and_a_resume():
    planfleet.train(**FAKE, steps=400, **{"eval.kwargs.lengths": [10]})
    planfleet.resume(RUN, steps=800, **{"eval.kwargs.lengths": [4]})
    best = read_policy(RUN / BEST)
    assert (best.score.mean, summary(RUN)["eval_return"]) == (55, 10)
    assert best.weights.version <= 400 < read_policy(RUN).weights.version


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-20])


def change_a_number(path):
    path.write_text(path.read_text().replace('"updates": 1200', '"updates": 1100'))


@pytest.mark.parametrize(
    ("pattern", "harm"),
    [
        ("000003-*/learner.*", cut_short),
        ("000003-*/manifest.json", cut_short),
        ("000003-*/manifest.json", change_a_number),
        ("000003-*/manifest.json", Path.unlink),  # As a kill during the save leaves it.
        ("replay/000003-*", cut_short),
        ("replay/000003-*", Path.unlink),
    ],
)
@pytest.mark.usefixtures("three_checkpoints")
def test_after_damage_the_previous_checkpoint_is_used_with_a_message(pattern, harm, capsys):
    [path] = (RUN / "checkpoints").glob(pattern)
    harm(path)
    planfleet.resume(RUN, steps=1600)
    assert "Using the previous checkpoint, 000002-800." in capsys.readouterr().err
    assert [path.name for path in folders(RUN).values()] == [
        "000001-400",
        "000002-800",
        "000004-1600",
    ]
    assert summary(RUN)["updates"] == 1600
    assert_sound(RUN)


@pytest.mark.parametrize("number", [1, 2])
def test_a_damaged_file_that_every_checkpoint_shares_costs_only_its_rows(number, capsys):
    planfleet.train(**FAKE, steps=400, **{"checkpoint.keep": 1})
    for steps in (800, 1200):
        planfleet.resume(RUN, steps=steps)
    cut_short(*RUN.glob(f"checkpoints/replay/00000{number}-*"))
    assert planfleet.resume(RUN, steps=1600).summary["updates"] == 1600
    assert "without 1 of its 3 replay files" in capsys.readouterr().err
    assert sum(len(episode["reward"]) for episode in planfleet.read_episodes(RUN)) == 1200


def test_with_no_whole_learner_or_a_newer_format_nothing_is_touched(three_checkpoints):
    newest = three_checkpoints[-1] / "manifest.json"
    text = newest.read_text()
    newest.write_text(json.dumps(json.loads(text) | {"version": 2}))
    with pytest.raises(InputError, match=r"version 2.*Upgrade"):
        planfleet.resume(RUN, steps=1600)
    newest.write_text(text)
    for folder in three_checkpoints:
        cut_short(folder / "learner.safetensors")
    with pytest.raises(InputError, match="has no whole checkpoint"):
        planfleet.resume(RUN, steps=1600)
    assert list(folders(RUN).values()) == three_checkpoints


@pytest.fixture
def disk(monkeypatch):
    """Takes no checkpoint's learner, and no metrics, while `disk["full"]()`."""
    disk = {"full": lambda: False}
    write, drain = checkpoint_writer.write_atomically, metrics._Appender.drain

    def check(wanted=True):
        if wanted and disk["full"]():
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(
        checkpoint_writer,
        "write_atomically",
        lambda path, data: check("learner" in path.name) or write(path, data),
    )
    monkeypatch.setattr(metrics._Appender, "drain", lambda self: check() or drain(self))
    return disk


def test_a_disk_that_stays_full_fails_the_run_and_leaves_the_previous_checkpoint(disk):
    planfleet.train(**FAKE, steps=400)
    files = sorted(RUN.glob("checkpoints/*/*"))
    disk["full"] = lambda: True
    with pytest.raises(RunError, match=r"Cannot write to .*No space left"):
        planfleet.resume(RUN, steps=800)
    assert sorted(RUN.glob("checkpoints/*/*")) == files
    disk["full"] = lambda: False
    assert planfleet.resume(RUN).summary["updates"] == 800
    assert_sound(RUN)


def test_a_disk_that_is_full_for_a_while_costs_nothing(disk, capsys):
    failures = iter(range(1, 6))
    disk["full"] = lambda: next(failures, False)
    planfleet.train(**FAKE, steps=2000, **{"checkpoint.every_seconds": 0.001})
    assert "No space left on device. The previous one stands." in capsys.readouterr().err
    assert_sound(RUN)


@pytest.mark.slow
def test_sigusr1_saves_and_neither_a_kill_nor_sigterm_to_every_process_loses_that():
    words = "task=tests.envs:Counting", "preset=tiny", "tdmpc2.plan=false", "tdmpc2.batch_size=8"
    words += "steps=1e6", "warmup_steps=100", "eval.episodes=0", "checkpoint.every_seconds=1000"
    command = "train", *words, "run_dir=run", "resume=auto"
    with Job(*command, "runtime=inline") as job:
        job.wait_for_updates(RUN)
        job.process.send_signal(signal.SIGUSR1)
        saved = job.wait_until(RUN, lambda s: (s["checkpoint_steps"] or np.inf) < s["steps"])
        job.process.kill()
        assert "Saved a checkpoint at step" in job.finish()[1]
    assert "its process was killed" in describe(RUN)

    with Job(*command, "runtime=ray") as job:
        job.wait_until(RUN, lambda s: s["steps"] > saved["steps"])
        for process in [job.process, *job.processes()]:
            process.terminate()
        status, output = job.finish()
    assert f"resuming from step {saved['checkpoint_steps']:,}" in output
    assert (status, summary(RUN)["status"]) == (128 + signal.SIGTERM, "stopped"), output
    assert "Traceback" not in output

    planfleet.resume(RUN, runtime="inline", max_seconds=1e-9)
    assert summary(RUN)["steps"] >= saved["checkpoint_steps"]
    assert_sound(RUN)


def test_files_that_nfs_leaves_in_place_of_open_ones_do_not_stop_tidying():
    quick = {"runtime": "inline", "preset": "tiny", "eval.episodes": 0, "checkpoint.keep": 1}
    run = planfleet.train(task="tests.envs:Counting", algorithm="sac", steps=8, **quick)
    for folder in (run.dir / "checkpoints").iterdir():
        (folder / ".nfs000000000001").mkdir()  # Like those, it cannot be unlinked.
    assert planfleet.resume(run.dir, steps=16).summary["checkpoint_steps"] == 16
    assert len(list(run.dir.glob("checkpoints/*/learner.safetensors"))) == 1
