"""Callbacks that watch a run, stop it, and change its environments."""

import json
import shutil
import threading
from pathlib import Path

import pytest

import planfleet
from planfleet import InputError, RunError
from planfleet.deploy.store.recovery import latest_checkpoint
from tests.research.envs import QUICK, Affine, Levels, levels_batch
from tests.runs.folders import logged, summary, wait_until

RUN = Path("run")


def quick(**settings):
    return planfleet.train(**QUICK | {"task": Levels, "run_dir": RUN, "steps": 64} | settings)


def levels(folder=RUN):
    """Of each episode, in which it never changes."""
    found = [set(episode["reward"].tolist()) for episode in planfleet.read_episodes(folder)]
    assert all(len(own) == 1 for own in found)
    return [own.pop() for own in found]


def note_steps(event):
    with Path("steps.txt").open("a") as file:
        print(event.steps, file=file)


def test_events_hold_what_was_logged(train):
    seen = []
    run = train(steps=2000, eval={"episodes": 4, "every": 500}, callbacks=[seen.append])
    evaluations = [(e.steps, e.metrics["eval/return"]) for e in seen if e.kind == "evaluation"]
    assert evaluations == logged(run.dir, "eval/return")
    progress = [event for event in seen if event.kind == "progress"]
    assert (progress[-1].steps, progress[-1].metrics["replay/size"]) == (2000, 2000)
    assert {"train/return", "loss/fake"} <= {tag for event in progress for tag in event.metrics}


def test_stop_finishes_the_run_and_it_can_go_on(train):
    run = train(steps=10**8, callbacks=lambda event: event.steps >= 500 and event.stop())
    assert (run.summary["status"], run.summary["reason"]) == ("finished", "callback")
    assert 500 <= run.summary["steps"] == latest_checkpoint(run.dir).steps
    more = run.summary["steps"] + 40
    assert planfleet.resume(run.dir, steps=more).summary["steps"] == more


def test_weights_whose_evaluation_stopped_the_run_are_not_evaluated_again():
    seen = []

    def stop(event):
        if event.kind == "evaluation":
            seen.append(event.steps)
            event.stop()

    run = quick(steps=4000, warmup_steps=16, callbacks=[stop], **{"eval.every": 32})
    assert seen == [run.summary["eval_steps"]] == [128]


def test_an_exception_saves_and_then_ends_the_run_with_its_traceback(train):
    def fail(event):
        return event.steps >= 500 and {}["missing"]

    with pytest.raises(RunError, match=r"(?s)failed: KeyError.*in fail\n") as failure:
        train(steps=10**8, callbacks=[fail], run_dir=RUN)
    assert isinstance(failure.value.__cause__, KeyError)
    assert summary(RUN)["status"] == "failed"
    assert 500 <= summary(RUN)["steps"] == latest_checkpoint(RUN).steps


def test_only_an_inline_run_waits_for_a_callback(train, runtime):
    threads = set()

    def linger(event):
        if runtime == "ray" and not threads:
            wait_until(RUN, lambda found: found["steps"] > event.steps + 1000)
        threads.add(threading.current_thread())
        event.stop()

    assert train(steps=10**8, callbacks=[linger], run_dir=RUN).summary["reason"] == "callback"
    assert (threading.current_thread() in threads) == (runtime == "inline")


@pytest.mark.slow
def test_attributes_change_between_episodes_and_reach_new_actors_after_a_resume(runtime):
    def raise_level(event):
        if event.metrics.get("env/level") == 2:
            event.stop()
        event.set_env(level=2.0)

    settings = {"runtime": runtime, "warmup_steps": 16, "env.kwargs.lengths": [7]}
    run = quick(steps=10**5, callbacks=[raise_level], **settings)
    before = levels()
    assert (before[0], before[-1], run.summary["eval_return"]) == (1, 2, 7)
    assert logged(RUN, "curriculum/level")[-1][1] == 2
    planfleet.resume(RUN, steps=run.summary["steps"] + 64, actors={"count": 2})
    assert set(levels()[len(before) :]) == {2}


def test_an_attribute_set_after_the_last_checkpoint_holds_too(capsys):
    quick(callbacks=[lambda event: event.kind == "evaluation" and event.set_env(level=5.0)])
    count = len(levels())
    planfleet.resume(RUN, steps=96)
    assert set(levels()[count:]) == {5}
    assert "only in memory, and is not called" in capsys.readouterr().err


def test_a_run_that_starts_over_starts_its_curriculum_over():
    quick(callbacks=[lambda event: event.set_env(level=5.0)])
    for name in ("summary.json", "policy.safetensors"):
        (RUN / name).unlink()
    shutil.rmtree(RUN / "checkpoints")
    (RUN / "checkpoints").mkdir()
    planfleet.resume(RUN)
    planfleet.resume(RUN, steps=96)
    assert set(levels()) == {1}


def test_a_replaced_actor_gets_the_attributes():
    class Broken(Levels):
        built = 0

        def __init__(self):
            super().__init__()
            Broken.built += 1
            self.number = Broken.built

        def step(self, action):
            assert self.number != 2 or self.level == 1
            return super().step(action)

    settings = {"actors.envs": 1, "eval.episodes": 0}
    run = quick(task=Broken, callbacks=[lambda event: event.set_env(level=2.0)], **settings)
    assert run.summary["actor_restarts"] == 1
    assert levels() == sorted(levels())
    assert levels()[-1] == 2


@pytest.mark.parametrize(
    ("settings", "values"),
    [
        ({"env.wrappers": Affine}, {"level": 1.5, "times": 2}),
        ({"task": levels_batch, "env.kwargs.mode": "NextStep"}, {"level": 3}),
        ({"env.subprocess": True, "actors.envs": 1, "eval.episodes": 0}, {"level": 3}),
    ],
)
def test_attributes_reach_wrappers_batches_and_subprocesses(settings, values, capsys):
    quick(callbacks=[lambda event: event.set_env(**values)], **settings)
    assert [*planfleet.read_episodes(RUN)][-1]["reward"][-1] == 3
    assert "set_env" not in capsys.readouterr().err


def test_a_mistyped_attribute_is_named_and_one_that_cannot_be_stored_is_refused(capsys):
    quick(callbacks=[lambda event: event.set_env(levle=(1, 2))])
    assert "lacked. Did you mean level?" in capsys.readouterr().err
    assert json.loads((RUN / "set_env.json").read_text())["version"] == 1
    with pytest.raises(RunError, match=r"set_env\.level must be plain data"):
        planfleet.resume(RUN, steps=128, callbacks=[lambda event: event.set_env(level=object())])


def test_a_callback_with_a_name_is_called_again_after_a_resume():
    quick(callbacks=[note_steps])
    planfleet.resume(RUN, steps=96)
    assert {"64", "96"} <= set(Path("steps.txt").read_text().split())


async def _later(event):
    pass


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        ("nowhere:f", "callbacks=nowhere:f: cannot import nowhere"),
        (f"{__name__}:note_step", "Did you mean note_steps"),
        (f"{__name__}:RUN", "cannot be called"),
        (lambda: None, "must take one argument"),
        (Levels, "it is a class"),
        (_later, "would not run it"),
    ],
)
def test_a_wrong_callback_is_refused_before_anything_starts(callback, message, monkeypatch):
    monkeypatch.setattr("planfleet.deploy.launch.open_site", lambda *_: pytest.fail("It started"))
    with pytest.raises(InputError, match=message):
        quick(callbacks=[callback], runtime="ray")
