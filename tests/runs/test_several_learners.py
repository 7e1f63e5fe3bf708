import os
import signal
from pathlib import Path

import pytest

import planfleet
from tests.runs.commands import Job
from tests.runs.folders import assert_sound, role, summary

RUN = Path("run")


@pytest.mark.slow
def test_the_loss_of_one_restores_the_group_and_the_checkpoint_resumes_with_one_learner():
    words = "task=tests.envs:Counting", "preset=tiny", "learner.count=2", "learner.device=cpu"
    words += "steps=1600", "warmup_steps=100", "updates_per_step=0.1", "eval.episodes=0"
    words += "env.kwargs.delay=0.004", "checkpoint.every_seconds=1", "tdmpc2.plan=false"
    with Job("train", *words, f"run_dir={RUN}") as job:
        found = job.wait_until(RUN, lambda now: now["checkpoint_steps"] and now["updates"])
        os.kill(role(found, "learner 1")["pid"], signal.SIGKILL)
        status, output = job.finish()
    assert status == 0, output
    assert (summary(RUN)["restores"], summary(RUN)["updates"]) == (1, 160)
    assert_sound(RUN)
    assert planfleet.resume(RUN, runtime="inline", steps=1700).summary["updates"] == 170


@pytest.mark.learning
def test_two_learners_learn_pendulum():
    settings = {"learner.count": 2, "learner.device": "cpu", "preset": "tiny", "seed": 51}
    run = planfleet.train(task="Pendulum-v1", steps=12_000, stop_at_return=-250, **settings)
    assert run.summary["eval_return"] >= -250
