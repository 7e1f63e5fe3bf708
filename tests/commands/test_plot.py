from pathlib import Path

import matplotlib
import numpy as np
import pytest
from PIL import Image

from planfleet import InputError
from planfleet.commands.results.curves import curves_of
from planfleet.commands.results.figure import draw, plot
from planfleet.commands.results.references import read_references
from planfleet.commands.results.runs import find_runs
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.sources import from_mapping
from planfleet.deploy.store import run_folder
from planfleet.deploy.store.metrics import MetricsWriter
from tests.conftest import ROOT
from tests.runs.commands import planfleet

RUNS, CSV, TAG = Path("runs"), Path("reference.csv"), "eval/return"
TABLE = "method,task,frames,mean_return\nsac,walker-walk,40,2.5\nsac,walker-walk,0,1\nsac,x,0,\n"


def make_run(name, points, tag=TAG, **settings):
    given = {"task": "walker-walk", "run_dir": RUNS / name} | settings
    with run_folder.claim(resolve(from_mapping(given)), Path.cwd()) as folder:
        writer = MetricsWriter(folder, 0)
        for step, value in points:
            writer.write(step, step / 10, {tag: value})
        writer.flush()


@pytest.fixture
def runs():
    make_run("a/1", [(10, 1), (30, 3)], seed=1)
    make_run("a/2", [(10, 5), (20, 8), (40, 8)], seed=2, steps=99, eval={"every": 7})
    make_run("b", [(10, 0)], preset="tiny")
    make_run("c", [(10, 0)], tdmpc2={"lr": 0.5})
    make_run("d", [(10, 0)], task="Pendulum-v1")
    return find_runs([RUNS, RUNS / "b"])


def test_seeds_share_a_curve_and_others_are_named_for_what_differs(runs):
    curves = curves_of(runs, "steps", TAG)
    assert [(curve.task, curve.label, len(curve.y)) for curve in curves] == [
        ("walker-walk", "tdmpc2, preset=small, tdmpc2.lr=0.001", 2),
        ("walker-walk", "tdmpc2, preset=tiny", 1),
        ("walker-walk", "tdmpc2, preset=small, tdmpc2.lr=0.5", 1),
        ("Pendulum-v1", "tdmpc2", 1),
    ]
    np.testing.assert_equal(curves[0].y, [[1, 2, 3, np.nan], [5, 8, 8, 8]])
    walker, pendulum = draw(curves, [], "steps", TAG).axes
    assert (walker.get_title(), pendulum.get_title()) == ("walker-walk", "Pendulum-v1")
    np.testing.assert_equal(walker.lines[0].get_ydata(), [3, 5, 5.5, np.nan])
    assert set(walker.collections[0].get_paths()[0].vertices[:, 1]) == {1, 2, 3, 5, 8}


@pytest.mark.parametrize(("axis", "unit"), [("steps", 10), ("frames", 20), ("seconds", 1)])
def test_each_axis(runs, axis, unit):
    assert curves_of(runs, axis, TAG)[0].x.tolist() == [unit * i for i in (1, 2, 3, 4)]


def test_a_run_without_the_metric_is_left_out_and_near_points_are_joined(caplog):
    make_run("a", [(2020, 10)], seed=1)
    make_run("b", [(2024, 20)], seed=2)
    make_run("young", [(5, 1)], tag="train/return", seed=3)
    [curve] = curves_of(find_runs([RUNS]), "steps", TAG)
    assert curve.y.tolist() == [[10, 10], [20, 20]]
    assert "young has logged no eval/return" in caplog.text


def test_many_episodes_are_averaged():
    make_run("a", [(step, step % 2) for step in range(1, 4001)], tag="train/return")
    [curve] = curves_of(find_runs([RUNS]), "steps", "train/return")
    assert curve.y[0, 1:-1] == pytest.approx([0.5] * 199, abs=0.03)


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n") + "\r\n,,,\r\n",
        TABLE.replace(",", ";").replace(".", ",").replace("method", "Method"),
        TABLE.replace(",", " , ").replace("\n", "\r"),
    ],
)
def test_references_are_read_as_spreadsheets_save_them_and_frames_become_steps(text):
    CSV.write_text(text, encoding="utf-8")
    [curve] = read_references(CSV, "steps", {"walker-walk": 2})
    assert (curve.label, curve.x.tolist(), curve.y.tolist()) == ("sac", [0, 20], [[1, 2.5]])


@pytest.mark.parametrize(
    ("text", "axis", "message"),
    [
        (TABLE, "seconds", "needs the columns .* and seconds"),
        (TABLE.replace(",", ";").replace("40", "40.000"), "steps", "may mean thousands"),
        ("", "steps", "It has: none"),
        (TABLE.replace("2.5", "high"), "steps", "line 2: mean_return must be a number, not 'high'"),
        (TABLE.replace("2.5", "2,5"), "steps", "line 2: it has more cells"),
        (TABLE.replace("walker", "runner"), "steps", "no row whose task is walker-walk"),
    ],
)
def test_a_bad_reference_is_named(text, axis, message):
    CSV.write_text(text)
    with pytest.raises(InputError, match=message):
        read_references(CSV, axis, {"walker-walk": 2})


@pytest.mark.parametrize(
    ("path", "out", "tag", "message"),
    [
        ("nowhere", "a.png", TAG, "not a run folder"),
        ("runs", "a.txt", TAG, r"must end in one of \.png"),
        ("runs", "a.png", "eval/retrun", "--tag eval/return"),
    ],
)
@pytest.mark.usefixtures("runs")
def test_bad_input_is_named(path, out, tag, message):
    with pytest.raises(InputError, match=message):
        plot([Path(path)], Path(out), "steps", tag, None)


@pytest.mark.usefixtures("runs")
def test_the_command_draws_a_panel_for_each_task_of_new_runs_and_old():
    CSV.write_text(TABLE)
    words = "--out", "a b.png", "--x", "frames", "--reference", CSV
    done = planfleet("plot", RUNS / "a", ROOT / "tests/data/run-v1", *words)
    assert done.returncode == 0, done.stderr
    assert Image.open("a b.png").size == (1440, 630)


def test_any_text_is_shown_as_it_is():
    texts = ["$HOME/a_b_c:$DATA", r"$\frac$"]
    for number, text in enumerate(texts):
        make_run(str(number), [(10, 1)], env={"kwargs": {"assets": text}})
    CSV.write_text("method,task,steps,mean_return\n_mine $x$,walker-walk,5,1")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        plot([RUNS], out := Path("out.svg"), "steps", TAG, CSV)
    assert all(text in out.read_text() for text in (*texts, "_mine $x$"))


@pytest.mark.parametrize(
    ("column", "rows", "means"),
    [("note", "0,1, 0,3, 10,6, 10,8,", [2, 7]), ("seed", "0,0,a 10,10,a 0,2,b 20,2,b", [1, 6, 2])],
)
def test_a_references_seeds_are_averaged(column, rows, means):
    lines = [f"method,task,steps,mean_return,{column}", *(f"m,t,{row}" for row in rows.split())]
    CSV.write_text("\n".join(lines))
    [curve] = read_references(CSV, "steps", {"t": 1})
    assert curve.y.tolist() == [means]
