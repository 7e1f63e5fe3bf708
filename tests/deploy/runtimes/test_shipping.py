import sys
from pathlib import Path

import pytest

from planfleet import InputError
from planfleet.deploy.runtimes.on_ray import cluster, code_archive, shipping
from planfleet.deploy.settings.resolve import resolve
from planfleet.deploy.settings.sources import from_mapping


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(sys, "path", sys.path.copy())
    names = [
        "arm.py",
        "build/sim.so",
        ".git/HEAD",
        "runs/a/policy",
        "out/metrics.jsonl",
        "env/pyvenv.cfg",
    ]
    for name in names:
        Path("project", name).parent.mkdir(parents=True, exist_ok=True)
        Path("project", name).write_text("# " + name)
    Path("project/.gitignore").write_text("build/")
    Path("project/build/sim.so").chmod(0o755)
    Path("project/loop").symlink_to(".")
    monkeypatch.chdir("project")


def packed(task, **settings):
    return shipping.Shipment.packed(resolve(from_mapping({"task": task, **settings}))).archives


def test_code_and_built_files_travel_but_runs_and_environments_do_not():
    folder = packed("arm:make")[0].unpack()
    files = {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
    assert files == {"arm.py", "build/sim.so"}
    assert (folder / "build/sim.so").stat().st_mode & 0o111


@pytest.mark.parametrize(
    "name", ["Pendulum-v1", "gymnasium.envs:Pendulum-v1", "only_on_workers:make"]
)
def test_what_is_installed_or_absent_is_not_sent(name):
    assert packed(name) == ()


def test_a_wrappers_folder_travels_too_after_the_tasks():
    Path("../elsewhere").mkdir()
    Path("../elsewhere/shaping.py").touch()
    sys.path.append(str(Path("../elsewhere").resolve()))
    first, second = (own.unpack() for own in packed("arm:make", env={"wrappers": "shaping:Bonus"}))
    assert (first / "arm.py").exists()
    assert (second / "shaping.py").exists()


def test_what_is_only_in_memory_takes_the_notebooks_folder_along(monkeypatch):
    monkeypatch.delattr(sys.modules["__main__"], "__file__", raising=False)
    assert (packed(lambda: None)[0].unpack() / "arm.py").exists()


def test_a_folder_that_is_too_large_is_refused(monkeypatch):
    monkeypatch.setattr(code_archive, "_MAX_BYTES", 10)
    with pytest.raises(InputError, match=r"too much to send.*ray\.ship_code=false"):
        packed("arm:make")


def test_a_run_on_a_pods_own_disk_is_refused(monkeypatch):
    shipping.check_lasting(Path("/home/runs/a"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "192.0.2.1")
    monkeypatch.setenv("RAY_CLUSTER_NAME", "planfleet")
    shipping.check_lasting(Path("/dev/shm/a"))
    with pytest.raises(InputError, match="persistent volume"):
        shipping.check_lasting(Path("/no-volume/a"))


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("ray://head:10001", "use `ray job submit`"),
        ("head", "not the address"),
        ("127.0.0.1:0", "Cannot reach"),
    ],
)
def test_a_wrong_address_is_refused_at_once(address, message):
    with pytest.raises(InputError, match=message), cluster.joined(address):
        pass
