"""Reads settings from a file, the command line or keywords, and remembers where each was set."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_origin

import yaml
from pydantic.fields import FieldInfo

from planfleet.algorithms.registry import ALGORITHMS
from planfleet.common.errors import InputError
from planfleet.common.protocols import Algorithm
from planfleet.common.references import Objects, is_code
from planfleet.common.settings import fields_by_key
from planfleet.deploy.settings import code, dialect, hints, plug_ins
from planfleet.deploy.settings.schema import RunConfig, all_fields

_MOST_VALUES = 10_000_000
TYPED_AGAIN = "as typed"
"""The origin of a setting that repeats a run's stored value."""


@dataclass(frozen=True)
class Setting:
    """One key with its value, and where it was given."""

    key: str
    value: Any
    origin: str = ""
    """A file and line. Empty for the command line and keywords."""
    objects: Objects = field(default_factory=dict, compare=False)
    """What the value names that is only in memory."""
    trusted: bool = True
    """False for what a policy file alone says, which may be a stranger's."""

    def error(self, problem: str) -> InputError:
        return InputError(
            f"{self.origin}: {problem}" if self.origin not in ("", TYPED_AGAIN) else problem
        )


def from_command_line(words: Sequence[str]) -> list[Setting]:
    """`key=value` words, of which the first may be a settings file instead."""
    settings = []
    for position, word in enumerate(words):
        key, equals, text = word.partition("=")
        if position == 0 and (not equals or os.path.isfile(word)):  # noqa: PTH113 (never raises)
            if not word.endswith((".yaml", ".yml")) and not os.path.exists(word):  # noqa: PTH110
                raise InputError(f"{word} is no settings file. Did you mean task={word}?")
            settings += from_given_file(Path(word))
        elif not equals or not key:
            raise InputError(f"{word} is not a setting: write key=value, with no spaces around =.")
        elif _is_text(key):
            settings.append(Setting(key, None if text == "null" else text))
        elif "#" in text and not text.startswith(("'", '"', "[", "{")):  # It starts no comment.
            settings += from_mapping({key: text})
        else:
            try:
                settings += from_mapping({key: yaml.load(text, dialect.Loader)})
            except yaml.YAMLError as error:
                problem = getattr(error, "problem", error)
                raise InputError(f"{word[:200]}: cannot read the value: {problem}.") from None
    return settings


def from_mapping(values: Mapping[str, Any], origin: str = "") -> list[Setting]:
    """Keys may be nested or dotted."""
    for key, value in values.items():
        _check_size(key, value)
    fields = all_fields()
    return [found for key in values for found in _flatten(key, values[key], origin, fields)]


def with_default_algorithm(settings: Sequence[Setting], is_team: bool) -> Sequence[Setting]:
    """POCA is a team's. Before the task is known, it is also that of whoever types its keys."""
    if any(own.key == "algorithm" for own in settings):
        return settings
    is_meant = is_team or any(own.key.startswith("poca.") and not own.origin for own in settings)
    return [Setting("algorithm", "poca", TYPED_AGAIN), *settings] if is_meant else settings


def with_algorithm(settings: Sequence[Setting]) -> tuple[type[Algorithm], list[Setting]]:
    """The algorithm that they name, and the settings with all its keys read.

    Until the algorithm is known, a key that is not may still be one of a plug-in's.
    """
    default = Setting("algorithm", RunConfig.model_fields["algorithm"].default)
    named = next((own for own in reversed(settings) if own.key == "algorithm"), default)
    if not named.trusted and is_code(str(named.value)):
        raise InputError(
            f"This policy's algorithm is the code {named.value}, which a file alone may not run. "
            f"If you trust it, add algorithm={named.value}."
        )
    try:
        algorithm = plug_ins.find(named.value, named.objects)
    except InputError as error:
        raise named.error(str(error)) from error.__cause__
    fields, read = all_fields(algorithm), list[Setting]()
    for own in settings:
        if own.key in fields:
            read.append(own)
        else:
            found = _flatten(own.key, own.value, own.origin, fields, defers=False)
            read += [replace(one, trusted=own.trusted) for one in found]
    return algorithm, read


def objects_of(settings: Sequence[Setting]) -> dict[str, Any]:
    return {name: own for setting in settings for name, own in setting.objects.items()}


def stored_group(stored: Sequence[Setting]) -> str | None:
    """The name that a run's or a policy's algorithm has its settings under. It imports nothing."""
    groups = (setting.key.partition(".")[0] for setting in stored)
    return next((group for group in groups if group not in RunConfig.model_fields), None)


def _check_size(key: str, value: Any) -> None:
    """Python's containers may hold themselves, or the same one many times over."""
    sizes = dict[int, int]()

    def size(own: Any, depth: int) -> int:
        if depth > dialect.MOST_DEPTH:
            raise InputError(f"{str(key)[:60]} nests deeper than {dialect.MOST_DEPTH} levels.")
        if isinstance(own, Mapping | list | tuple | set) and id(own) not in sizes:
            inner = own.values() if isinstance(own, Mapping) else own
            sizes[id(own)] = sum(size(each, depth + 1) for each in inner)
        return 1 + sizes.get(id(own), 0)

    if size(value, str(key).count(".")) > _MOST_VALUES:
        raise InputError(f"{key} holds more than {_MOST_VALUES:,} values.")


