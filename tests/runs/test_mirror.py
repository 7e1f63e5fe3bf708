"""`checkpoint.mirror`, on a folder and on SeaweedFS, which is a real S3 server."""

import contextlib
import json
import secrets
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import fsspec
import pytest

import planfleet
from planfleet import InputError, RunError
from planfleet.commands.status import describe
from planfleet.deploy.store import checkpoint
from planfleet.deploy.store.mirror.storage import Outage, Storage
from tests.runs.commands import Job
from tests.runs.commands import planfleet as command
from tests.runs.folders import assert_sound, summary
from tests.runs.hosts import eventually, free_port

RUN = Path("run")
QUICK = {"task": "tests.envs:Counting", "algorithm": "sac", "preset": "tiny", "runtime": "inline"}
QUICK |= {"updates_per_step": 0.05, "eval.episodes": 1, "compile": False, "run_dir": RUN}
WEED = shutil.which("weed") or shutil.which("weed", path=Path(sys.prefix, "seaweedfs/bin"))


@pytest.fixture
def url(tmp_path):
    return f"file://{tmp_path}/far/walker"


def train(url, steps=40, **settings):
    return planfleet.train(steps=steps, **QUICK | {"checkpoint.mirror": url} | settings)


@pytest.fixture
def writes(monkeypatch):
    """The names that are written. One that ends as `writes.refused` does meets an outage."""

    class Writes(list):
        refused = ()

    names, write = Writes(), Storage.write

    def noting(storage, name, data):
        if name.endswith(names.refused):
            raise Outage("It is down.")
        names.append(name)
        write(storage, name, data)

    monkeypatch.setattr(Storage, "write", noting)
    return names


def test_each_replay_file_goes_once_the_manifest_last_and_retired_ones_leave(url, writes):
    train(url, **{"checkpoint.keep": 2})
    for steps in (80, 120):
        planfleet.resume(RUN, steps=steps)
    assert list(Counter(name for name in writes if "replay/" in name).values()) == [1] * 3
    last = writes.index("checkpoints/000003-120/manifest.json")
    assert not any(name.startswith("checkpoints") for name in writes[last + 1 :])
    here, there = (
        {path.relative_to(top): path.is_file() and path.read_bytes() for path in top.rglob("[!.]*")}
        for top in (RUN, Path("far/walker"))
    )
    assert here == there


def test_resume_eval_and_status_take_the_url(url):
    expected = train(url).summary
    shutil.rmtree(RUN)
    assert "walker: finished" in describe(url)
    done = command("eval", url, "--json", "policy=best")
    assert len(json.loads(done.stdout)["returns"]) == 1, done.stderr
    run = planfleet.resume(url, steps=80)
    assert (run.dir, run.summary["steps"]) == (Path("runs/walker").absolute(), 80)
    assert run.summary["episodes"] > expected["episodes"]
    assert_sound(run.dir)
    assert "last checkpoint: step 80" in describe(url)


def test_a_folder_that_is_behind_its_mirror_catches_up(url):
    train(url)
    elsewhere = planfleet.resume(url, steps=80, run_dir="elsewhere")
    assert train(url, steps=80, resume="auto").summary == elsewhere.summary
    assert_sound(RUN)


def test_files_of_a_checkpoint_that_never_arrived_are_not_taken_for_those_of_the_next(url, writes):
    train(url)
    writes.refused = "manifest.json"
    planfleet.resume(RUN, steps=80)
    writes.refused = ()
    for _ in range(2):
        shutil.rmtree(RUN)
        run = train(url, steps=80, resume="auto", **{"env.kwargs.lengths": [2]})
        assert (run.summary["steps"], checkpoint.finished(RUN)[-1].name) == (80, "000002-80")
        assert_sound(RUN)


def test_an_outage_only_warns_and_resume_catches_up(url, writes, capsys):
    writes.refused = ""
    assert train(url).summary["status"] == "finished"
    assert capsys.readouterr().err.count("is not being mirrored") == 1
    writes.refused = ()
    planfleet.resume(RUN)
    assert "finished" in describe(url)


def test_another_runs_mirror_is_never_overwritten(url, monkeypatch, capsys):
    before = train(url).summary
    with pytest.raises(InputError, match="already holds a run"):
        train(url, run_dir="second")

    def down(_):
        raise Outage("It is down.")

    with monkeypatch.context() as patch:
        patch.setattr(Storage, "contents_soon", down)
        with pytest.raises(RunError, match="It is down"):  # It cannot know that it is the first.
            train(url, run_dir="second", resume="auto")
        train(url, run_dir="second", steps=80)
    assert "holds another run" in capsys.readouterr().err
    assert summary(Path("far/walker"))["steps"] == before["steps"]


