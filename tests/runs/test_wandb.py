"""With W&B's own client: offline, and with a server of ours that never answers."""

import json
import os
import signal
import socket
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from wandb.proto.wandb_internal_pb2 import Record

import planfleet
from planfleet import InputError
from tests.runs.folders import logged

QUICK = {"task": "tests.envs:Painted", "algorithm": "sac", "preset": "tiny", "runtime": "inline"}
QUICK |= {"steps": 100, "updates_per_step": 0.05, "eval.episodes": 1, "compile": False}


@pytest.fixture(autouse=True)
def _at_home(monkeypatch, tmp_path):
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))
    monkeypatch.setenv("WANDB_MODE", "offline")


def records(path):
    """The file is a LevelDB log: a header, and pieces of records in blocks of 32 kB."""
    data, place, pieces = path.read_bytes(), 7, b""
    while place + 7 <= len(data):
        if (left := -place % 32768) < 7:
            place += left
        size, kind = int.from_bytes(data[place + 4 : place + 6], "little"), data[place + 6]
        pieces, place = pieces + data[place + 7 : place + 7 + size], place + 7 + size
        if kind in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""


def sent(folder):
    """The runs that were begun, and all rows."""
    found = [r for path in sorted(folder.glob("wandb/offline-*/*.wandb")) for r in records(path)]
    rows = [
        {"/".join(own.nested_key) or own.key: json.loads(own.value_json) for own in r.history.item}
        for r in found
        if r.HasField("history")
    ]
    return [record.run for record in found if record.HasField("run")], rows


def test_metrics_settings_and_videos_arrive_once_and_a_resume_is_the_same_run():
    wandb = {"project": "robots", "group": "arms"}
    run = planfleet.train(**QUICK | {"eval.video": True}, wandb=wandb)
    planfleet.resume(run.dir, steps=160)
    (first, second), rows = sent(run.dir)
    assert (first.project, first.run_group, first.run_id) == ("robots", "arms", second.run_id)
    config = {own.key: json.loads(own.value_json) for own in second.config.update}
    assert (config["steps"], config["eval"]["episodes"]) == (160, 1)
    for tag in ("eval/return", "train/return", "loss/critic"):
        found = [(row["steps"], row[tag]) for row in rows if tag in row]
        assert found == [(step, pytest.approx(value)) for step, value in logged(run.dir, tag)]
    steps = [row["_step"] for row in rows]
    assert steps == sorted(set(steps))
    videos = list(run.dir.glob("wandb/offline-*/files/media/videos/eval/*.gif"))
    assert [path.read_bytes()[:3] for path in videos] == [b"GIF"] * 2
    planfleet.resume(run.dir, wandb={"project": "another"})
    assert len(sent(run.dir)[1]) == 2 * len(rows)


@pytest.mark.slow
def test_a_server_that_never_answers_does_not_keep_a_run_from_finishing(monkeypatch, capsys):
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setenv("WANDB_API_KEY", "7" * 40)
        monkeypatch.setenv("WANDB_MODE", "online")
        run = planfleet.train(**QUICK, wandb={"project": "robots"})
    assert run.summary["status"] == "finished"
    assert "W&B does not have all of the run" in capsys.readouterr().err
    assert not any(b"7" * 40 in path.read_bytes() for path in run.dir.rglob("*") if path.is_file())
    [own, *_] = (p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(run.dir))
    os.killpg(os.getpgid(own.pid), signal.SIGKILL)
    monkeypatch.setenv("WANDB_MODE", "offline")
    planfleet.resume(run.dir)
    assert any("eval/return" in row for row in sent(run.dir)[1])


def test_what_would_record_nothing_is_named(monkeypatch, capsys):
    with pytest.raises(InputError, match="none of /"):
        planfleet.train(**QUICK, wandb={"project": "team/robots"})
    assert not Path("runs").exists()
    monkeypatch.setitem(sys.modules, "wandb", SimpleNamespace(patched={"tensorboard": ["writer"]}))
    planfleet.train(**QUICK)
    assert "Set wandb.project" in capsys.readouterr().err
