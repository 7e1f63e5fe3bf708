"""YAML as people expect it: `3e-4` is a number, `010` is ten, and `1:30` and dates are text."""

import codecs
import re
from pathlib import Path
from typing import Any

import yaml

from planfleet.common.errors import InputError

_TAG = "tag:yaml.org,2002:"
_DIGITS = r"[0-9]+(_[0-9]+)*"
_INT = re.compile(rf"[-+]?{_DIGITS}$")
_FLOAT = re.compile(rf"[-+]?(({_DIGITS}\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|\.inf)$")
_AROUND_KEY = re.compile(r"^[ \xa0]*([\w.]+[ \xa0]*:[ \xa0]*)?", re.MULTILINE)


class Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML silently keeps the last of two equal keys."""
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"{key.value} is given twice", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, KeyError) as error:  # A tag that does not suit its value.
            raise yaml.MarkedYAMLError(problem=str(error), problem_mark=node.start_mark) from None


class _Dumper(yaml.SafeDumper):
    pass


for _side in (Loader, _Dumper):
    _side.yaml_implicit_resolvers = {
        start: [(tag, pattern) for tag, pattern in found if tag in (_TAG + "bool", _TAG + "null")]
        for start, found in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    _side.add_implicit_resolver(_TAG + "int", _INT, list("-+0123456789"))
    _side.add_implicit_resolver(_TAG + "float", _FLOAT, list("-+.0123456789"))
Loader.add_constructor(_TAG + "int", lambda _, node: int(node.value))


def to_text(value: Any) -> str:
    """A value on one line."""
    text = yaml.dump(
        [value],
        Dumper=_Dumper,
        default_flow_style=True,
        width=1e9,
        allow_unicode=True,
        sort_keys=False,
    )
    return text.strip()[1:-1]


def read_text(path: Path) -> str:
    """Takes UTF-8, with or without a BOM, and the UTF-16 that Windows shells write."""
    try:
        data = path.read_bytes()
        utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if utf16 else "utf-8-sig")
        # Text copied from a web page has non-breaking spaces, which YAML would read as letters.
        return _AROUND_KEY.sub(lambda match: match[0].replace("\xa0", " "), text)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from None
