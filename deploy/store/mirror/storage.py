"""The files at an fsspec URL, by their names within the run folder."""

import contextlib
import os
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from planfleet.common.errors import InputError, RunError, require_extra
from planfleet.deploy.settings.urls import is_url, refuse_credentials
from planfleet.deploy.store import identity
from planfleet.deploy.store.checkpoint import FOLDER, MANIFEST, read_manifest
from planfleet.deploy.store.files import Damaged
from planfleet.deploy.store.manifest import Manifest
from planfleet.deploy.store.run_folder import CONFIG

T = TypeVar("T")

_ANSWER_SECONDS = 10.0
_OWN_NAME = re.compile(
    rf"[^./][^/]*|{FOLDER}/(replay/\d+-\d+-\d+\.safetensors|\d+-\d+/(learner\.safetensors|{MANIFEST}))"
)
"""Others are a user's, and are neither fetched nor deleted."""


class Outage(RunError):
    """The storage does not answer, or refuses."""


class Contents(NamedTuple):
    """What a mirror holds."""

    run_id: str | None
    names: set[str]
    manifests: dict[str, Manifest]
    """By their checkpoints' names."""

    @property
    def holds_run(self) -> bool:
        return CONFIG in self.names

    @property
    def is_taken(self) -> bool:
        """By a run, or by a user's files. A first copy that was cut short may be replaced."""
        return self.holds_run or (self.run_id is None and bool(self.names))

    @property
    def steps(self) -> int:
        """Those of its last checkpoint, or -1."""
        return max((manifest.steps for manifest in self.manifests.values()), default=-1)


class Storage:
    """Its methods raise `Outage`, or `FileNotFoundError` for a file that is not there."""

    def __init__(self, url: str) -> None:
        """It checks the URL, and connects later."""
        import fsspec

        refuse_credentials(url)
        self.url = url.rstrip("/")
        if not is_url(url) and not url.startswith(("/", "~")):
            raise InputError(f"The mirror {url} is no URL, such as s3://bucket/run, or full path.")
        for protocol in re.findall(r"([\w+-]+)://", url):
            if protocol == "s3":
                require_extra("s3", "A mirror on S3", "s3fs")
            try:
                fsspec.get_filesystem_class(protocol)
            except (ValueError, ImportError) as error:
                raise InputError(f"The mirror {url} cannot be used: {error}.") from None

    def check_apart_from(self, folder: os.PathLike[str]) -> None:
        own = Path(self.url.removeprefix("file://")).expanduser()
        if own.is_absolute() and own.resolve().is_relative_to(Path(folder).resolve()):
            raise InputError(f"The mirror {self.url} must lie outside the run folder.")

    def contents(self) -> Contents:
        run_id, manifests = None, {}
        with contextlib.suppress(FileNotFoundError, Damaged):  # A listing may hide an outage.
            run_id = identity.parse(self.read(identity.NAME), Path(identity.NAME))
        paths = self._ask(lambda fs, root: [p.partition(f"{root}/")[2] for p in fs.find(root)])
        names = set(filter(_OWN_NAME.fullmatch, paths))
        for path in map(Path, names):
            if path.name == MANIFEST and path.parent.name:
                with contextlib.suppress(FileNotFoundError, Damaged):
                    manifests[path.parent.name] = read_manifest(self.read(str(path)), path)
        return Contents(run_id, names, manifests)

    def contents_soon(self) -> Contents:
        return self.soon(self.contents)

    def entries(self) -> set[str]:
        """The files and folders at its top."""
        with contextlib.suppress(FileNotFoundError):
            return self._ask(lambda fs, root: {Path(p).name for p in fs.ls(root, detail=False)})
        return set()

    def soon(self, question: Callable[[], T]) -> T:
        """For a command that waits for the answer. A client may retry for minutes."""
        answer = Future[T]()

        def ask() -> None:
            try:
                answer.set_result(question())
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=ask, daemon=True).start()
        try:
            return answer.result(_ANSWER_SECONDS)
        except TimeoutError:
            raise Outage(
                f"The mirror {self.url} gave no answer in {_ANSWER_SECONDS:.0f} s."
            ) from None

    def read(self, name: str) -> bytes:
        return self._ask(lambda fs, root: fs.cat_file(f"{root}/{name}"))

    def write(self, name: str, data: bytes) -> None:
        """The file appears whole. In a cloud's store, whose clients are asynchronous, all do."""

        def put(fs: Any, root: str) -> None:
            if fs.async_impl:
                fs.pipe_file(f"{root}/{name}", data)
            else:
                fs.makedirs(f"{root}/{name}".rpartition("/")[0], exist_ok=True)
                fs.pipe_file(f"{root}/.partial", data)
                fs.mv(f"{root}/.partial", f"{root}/{name}")

        try:
            self._ask(put)
        except FileNotFoundError as error:  # It is the bucket that is missing.
            raise self._outage(error) from None

    def remove(self, name: str) -> None:
        def remove(fs: Any, root: str) -> None:
            fs.rm_file(path := f"{root}/{name}")
            if not fs.async_impl:
                with contextlib.suppress(OSError):  # Unless it is empty, it stays.
                    fs.rmdir(path.rpartition("/")[0])

        with contextlib.suppress(FileNotFoundError):
            self._ask(remove)

    @cached_property
    def _place(self) -> tuple[Any, str]:
        import fsspec

        return fsspec.url_to_fs(self.url, skip_instance_cache=True)

    def _ask(self, question: Callable[[Any, str], T]) -> T:
        try:
            fs, root = self._place
            fs.invalidate_cache()
            return question(fs, root)
        except FileNotFoundError:
            raise
        except Exception as error:  # Each client has errors of its own.
            vars(self).pop("_place", None)  # Its connection may be dead.
            raise self._outage(error) from None

    def _outage(self, error: Exception) -> Outage:
        return Outage(f"The mirror {self.url} cannot be used ({type(error).__name__}: {error}).")