def test_a_users_files_are_neither_overwritten_nor_tidied_away(url):
    (own := Path("far/walker/checkpoints/bert/model.bin")).parent.mkdir(parents=True)
    own.touch()
    (metrics := Path("far/walker/metrics.jsonl")).touch()
    with pytest.raises(InputError, match=r"holds metrics\.jsonl"):
        train(url, resume="auto")
    metrics.unlink()
    train(url)
    assert own.exists()


def test_a_copy_does_not_share_the_mirror_but_a_folder_that_has_moved_keeps_it(url):
    shutil.copytree(train(url).dir, "copy")
    with pytest.raises(InputError, match="a run of its own"):
        planfleet.resume("copy", steps=120)
    planfleet.resume("copy", steps=120, checkpoint={"mirror": None})
    Path("runs").mkdir()
    planfleet.resume(RUN.rename("runs/walker"), steps=80)
    assert "last checkpoint: step 80" in describe(url)
    with pytest.raises(InputError, match="holds no run"):
        planfleet.resume(url.replace("/far/", "/fra/"))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("s3://me:hush/hush@bucket/run", "may hold no password"),
        ("az://box/run?sig=hush", "may hold no password"),
        ("s4://bucket/run", "Protocol not known"),
        ("bucket/run", "is no URL"),
        ("{}/run/copy", "outside the run folder"),
    ],
)
def test_a_url_that_cannot_be_used_is_refused(given, message):
    with pytest.raises(InputError, match=message) as raised:
        train(given.format(Path.cwd()))
    assert "hush" not in str(raised.value)
    assert not RUN.exists()


class Seaweed:
    def __init__(self, folder):
        folder.mkdir()
        self._folder, self.secret = folder, secrets.token_hex(16)
        self._ports = {name: free_port() for name in ("master", "volume", "filer", "s3")}
        self.env = {"AWS_ACCESS_KEY_ID": "planfleet", "AWS_SECRET_ACCESS_KEY": self.secret}
        self.env |= {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._ports['s3']}"}
        self.env |= {"AWS_EC2_METADATA_DISABLED": "true"}

    def start(self):
        ports = [f"-{name}.port={port}" for name, port in self._ports.items()]
        ports += [f"-{name}.port.grpc={free_port()}" for name in self._ports]
        ports += "-s3.port.iceberg=0", "-master.telemetry=false"
        self.process = subprocess.Popen(
            [WEED, "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=.", *ports],
            cwd=self._folder,
            env=self.env,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    def kill(self):
        self.process.kill()
        self.process.wait()


def mirrored_steps(url):
    try:
        return Storage(url).contents().steps
    except Outage:
        return -1


@pytest.mark.slow
@pytest.mark.skipif(WEED is None, reason="needs SeaweedFS, which .ci/run installs")
def test_on_s3_a_run_outlives_an_outage_and_then_its_own_folder(tmp_path, monkeypatch):
    server, url = Seaweed(tmp_path / "server"), "s3://runs/walker"
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    words = [f"{key}={value}" for key, value in QUICK.items()]
    words += f"checkpoint.mirror={url}", "checkpoint.every_seconds=2", "env.kwargs.delay=0.01"
    words += "resume=auto", "warmup_steps=40"

    def makes_bucket():
        with contextlib.suppress(Exception):
            return fsspec.filesystem("s3", skip_instance_cache=True).mkdir("runs") or True

    server.start()
    try:
        eventually(makes_bucket)
        with Job("train", *words, "steps=1M") as job:
            eventually(lambda: mirrored_steps(url) > 0)
            (RUN / "notes.bin").write_bytes(bytes(60_000_000))  # The next copy takes a while.
            size = sum(path.stat().st_size for path in tmp_path.glob("server/*.dat"))
            eventually(
                lambda: sum(p.stat().st_size for p in tmp_path.glob("server/*.dat")) > size + 10**6,
                pause=0.001,
            )
            server.kill()
            (RUN / "notes.bin").unlink()
            reached = summary(RUN)["steps"]
            eventually(lambda: "is not being mirrored" in read_log())
            eventually(lambda: summary(RUN)["steps"] > reached + 100)
            server.start()
            eventually(lambda: "has caught up" in read_log())
            reached = summary(RUN)["steps"]
            eventually(lambda: mirrored_steps(url) > reached)
            job.process.kill()
            job.finish()
        *_, before_last, last = checkpoint.finished(RUN)
        assert not any(
            server.secret.encode() in p.read_bytes() for p in RUN.rglob("*.*") if p.is_file()
        )
        shutil.rmtree(RUN)
        assert (saved := mirrored_steps(url)) >= before_last.steps
        done = command("train", *words, f"steps={last.steps + 40}")
        assert f"resuming from step {saved:,}" in done.stdout, done.stderr
        assert_sound(RUN)
        assert "walker: finished" in command("status", url).stdout
    finally:
        server.kill()


def read_log():
    return "".join(path.read_text() for path in RUN.glob("run.log"))
