"""What the user sees during a run: a live display on a terminal or in a notebook, else lines."""

import html
from datetime import timedelta
from typing import Any, NamedTuple

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from planfleet.deploy.console.output import say

_PLAIN_EVERY_SECONDS = 10.0


class Status(NamedTuple):
    """What the progress display shows at one moment."""

    phase: str
    seconds: float
    steps: int
    total_steps: int
    train_return: float | None
    eval_return: float | None
    steps_per_second: float
    updates_per_second: float
    seconds_left: float | None
    bottleneck: str | None
    unit: str = "steps"
    by_rollouts: bool = False

    @property
    def advice(self) -> str | None:
        if self.bottleneck == "actors":
            return "raise actors.count if there are spare cores, or make acting cheaper"
        if self.bottleneck != "learner":
            return None
        if self.by_rollouts:
            return "more actors cannot help; a GPU, a smaller preset or fewer epochs would"
        return "actors wait; lower updates_per_step and raise steps to put them to use"

    def parts(self) -> list[str]:
        left = "-" if self.seconds_left is None else _clock(self.seconds_left)
        return [
            f"{self.phase}  {self.steps:,}/{self.total_steps:,} {self.unit}",
            f"return {_number(self.train_return)}  eval {_number(self.eval_return)}",
            f"{self.steps_per_second:,.0f} steps/s  {self.updates_per_second:,.0f} updates/s",
            f"{_clock(self.seconds)} elapsed  {left} left",
        ]


class Progress:
    """The progress display."""

    def __init__(self) -> None:
        console = Console()
        self._in_notebook = console.is_jupyter
        is_live = console.is_interactive and not self._in_notebook
        self._live = Live(console=console, auto_refresh=False) if is_live else None
        self._output: Any = None
        self._printed: Status | None = None

    def show(self, status: Status) -> None:
        if self._in_notebook:
            self._show_in_notebook(status)
            return
        if self._live is not None:
            steps, returns, speed, clock = status.parts()
            advice = status.advice
            lines = Group(
                ProgressBar(total=status.total_steps, completed=status.steps, width=60),
                Text(f"\n{steps}  {clock}\n{returns}  {speed}"),
                Text(f"bottleneck: {status.bottleneck} ({advice})" if advice else "", style="dim"),
            )
            self._live.start()
            self._live.update(lines, refresh=True)
            return
        last = self._printed
        if (
            not last
            or last.phase != status.phase
            or status.seconds - last.seconds >= _PLAIN_EVERY_SECONDS
        ):
            self._printed = status
            say(" | ".join([*status.parts(), f"bottleneck: {status.bottleneck or '-'}"]))

    def close(self) -> None:
        if self._live is not None:
            self._live.stop()

    def _show_in_notebook(self, status: Status) -> None:
        """One output of the cell, which is replaced each time."""
        from IPython.display import display

        text = " | ".join(status.parts())
        text += f"\nbottleneck: {status.bottleneck} ({status.advice})" * bool(status.advice)
        bar = f'<progress value="{status.steps}" max="{status.total_steps}"></progress>'
        forms = {"text/plain": text, "text/html": f"{bar}<pre>{html.escape(text)}</pre>"}
        if self._output is None:
            self._output = display(forms, raw=True, display_id=True)
        else:
            self._output.update(forms, raw=True)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}" if abs(value) >= 10 else f"{value:.3g}"


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
