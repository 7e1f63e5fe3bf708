"""Lets a role say that it is busy with something long, so that it is not taken for hung."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

listeners: list[Callable[[bool], object]] = []
"""Each is told True when a pause of this process begins, and False when it ends."""


@contextmanager
def announced() -> Iterator[None]:
    for listener in listeners:
        listener(True)
    try:
        yield
    finally:
        for listener in listeners:
            listener(False)
