"""What a sweep varies: for each key a list of values, or a range."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import yaml

from planfleet.common.errors import InputError
from planfleet.deploy.settings import dialect
from planfleet.deploy.settings.sources import Setting, from_command_line, from_mapping

_RANGE = re.compile(r"\s*(log|uniform|int)\((.*)\)\s*")

Choices = dict[str, list[Setting]]
"""By each value as text, the settings that it makes."""


class Range(NamedTuple):
    """Numbers that a search draws from. Both ends are among them."""

    kind: str
    low: float
    high: float


Axes = dict[str, Choices | Range]


def from_words(words: Iterable[str]) -> Axes:
    axes: Axes = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not key or not equals:
            raise InputError(f"--vary {word} needs a key and its values, such as seed=1,2,3.")
        if key in axes:
            raise InputError(f"--vary names {key} twice. Give its values together, with commas.")
        axes[key] = _from_text(key, text)
    return axes


def from_values(vary: Mapping[str, Any]) -> Axes:
    axes: Axes = {}
    for key, values in vary.items():
        if isinstance(values, str):
            axes[key] = _from_text(key, values)
        elif isinstance(values, Iterable) and not isinstance(values, Mapping):
            axes[key] = _choices(key, (from_mapping({key: value}) for value in values))
        else:
            raise InputError(f"vary takes a list of values or a range for {key}, not {values!r}.")
    return axes


def settings_of(axes: Axes, values: Mapping[str, Any]) -> list[Setting]:
    """`values` has the text of a choice, or a number in a range."""
    found = []
    for key, value in values.items():
        axis = axes[key]
        found += from_mapping({key: value}) if isinstance(axis, Range) else axis[value]
    return found


def _from_text(key: str, text: str) -> Choices | Range:
    if found := _RANGE.fullmatch(text):
        return _range(key, *found.groups())
    try:
        root = yaml.compose(listed := f"[{text}]", dialect.Loader)
    except yaml.YAMLError as error:
        problem = getattr(error, "problem", error)
        raise InputError(f"Cannot read the values of {key}={text[:200]}: {problem}.") from None
    if not isinstance(root, yaml.SequenceNode):
        raise InputError(f"Cannot read the values of {key}={text[:200]}: a bracket is unmatched.")
    items = [listed[item.start_mark.index : item.end_mark.index] for item in root.value]
    if any(re.match(r"\w+\(", item) for item in items):
        raise InputError(f"{key}={text}: a range is log(a,b), uniform(a,b) or int(a,b), alone.")
    return _choices(key, (from_command_line([f"{key}={item}"]) for item in items))


def _choices(key: str, each: Iterable[list[Setting]]) -> Choices:
    choices: Choices = {}
    for settings in each:
        text = ",".join(_as_text(key, setting) for setting in settings)
        if text in choices:
            raise InputError(f"{key} is given the value {text} twice.")
        choices[text] = settings
    if not choices:
        raise InputError(f"{key} is to vary, but has no values.")
    return choices


def _as_text(key: str, setting: Setting) -> str:
    """`env.kwargs.mass=2` has become `env.kwargs={mass: 2}`."""
    value = setting.value
    for name in key.removeprefix(setting.key).split(".")[1:] if key.startswith(setting.key) else ():
        value = value[name]
    text = value if isinstance(value, str) else dialect.to_text(value)
    return text if key.startswith(setting.key) else f"{setting.key.rpartition('.')[2]}={text}"


def _range(key: str, kind: str, ends: str) -> Range:
    try:
        low, high = map(float, ends.split(","))
    except ValueError:
        low = high = math.nan
    problem = ""
    if not -math.inf < low < high < math.inf:
        problem = "two numbers, the lesser first"
    elif kind == "log" and low <= 0:
        problem = "numbers above 0"
    elif kind == "int" and not (low.is_integer() and high.is_integer()):
        problem = "whole numbers"
    if problem:
        raise InputError(f"{key}={kind}({ends}) needs {problem}.")
    return Range(kind, *((int(low), int(high)) if kind == "int" else (low, high)))
