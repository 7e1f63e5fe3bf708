import csv
import json
import shutil
import signal
import time
from pathlib import Path

import pytest

import planfleet
from planfleet import InputError
from planfleet.commands.sweep.axes import Range, from_words, settings_of
from planfleet.commands.sweep.trials import name_of
from planfleet.deploy.settings.resolve import resolve
from planfleet.methods import SAC
from tests.envs import Constant
from tests.runs.commands import Job
from tests.runs.folders import assert_sound, logged, summary

OUT = Path("out")
QUICK = {"task": "tests.envs:Counting", "algorithm": "sac", "preset": "tiny", "compile": False}
QUICK |= {"steps": 120, "updates_per_step": 0.05, "eval.episodes": 1, "learner.device": "cpu"}
WORDS = [f"{key}={value}" for key, value in QUICK.items()]


@pytest.mark.parametrize(
    ("word", "texts", "read"),
    [
        ("tdmpc2.lr=3e-4, 1e-3", ["0.0003", "0.001"], lambda c: c.method.lr == 0.001),
        ("task=a:b,[c,d]", ["a:b", "[c,d]"], lambda c: c.tasks == ["c", "d"]),
        ("env.keys=[a],[a,b]", ["[a]", "[a, b]"], lambda c: list(c.env.keys) == ["a", "b"]),
        ("env.kwargs.a.b=1,'x,y'", ["1", "x,y"], lambda c: c.env.kwargs == {"a": {"b": "x,y"}}),
    ],
)
def test_values_are_split_at_commas_outside_brackets(word, texts, read):
    [(key, axis)] = (axes := from_words([word])).items()
    assert list(axis) == texts
    assert read(resolve(settings_of(axes, {key: texts[-1]})))


def test_a_range_is_read():
    assert from_words(["a=log(1e-4, 1e-2)"]) == {"a": Range("log", 1e-4, 1e-2)}


def test_folders_stay_apart_and_inside():
    names = {name_of({"a": value}) for value in ["../x", ".._x", "..:x", "y" * 300, "y" * 301]}
    assert len(names) == 5
    assert all("/" not in name and len(name) < 200 for name in names)


@pytest.mark.parametrize(
    ("vary", "more", "message"),
    [
        ({}, {}, "something to vary"),
        ({"seed": []}, {}, "has no values"),
        ({"seed": "1]: [2"}, {}, "bracket is unmatched"),
        ({"seed": 3}, {}, "takes a list"),
        ({"sac.lr": "1e-3,0.001"}, {}, "twice"),
        ({"sac.lr": [1e-3, -1]}, {}, "With sac.lr=-1: .*not valid"),
        ({"sac.rl": [1]}, {}, "Did you mean sac.lr"),
        ({"sac.lr": "log(1e-4,1e-2)"}, {}, "--trials 20"),
        ({"sac.lr": "log(0,1)"}, {"trials": 2}, "numbers above 0"),
        ({"sac.lr": "normal(0,1)"}, {"trials": 2}, "a range is"),
        ({"sac.tau": "uniform(0.5,2)"}, {"trials": 2}, "With sac.tau=2"),
        ({"sac.batch_size": "log(32,512)"}, {"trials": 2}, "valid integer"),
        ({"seed": [1]}, {"prune": True, "eval.episodes": 0}, "needs evaluation"),
        ({"seed": range(101), "sac.batch_size": range(1, 101)}, {}, "at most 10,000"),
        ({"steps": [1, 2]}, {}, "both set and varied"),
        ({"seed": [1]}, {"run_dir": "a"}, "run_dir has no effect"),
        ({"env.kwargs.delay": [0], "env.keys": [None, "missing"]}, {}, "With .*missing.*lacks"),
    ],
)
def test_every_combination_is_checked_before_anything_is_made(vary, more, message):
    with pytest.raises(InputError, match=message):
        planfleet.sweep(vary=vary, out=OUT, **QUICK | more)
    assert not OUT.exists()


@pytest.mark.slow
def test_an_algorithm_that_is_only_in_memory_gets_its_table():
    class Own(SAC):
        pass

    planfleet.sweep(vary={"seed": [1]}, out=OUT, **QUICK | {"algorithm": Own, "runtime": "inline"})
    assert (OUT / "results.csv").exists()


