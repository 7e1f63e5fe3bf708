"""The parts of the reference that are made from the code, each after its page's own introduction.

To write them again: ./run python -m tests.reference_pages
"""

import ast
import inspect
import itertools
import re
from pathlib import Path

import typer.main

import planfleet
from planfleet import methods
from planfleet.algorithms.registry import ALGORITHMS
from planfleet.cli import app
from planfleet.common.settings import Settings
from planfleet.deploy.settings.render import shown_value
from planfleet.deploy.settings.schema import RunConfig

FOLDER = Path(__file__).parents[1] / "docs/reference"
MARK = "<!-- The rest is made from the code: ./run python -m tests.reference_pages -->\n"


def settings(group, name=""):
    prefix = f"{name}." if name else ""
    yield f"### `{name}`" if name else "### The run"
    rows, subgroups = ["| Key | Default | Meaning |", "|---|---|---|"], {}
    for key, field in type(group).model_fields.items():
        if isinstance(value := getattr(group, key), Settings):
            subgroups[key] = value
        else:
            meaning = " ".join(field.description.split())
            rows.append(f"| `{prefix}{key}` | `{shown_value(group, key)}` | {meaning} |")
    yield "\n".join(rows)
    for key, subgroup in subgroups.items():
        yield from settings(subgroup, prefix + key)


def all_settings():
    yield from settings(RunConfig())
    for name, algorithm in ALGORITHMS.items():
        yield from settings(algorithm(), name)


def commands(group=None, path=""):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{name} ")
            continue
        yield f"## `{path}{name}`"
        yield (
            f"```\nplanfleet {path}{name} {' '.join(map(usage, command.params))}".rstrip() + "\n```"
        )
        yield inspect.cleandoc(command.help)
        if lines := [describe(param) for param in command.params if param.help]:
            yield "\n".join(lines)


def usage(param):
    if param.param_type_name == "argument":
        return param.metavar or param.name.upper()
    value = param.metavar or param.name.upper()
    text = param.opts[0] if param.is_flag else f"{param.opts[0]} {value}"
    return text if param.required else f"[{text}]"


def describe(param):
    name = usage(param) if param.param_type_name == "argument" else param.opts[0]
    return f"- `{name}`: {param.help}" + f" The default is `{param.default}`." * bool(param.default)


def python():
    for name in sorted(planfleet.__all__, key=lambda name: name[0].isupper()):
        yield from documented(
            f"## `{name}`", f"planfleet.{name}", thing := getattr(planfleet, name)
        )
        for member, value in vars(thing).items() if inspect.isclass(thing) else ():
            if inspect.isfunction(value) and not member.startswith("_"):
                yield from documented(f"### `{name}.{member}`", member, value)


def documented(heading, name, thing):
    yield heading
    if inspect.isfunction(thing):
        signature = inspect.signature(thing)
        own = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
        bare = inspect.Signature([parameter for parameter in own if parameter.name != "self"])
        yield f"```python\n{name}{bare}\n```"
    # Its first line is not indented, so an example at the start of the rest would lose its indent.
    yield re.sub(r"(?m)^ *(planfleet\.\w+\(.*)$", r"```python\n\1\n```", inspect.getdoc(thing))


PUBLIC = {
    "Algorithm": "presets cpu_preset gpu_preset acting_keys fixed_keys has_critic check_task "
    "without_planner data_needs make_policy make_updater",
    "TDMPC2": "make_encoder make_heads extra_losses planner_cost",
    "TaskSpec": "obs action episode_steps frame_stack masked stack_values images",
    "RewardStream": "strength discount lr batch_size epochs is_novelty needs_demonstrations "
    "normalizes make_model",
    "Compute": "device",
    "ClippedAdam": "__init__ minimize state load_state",
    **dict.fromkeys(["ArraySpec", "PlaNet", "SAC", "PPO", "POCA"], ""),
}
"""The members that are promised, of those classes that have others too."""


def members(kind):
    """Each one's name, form and docstring, as the source of the class and its bases has them."""
    for own in reversed(kind.__mro__):
        if own.__module__.startswith("planfleet"):
            body = ast.parse(inspect.getsource(own)).body[0].body
            for node, after in itertools.zip_longest(body, body[1:]):
                if isinstance(node, ast.AnnAssign):
                    text = after.value.value if isinstance(after, ast.Expr) else ""
                    yield node.target.id, node.target.id, text
                elif isinstance(node, ast.FunctionDef):
                    names = ", ".join(argument.arg for argument in node.args.args[1:])
                    is_property = "property" in map(ast.unparse, node.decorator_list)
                    called = kind.__name__ if node.name == "__init__" else node.name
                    form = node.name if is_property else f"{called}({names})"
                    yield node.name, form, ast.get_docstring(node) or ""


def method_parts():
    for name in sorted(methods.__all__, key=lambda name: (name[0].islower(), name.lower())):
        yield from documented(f"## `{name}`", name, thing := getattr(methods, name))
        rows = {}
        for member, form, text in members(thing) if inspect.isclass(thing) else ():
            if member in PUBLIC[name].split() if name in PUBLIC else not member.startswith("_"):
                rows.setdefault(member, f"| `{form}` | {' '.join(text.split())} |")
        if rows:
            yield "\n".join(["| Member | Meaning |", "|---|---|", *rows.values()])


MAKERS = {"settings.md": all_settings, "commands.md": commands, "python.md": python}
MAKERS["methods.md"] = method_parts


def current(name):
    introduction = (FOLDER / name).read_text(encoding="utf-8").partition(MARK)[0]
    return f"{introduction}{MARK}\n" + "\n\n".join(MAKERS[name]()) + "\n"


if __name__ == "__main__":
    for page in MAKERS:
        (FOLDER / page).write_text(current(page), encoding="utf-8")
