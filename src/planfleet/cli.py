"""The `planfleet` command. Each command imports what it needs, so that `--help` is instant."""

import contextlib
import io
import json
import signal
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from planfleet.common import streams
from planfleet.common.errors import InputError, RunError
from planfleet.common.loading import without_collecting

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
data_sets = typer.Typer(no_args_is_help=True, help="Data sets in Minari's format.")
app.add_typer(data_sets, name="dataset")

Words = Annotated[
    list[str] | None, typer.Argument(metavar="[FILE.yaml] [KEY=VALUE]...", show_default=False)
]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", show_default=False)
]
RunDir = Annotated[Path, typer.Argument(help="A run folder.", show_default=False)]
RunOrMirror = Annotated[
    str, typer.Argument(help="A run folder, or its mirror's URL.", show_default=False)
]
RunDirs = Annotated[
    list[Path], typer.Argument(metavar="RUN_DIR...", help="Runs, or folders that hold runs.")
]
PolicyPath = Annotated[
    str,
    typer.Argument(help="A policy file, or a run's folder or mirror. policy=best chooses there."),
]
Axis = Literal["steps", "frames", "seconds"]
DataSetId = Annotated[str, typer.Argument(metavar="ID", help="Such as walker/expert-v0.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"planfleet {version('planfleet')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Train agents that plan with a learned world model. Try: planfleet train task=walker-walk"""


@app.command()
def train(words: Words = None) -> None:
    """Train an agent. `planfleet config` shows every setting."""
    with without_collecting():
        from planfleet.deploy import launch

    _run(launch.launch, words)


@app.command()
def resume(run_dir: RunOrMirror, words: Overrides = None) -> None:
    """Go on from a run's last checkpoint, such as: resume runs/walker steps=200k"""
    with without_collecting():
        from planfleet.deploy import launch

    _run(partial(launch.resume, run_dir), words)


@app.command()
def sweep(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the trials' folders.")],
    vary: Annotated[
        list[str],
        typer.Option(metavar="KEY=A,B", help="Values, or log(a,b), uniform(a,b) or int(a,b)."),
    ],
    words: Words = None,
    trials: Annotated[
        int | None, typer.Option(metavar="N", help="Search: draw N settings, in place of the grid.")
    ] = None,
    prune: Annotated[
        bool, typer.Option("--prune", help="Stop settings that do worse than the median.")
    ] = False,
) -> None:
    """Train many runs side by side, such as: sweep task=cup-catch --vary seed=1,2,3 --out runs/cup

    The same command again goes on with those that have not finished.
    """
    from planfleet.commands.sweep.axes import from_words
    from planfleet.commands.sweep.command import sweep

    with _exiting_on_a_signal():
        outcomes = sweep(_settings(words), from_words(vary), out, trials, prune)
    if failed := [folder.name for folder, summary in outcomes if summary.get("status") == "failed"]:
        raise RunError(f"{len(failed)} of {len(outcomes)} trials failed: {' '.join(failed)}")


def _settings(words: list[str] | None) -> list[Any]:
    from planfleet.deploy.settings.sources import from_command_line

    return from_command_line(words or [])


def _own_word(key: str, words: list[str] | None) -> tuple[str | None, list[str]]:
    """The value of a key that a command takes beside the settings, and the other words."""
    own = [word for word in words or [] if word.startswith(f"{key}=")]
    return own[-1].partition("=")[2] if own else None, [w for w in words or [] if w not in own]


def _policy_at(place: str) -> contextlib.AbstractContextManager[Path]:
    from planfleet.deploy.store import policy_file
    from planfleet.deploy.store.mirror.downloading import at_hand

    return at_hand(place, [policy_file.NAME, policy_file.BEST])


def _run(start: Callable[[Any], tuple[Path, object]], words: list[str] | None) -> None:
    from planfleet.deploy.console.output import say

    with _exiting_on_a_signal():
        folder, _ = start(_settings(words))
    say(f"The run is in {folder}")


@contextlib.contextmanager
def _exiting_on_a_signal() -> Iterator[None]:
    from planfleet.deploy.console.signals import Interrupted

    try:
        yield
    except Interrupted as interrupt:
        raise typer.Exit(128 + interrupt.number) from None


@app.command()
def status(run_dir: RunOrMirror) -> None:
    """Show where a run stands, each of its roles, and its bottleneck."""
    from planfleet.commands.status import describe

    print(describe(run_dir))


@app.command(context_settings={"ignore_unknown_options": True})  # So that -1 is a number.
def scale(run_dir: RunDir, actors: Annotated[int, typer.Argument(show_default=False)]) -> None:
    """Set the number of actors in a live run."""
    from planfleet.deploy.store import run_folder
    from planfleet.deploy.store.requests import ask_to_scale

    ask_to_scale(run_folder.existing(run_dir), actors)
    print(f"The run is going to actors.count={actors}.")


@app.command()
def doctor(words: Words = None) -> None:
    """Check this machine, and the cluster in RAY_ADDRESS or ray.address, and say what to mend.

    It checks the versions, the GPU, the compiler, rendering and shared memory.
    """
    from planfleet.commands.doctor import examine
    from planfleet.deploy.settings.resolve import resolve

    problems = 0
    for finding in examine(resolve(_settings(words))):
        print(finding, flush=True)
        problems += finding.level == "problem"
    raise typer.Exit(1 if problems else 0)


@app.command()
def config(words: Words = None) -> None:
    """Print the settings that `train` would use here, as commented YAML."""
    from planfleet.deploy.settings.render import render
    from planfleet.deploy.startup.preflight import resolve_here

    with streams.printing_to_stderr():
        resolved = resolve_here(_settings(words))
    print(render(resolved), end="")


@app.command()
def tasks() -> None:
    """List the tasks that come with planfleet."""
    from planfleet.actors.envs.catalog import gymnasium_ids
    from planfleet.actors.envs.suites.control_suite import install_hint, task_names

    print(f"# {install_hint() or 'dm_control'}", *sorted(task_names()), "", sep="\n")
    print("# Gymnasium", *gymnasium_ids(), sep="\n")
    print("\n# Once installed: Meta-World as mw-reach and so on, MyoSuite as myo-reach and so on")
    print("# Once installed: maniskill:ID, mjlab:ID, envpool:ID and playground:ID")
    print("# TD-MPC2's lists of tasks: mt30, and with Meta-World mt80")
    print("# Your own: task=module:factory, or module:Id-v0 for an id that the module registers")


@app.command("eval")
def evaluate(
    path: PolicyPath,
    words: Overrides = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Play episodes with a trained policy, such as: eval runs/walker video=walker.mp4"""
    from planfleet.commands import evaluate
    from planfleet.deploy.store.files import user_path

    which, words = _own_word("policy", words)
    file, words = _own_word("video", words)
    settings, video = _settings(words), None if file is None else user_path(file)
    with streams.printing_to_stderr(), _policy_at(path) as place:
        result = evaluate.evaluate(place, settings, video, which)
    print(json.dumps(result.as_json()) if as_json else result)


@app.command()
def export(
    path: PolicyPath,
    out: Annotated[Path, typer.Argument(metavar="OUT.onnx", show_default=False)],
    words: Overrides = None,
) -> None:
    """Write a policy, planner and all, as one ONNX file. tdmpc2.plan=false gives the bare one.

    Of a team it writes the actor of one agent. Where their spaces differ, agent=NAME says whose.
    """
    from planfleet.commands.export.command import export

    which, words = _own_word("policy", words)
    agent, words = _own_word("agent", words)
    with _policy_at(path) as place:
        print(export(place, out, _settings(words), which, agent))


@data_sets.command("export")
def export_replay(
    run_dir: RunDir,
    name: DataSetId,
    words: Annotated[list[str] | None, typer.Argument(metavar="[task=TASK]")] = None,
) -> None:
    """Write the episodes of a run's last checkpoint as a data set."""
    from planfleet.commands.datasets.export import export_replay

    print(export_replay(run_dir, name, _settings(words)))


@data_sets.command("import-tdmpc2")
def import_tdmpc2_data(
    namespace: Annotated[str, typer.Argument(help="Each task's id is NAMESPACE/TASK-v0.")],
    words: Annotated[list[str], typer.Argument(metavar="FILE.pt... task=TASKS")],
) -> None:
    """Convert the TD-MPC2 authors' offline data, such as: import-tdmpc2 mt30 *.pt task=mt30"""
    from planfleet.commands.datasets.import_tdmpc2 import import_data

    files = [word for word in words if word.endswith(".pt") or "=" not in word]
    settings = _settings([word for word in words if word not in files])
    print(import_data(namespace, list(map(Path, files)), settings))


@app.command()
def collect(
    path: PolicyPath,
    name: DataSetId,
    words: Annotated[list[str] | None, typer.Argument(metavar="episodes=N [KEY=VALUE]...")] = None,
) -> None:
    """Record a policy as a data set, such as: collect runs/walker expert-v0 episodes=100"""
    from planfleet.commands.datasets.collect import collect

    which, words = _own_word("policy", words)
    with _exiting_on_a_signal(), _policy_at(path) as place:
        writer, returns = collect(place, name, words, which)
    print(f"{writer} Their mean return is {sum(returns) / len(returns):.2f}.")


@app.command("import-tdmpc2")
def import_tdmpc2(
    file: Annotated[Path, typer.Argument(metavar="FILE.pt", show_default=False)],
    out: Annotated[Path, typer.Argument(help="The policy file to write.", show_default=False)],
    words: Annotated[list[str] | None, typer.Argument(metavar="task=TASK [KEY=VALUE]...")] = None,
) -> None:
    """Make a policy file of a checkpoint that the TD-MPC2 authors' code wrote."""
    from planfleet.commands.import_tdmpc2 import import_tdmpc2

    print(import_tdmpc2(file, out, _settings(words)))


@app.command()
def plot(
    run_dirs: RunDirs,
    out: Annotated[Path, typer.Option(metavar="FILE.png", help="A .png, .pdf or .svg file.")],
    x: Annotated[Axis, typer.Option(help="The x axis: steps, frames or seconds.")] = "steps",
    tag: Annotated[str, typer.Option(help="The metric on the y axis.")] = "eval/return",
    reference: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Other methods' curves.")
    ] = None,
    iqm: Annotated[
        bool, typer.Option("--iqm", help="Draw the interquartile mean, with its 95% interval.")
    ] = False,
) -> None:
    """Plot the return of runs. Those that differ only in their seed share a line and a band."""
    from planfleet.commands.results.figure import plot

    plot(run_dirs, out, x, tag, reference, iqm)
    print(f"Wrote {out}")


@app.command()
def compare(
    run_dirs: RunDirs,
    score: Annotated[
        float | None, typer.Option(help="Add the steps and seconds until this is reached.")
    ] = None,
    tag: Annotated[str, typer.Option(help="The metric to compare.")] = "eval/return",
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Write it there too.")
    ] = None,
) -> None:
    """Print a row of results for each setting. Runs that differ only in their seed share one."""
    from planfleet.commands.results.table import compare
    from planfleet.deploy.console.notices import showing_notices

    with showing_notices():
        print(compare(run_dirs, tag, score, csv))


def main() -> None:
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # It asks for a checkpoint, and may come early.
    streams.fill_missing()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Not every locale has a ×.
    try:
        app(prog_name="planfleet")
    except (InputError, RunError) as error:
        with streams.forgiving():
            print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
