import os

import pytest

from planfleet import InputError
from planfleet.algorithms import compiling
from planfleet.algorithms.compiling import compiled
from planfleet.algorithms.kernels import build, rows
from planfleet.common.protocols import Compute

AUTO = Compute(compile="auto")


def forget():
    rows.load.cache_clear()
    compiling._built.cache_clear()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """As in a new process, on a new machine."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    forget()
    yield tmp_path / f"planfleet-kernels-{os.getuid()}"
    forget()


def test_kernels_are_built_once_and_serve_only_the_compiled_function(cache):
    assert not compiled(rows.in_use, Compute(compile=False))()
    assert not cache.exists()
    assert compiled(rows.in_use, AUTO)()
    assert not rows.in_use()

    [library] = cache.glob("*.so")
    first = library.stat()
    forget()
    assert compiled(rows.in_use, AUTO)()
    assert (library.stat().st_ino, library.stat().st_mtime) == (first.st_ino, first.st_mtime)


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_without_a_working_compiler_auto_is_plain_and_true_is_refused(
    compiler, monkeypatch, caplog
):
    monkeypatch.setenv("CXX", compiler)
    assert not any(compiled(rows.in_use, AUTO)() for _ in range(3))
    [line] = caplog.messages
    assert compiler in line
    with pytest.raises(InputError, match=compiler):
        compiled(rows.in_use, Compute(compile=True))


def test_no_code_is_loaded_from_a_folder_that_others_can_write_to(cache, caplog):
    cache.mkdir()
    cache.chmod(0o777)
    assert not compiled(rows.in_use, AUTO)()
    assert f"others can write to {cache}" in caplog.text


def test_a_damaged_library_is_built_again():
    build._built(build._SOURCES).write_bytes(b"")
    assert compiled(rows.in_use, AUTO)()
