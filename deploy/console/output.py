"""Lines, tables and progress bars."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from rich import progress

from planfleet.common import streams


@contextlib.contextmanager
def counting(what: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
    """A bar, and what moves it on. Where there is no terminal, it shows once at its end."""
    columns = what, progress.BarColumn(), progress.MofNCompleteColumn(), unit
    bar = progress.Progress(*columns, progress.TimeRemainingColumn(elapsed_when_finished=True))
    task = bar.add_task(what, total=total)
    bar.start()
    try:
        yield lambda count: bar.advance(task, count)
    finally:
        bar.stop()


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def say(line: str) -> None:
    with streams.forgiving():
        print(line, flush=True)
