import shutil
from pathlib import Path

import pytest

from planfleet.commands import doctor
from planfleet.common import machine


def test_each_thing_that_is_wrong_comes_with_its_fix(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("MUJOCO_GL", "no-such-back-end")
    monkeypatch.setattr(doctor, "_ENOUGH_SHARED_BYTES", 10**18)
    monkeypatch.setattr(doctor.metadata, "requires", lambda _: ["numpy<1", "absent", "torch"])
    _, *versions = doctor.versions()
    found = [*versions, doctor.compiler(), doctor.rendering(), doctor.shared_memory()]
    found += doctor.cluster("127.0.0.1:0")
    assert [finding.level for finding in found] == ["problem"] * 2 + ["note"] * 3 + ["problem"]
    fixes = ["'numpy<1'", "'absent'", "g++", "MUJOCO_GL=egl", "--shm-size", "ray status"]
    for finding, fix in zip(found, fixes, strict=True):
        assert fix in str(finding).partition("Fix: ")[2]


def test_a_driver_that_torch_cannot_use_is_a_problem(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(shutil, "which", lambda name: name)
    found = doctor.gpu()
    assert found.level == "problem"
    assert "driver 580" in found.fix


@pytest.mark.parametrize(
    ("files", "cpus"),
    [
        ({"cpu.max": "200000 100000"}, 2),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "150000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_container_on_a_large_host_counts_its_own_cpus(files, cpus, monkeypatch):
    Path("cpu").mkdir()
    for name, text in files.items():
        Path(name).write_text(text)
    Path("own").write_text("1:cpu,cpuacct:/docker/abc\n0::/\n")
    monkeypatch.setattr(machine, "_OWN_CGROUPS", Path("own"))
    monkeypatch.setattr(machine, "_CGROUP", Path())
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64))
    assert machine.cpu_count() == cpus


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::", "slurm/job/memory.max"), ("4:memory:", "memory/slurm/job/memory.limit_in_bytes")],
)
def test_a_jobs_memory_is_that_of_a_cgroup_above_its_own(line, file, monkeypatch):
    (step := Path(file).parent / "step").mkdir(parents=True)
    (step / Path(file).name).write_text("max")
    Path(file).write_text("8000000\n")
    Path("own").write_text(f"{line}/slurm/job/step\n")
    monkeypatch.setattr(machine, "_OWN_CGROUPS", Path("own"))
    monkeypatch.setattr(machine, "_CGROUP", Path())
    assert machine.memory_bytes() == 8_000_000