@pytest.mark.slow
def test_a_failed_trial_stops_no_other_and_the_same_call_does_only_what_is_left():
    class Picky(Constant):
        def __init__(self, mood):
            super().__init__()
            self.mood, self.calls = mood, 0

        def step(self, action):
            self.calls += 1
            assert self.mood == "calm" or self.calls < 9 or Path("mended").exists(), "it sulks"
            return super().step(action)

    def sweep():
        vary = {"env.kwargs.mood": ["cross", "calm"]}
        return planfleet.sweep(vary=vary, out=OUT, **QUICK | {"task": Picky, "runtime": "inline"})

    cross, calm = sweep()
    assert (cross.summary["status"], calm.summary["status"]) == ("failed", "finished")
    assert "it sulks" in cross.summary["reason"]
    assert calm.dir == OUT.absolute() / "env.kwargs.mood=calm"
    Path("mended").touch()
    cross, again = sweep()
    assert (cross.summary["status"], again) == ("finished", calm)
    assert (OUT / "curves.png").exists()


@pytest.mark.slow
def test_ctrl_c_saves_the_trials_and_the_command_again_ends_in_a_table():
    words = "sweep", *WORDS, "steps=800", "env.kwargs.delay=0.004", "eval.every=200"
    words += "warmup_steps=100", "runtime=ray", "--vary", "seed=1,2", "--out", "out"
    with Job(*words) as job:
        job.wait_for_updates(OUT / "seed=1")
        job.process.send_signal(signal.SIGINT)
        status, output = job.finish()
    assert status == 130, output
    stopped = summary(OUT / "seed=1")
    assert (stopped["status"], stopped["checkpoint_steps"]) == ("stopped", stopped["steps"])
    with Job(*words) as job:
        status, output = job.finish()
    assert status == 0, output
    assert_sound(OUT / "seed=1")
    assert [step for step, _ in logged(OUT / "seed=2", "eval/return")] == [200, 400, 600, 800]
    with (OUT / "results.csv").open(encoding="utf-8-sig") as file:
        assert [row["seeds"] for row in csv.DictReader(file)] == ["2"]


def paying(pay, delay=0.0):
    class Paying(Constant):
        def step(self, action):
            time.sleep(delay * (pay < 0))
            obs, _, *rest = super().step(action)
            return obs, pay, *rest

    return Paying()


@pytest.mark.slow
def test_a_search_keeps_its_draws_in_its_mirror_and_draws_more_when_asked(capsys):
    def search(trials, text="log(1,100)", **more):
        settings = QUICK | {"task": paying, "steps": 20, "runtime": "inline"}
        settings |= {"checkpoint.mirror": str(Path("far").absolute())} | more
        return planfleet.sweep(vary={"env.kwargs.pay": text}, trials=trials, out=OUT, **settings)

    first = search(2)
    shutil.rmtree(OUT)
    runs = search(3, **{"sac.lr": 0.1})
    assert "other values of sac.lr" in capsys.readouterr().err
    assert runs[:2] == first
    pays = [own["env.kwargs.pay"] for own in json.loads((OUT / "sweep.json").read_text())["drawn"]]
    assert len(set(pays)) == 3
    assert [run.summary["eval_return"] for run in runs] == pytest.approx([5 * own for own in pays])
    with pytest.raises(InputError, match="a search of other values"):
        search(4, "log(1,10)")


@pytest.mark.slow
def test_a_setting_that_does_worse_than_the_median_is_pruned_for_good():
    def sweep(pays):
        settings = QUICK | {"task": paying, "steps": 400, "eval.every": 40, "warmup_steps": 20}
        settings |= {"env.kwargs.delay": 0.1, "runtime": "inline", "actors.envs": 1}
        return planfleet.sweep(vary={"env.kwargs.pay": pays}, prune=True, out=OUT, **settings)

    *good, bad = sweep([1, 2, 3, -1])
    assert [run.summary["reason"] for run in [*good, bad]] == ["steps"] * 3 + ["pruned"]
    assert bad.summary["steps"] < 400
    assert sweep([1, 2, 3, -1])[-1] == bad
