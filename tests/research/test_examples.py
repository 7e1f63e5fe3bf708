"""The examples of research, run as their docstrings say."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest
from PIL import Image

from tests.runs.commands import planfleet
from tests.runs.folders import logged, summary

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[2] / "examples"
RUN = Path("run")


def succeeded(done):
    assert done.returncode == 0, done.stdout + done.stderr
    assert "note:" not in done.stderr, done.stderr
    return done.stdout


def script(name, *words):
    command = [sys.executable, EXAMPLES / name, *words]
    return succeeded(subprocess.run(command, capture_output=True, text=True, check=False))


def test_the_curriculum_reaches_the_full_distance_through_ray():
    script("curriculum.py")
    [run] = Path("runs").iterdir()
    assert summary(run)["reason"] == "callback"
    assert logged(run, "curriculum/distance")[-1][1] > 0.25
    assert logged(run, "env/effort")[-1][1] < 0 < logged(run, "eval/env/closeness")[-1][1]


def test_a_changed_tdmpc2_trains_captured_resumes_evaluates_and_exports_and_predicts():
    own = "algorithm=examples.careful_tdmpc2:Careful", "preset=tiny", "eval.episodes=0"
    succeeded(planfleet("train", "task=Pendulum-v1", *own, "steps=2400", f"run_dir={RUN}"))
    succeeded(planfleet("resume", RUN, "steps=3200", "eval.episodes=4"))
    losses = [loss for _, loss in logged(RUN, "loss/inverse")]
    assert losses[-1] < losses[0]
    words = "policy=best", "tdmpc2.effort_weight=2", "--json"
    assert len(json.loads(succeeded(planfleet("eval", RUN, *words)))["returns"]) == 4
    assert "agrees with the agent" in succeeded(planfleet("export", RUN, "careful.onnx"))
    errors = script("predicted_rewards.py", RUN, "rewards.png").partition(":")[2].split()
    assert float(errors[0]) < 0.5
    assert Image.open("rewards.png").format == "PNG"


def test_td3_solves_pendulum_through_ray_and_exports():
    assert len((EXAMPLES / "td3.py").read_text().splitlines()) < 200
    words = "task=Pendulum-v1", "algorithm=examples.td3:TD3", "stop_at_return=-200"
    succeeded(planfleet("train", *words, f"run_dir={RUN}"))
    assert summary(RUN)["reason"] == "stop_at_return"
    fresh = json.loads(succeeded(planfleet("eval", RUN, "eval.episodes=50", "seed=1", "--json")))
    assert fresh["mean_return"] > -300
    assert "agrees with the agent" in succeeded(planfleet("export", RUN, "td3.onnx"))


def test_a_wrong_plug_in_wrapper_or_callback_is_exit_2():
    for word in ("algorithm", "env.wrappers", "callbacks"):
        done = planfleet("train", "task=Pendulum-v1", f"{word}=examples.td3:Missing")
        assert (done.returncode, "has no 'Missing'" in done.stderr) == (2, True)


def test_the_notebook_trains_twice_in_one_kernel_with_one_progress_display_each():
    notebook = nbformat.read(shutil.copy(EXAMPLES / "research.ipynb", "."), 4)
    nbclient.execute(notebook, cwd=Path.cwd(), timeout=400)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    displays = [own.data["text/html"] for own in outputs if own.output_type == "display_data"]
    assert [text.count("<progress") + text.count("finished") for text in displays] == [2, 2]
    assert not any("steps/s" in own.get("text", "") for own in outputs)
    assert not [own.text for own in outputs if own.get("name") == "stderr"]
    assert len(list(Path("runs").iterdir())) == 2
