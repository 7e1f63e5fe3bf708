"""Settings as commented YAML, which `train` reads back."""

from collections.abc import Iterator

from pydantic_core import to_jsonable_python

from planfleet.common.settings import DERIVED, Settings
from planfleet.deploy.settings.dialect import to_text
from planfleet.deploy.settings.schema import RunConfig


def render(config: RunConfig) -> str:
    """Leaves `run_dir` and `resume` out, so that the text starts a new run."""
    return "\n".join(_lines(config, "")) + "\n"


def shown_value(group: Settings, name: str) -> str:
    """`auto` where the value is yet to be derived."""
    derived = DERIVED in type(group).model_fields[name].metadata
    pending = derived and name not in group.model_fields_set
    return "auto" if pending else to_text(to_jsonable_python(getattr(group, name)))


def _lines(group: Settings, indent: str) -> Iterator[str]:
    for name, field in type(group).model_fields.items():
        value = getattr(group, name)
        if isinstance(value, Settings):
            yield f"\n{indent}{name}:" + " {}" * (not type(value).model_fields)
            yield from _lines(value, indent + "  ")
        elif name not in ("run_dir", "resume"):
            yield from (f"{indent}# {line}" for line in (field.description or "").splitlines())
            yield f"{indent}{name}: {shown_value(group, name)}"
