import csv
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import planfleet
from planfleet import InputError
from planfleet.commands.results import statistics
from planfleet.commands.results.curves import curves_of
from planfleet.commands.results.figure import draw
from planfleet.commands.results.runs import find_runs
from planfleet.commands.results.table import compare
from tests.commands.test_plot import RUNS, TAG, make_run
from tests.conftest import ROOT
from tests.runs.commands import planfleet as command

OUT = Path("out.csv")


@pytest.fixture
def runs():
    for seed, final in enumerate([1, 4, 6, 101]):
        make_run(f"a/{seed}", [(10, 5 * seed), (20, final)], seed=seed)
    make_run("b", [(10, -3)], tdmpc2={"lr": 0.5})


def table():
    with OUT.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.usefixtures("runs")
def test_each_setting_has_a_row():
    done = command("compare", RUNS, "--score", "12", "--csv", OUT)
    assert done.returncode == 0, done.stderr
    assert "has not finished" in done.stderr
    assert done.stdout.splitlines()[1].split()[3:7] == ["4", "28.0", "29.2", "5"]
    many, one = table()
    assert (many["setting"], many["final"], many["best"]) == (
        "tdmpc2, tdmpc2.lr=0.001",
        "28.0",
        "29.25",
    )
    assert (many["iqm_low"], many["iqm"], many["iqm_high"]) == ("1.0", "5.0", "101.0")
    assert (many["reached"], many["steps_to_score"]) == ("1", "")
    assert (one["final"], one["iqm_low"], one["reached"]) == ("-3.0", "", "0")
    compare([RUNS], TAG, 10, OUT)
    assert list(table()[0].values())[-3:] == ["2", "10", "1.0"]


def test_the_interval_is_scipys():
    scores = np.random.default_rng(1).normal(size=(12, 3))
    expected = stats.bootstrap([scores], statistics.interquartile_mean, method="percentile", rng=0)
    np.testing.assert_allclose(statistics.interval(scores), expected.confidence_interval, atol=0.07)


@pytest.mark.usefixtures("runs")
def test_a_plot_draws_that_mean_and_its_interval():
    [panel] = draw(curves_of(find_runs([RUNS / "a"]), "steps", TAG), [], "steps", TAG, True).axes
    assert panel.lines[0].get_ydata().tolist() == [7.5, 5]
    assert set(panel.collections[0].get_paths()[0].vertices[:, 1]) == {0, 15, 1, 101}


def test_a_name_stays_text_in_a_spreadsheet_and_in_a_terminal():
    make_run("a", [(10, -1)], task="=cmd|x\x1b[2J")
    assert "\x1b" not in compare([RUNS], TAG, None, OUT)
    assert (table()[0]["task"], table()[0]["final"]) == ("'=cmd|x\x1b[2J", "-1.0")


def test_incidental_settings_part_only_runs_of_the_same_seed():
    for steps in (10, 20):
        make_run(str(steps), [(steps, 0)], steps=steps, replay={"capacity": 99})
    compare([RUNS], TAG, None, OUT)
    assert [row["setting"] for row in table()] == ["tdmpc2, steps=10", "tdmpc2, steps=20"]
    make_run("other", [(10, 0)], seed=1, runtime="inline")
    compare([RUNS / "10", RUNS / "other"], TAG, None, OUT)
    assert [row["seeds"] for row in table()] == ["2"]


@pytest.mark.usefixtures("runs")
def test_metrics_come_as_tidy_rows():
    rows = planfleet.read_metrics(RUNS)
    assert len(rows) == 9
    assert rows[-1] == {
        **{"run": "runs/b", "task": "walker-walk", "setting": "tdmpc2, tdmpc2.lr=0.5", "seed": 0},
        **{"step": 10, "seconds": 1.0, "tag": TAG, "value": -3},
    }
    with pytest.raises(InputError, match="is not a run folder"):
        planfleet.read_metrics("nowhere")


def test_the_first_releases_run_can_be_compared():
    assert len(compare([ROOT / "tests/data/run-v1"], "train/return", 0, None).splitlines()) == 2