def from_given_file(path: Path) -> list[Setting]:
    """A run's own file repeats that run, whatever its preset has become."""
    settings = from_file(path)
    is_stored = path.name == "config.yaml" and path.with_name("summary.json").exists()
    return as_trained(settings) if is_stored else settings


def as_trained(stored: Sequence[Setting]) -> list[Setting]:
    """Adds the keys that planfleet has gained since, so that today's preset decides nothing.

    Each takes its field's default, which is therefore always what planfleet did without it.
    """
    given = {setting.key: setting for setting in stored}
    if (named := given.get("algorithm")) is None:
        return list(stored)
    group = stored_group(stored) if is_code(name := str(named.value)) else name
    if group not in ALGORITHMS:
        return list(stored)
    algorithm, fields = ALGORITHMS[group], all_fields()
    keys = [*fields_by_key(algorithm, f"{group}.")]
    presets = algorithm.presets.values()
    keys += [key for preset in presets for key in preset if key.startswith(("env.", "replay."))]
    lacking = [key for key in dict.fromkeys(keys) if key not in given]
    return [*(Setting(key, fields[key].get_default(), named.origin) for key in lacking), *stored]


def from_file(path: Path) -> list[Setting]:
    text = dialect.read_text(path)
    try:
        loader = dialect.Loader(text)
        root = loader.get_single_node()
        if root is not None and not isinstance(root, yaml.MappingNode):
            raise InputError(f"{path} must hold `key: value` lines, such as `task: walker-walk`.")
        return list(_walk(loader, root, "", path, {})) if root else []
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        number = mark.line if mark else 0
        line = "".join(text.splitlines()[number : number + 1])
        problem = "YAML takes spaces, not tabs" if "\t" in line else error.problem
        raise InputError(f"{path}, line {number + 1}: {problem}: {line.strip()[:200]}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not YAML: {str(error).splitlines()[0]}") from None


def _walk(
    loader: dialect.Loader, node: yaml.MappingNode, prefix: str, path: Path, lines: dict[str, int]
) -> Iterator[Setting]:
    loader.flatten_mapping(node)
    for key_node, value_node in node.value:
        key, line = f"{prefix}{key_node.value}", key_node.start_mark.line + 1
        origin = f"{path}, line {line}"
        if key in lines:
            raise InputError(f"{origin}: {key} is given twice, here and on line {lines[key]}.")
        lines[key] = line
        if isinstance(value_node, yaml.MappingNode) and _is_group(key, all_fields()):
            yield from _walk(loader, value_node, f"{key}.", path, lines)
            continue
        value = loader.construct_object(value_node, deep=True)
        if isinstance(value_node, yaml.ScalarNode) and value is not None and _is_text(key):
            value = value_node.value  # A folder named 007 or 1e3 keeps its name.
        yield from from_mapping({key: value}, origin)


def _flatten(
    key: str, value: Any, origin: str, fields: Mapping[str, FieldInfo], defers: bool = True
) -> Iterator[Setting]:
    """If it `defers`, what may be a plug-in's key or group is left for `with_algorithm`."""
    given, (group, dot, _) = Setting(key, value, origin), str(key).partition(".")
    if key in fields:
        text, objects = code.as_text(key, value)
        yield Setting(key, text, origin, objects)
    elif _is_group(key, fields):
        if not isinstance(value, Mapping | None):
            example = next(name for name in fields if name.startswith(f"{key}."))
            more = " To start from a policy, set init_from." * (key == "checkpoint")
            raise given.error(
                f"{key} is a group of settings, such as {example}, not {value!r}.{more}"
            )
        for name, inner in (value or {}).items():
            yield from _flatten(f"{key}.{name}", inner, origin, fields, defers)
    elif any(
        key.startswith(f"{k}.") for k, f in fields.items() if get_origin(f.annotation) is dict
    ):
        parent, _, name = key.rpartition(".")
        yield from _flatten(parent, {name: value}, origin, fields, defers)
    elif defers and group not in RunConfig.model_fields and (dot or isinstance(value, Mapping)):
        yield given
    elif dot or not isinstance(value, Mapping) or value:  # An algorithm may have no settings.
        hint = hints.for_unknown(str(key), fields, isinstance(value, Mapping))
        raise given.error(f"Unknown setting {key}. {hint}")


def _is_group(key: str, fields: Mapping[str, FieldInfo]) -> bool:
    return any(name.startswith(f"{key}.") for name in fields)


def _is_text(key: str) -> bool:
    found = all_fields().get(key)
    return found is not None and found.annotation in (str, str | None, str | list[str])
