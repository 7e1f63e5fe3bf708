"""The base of every group of settings."""

import re
from decimal import Decimal
from typing import Annotated, Any, TypeGuard, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationInfo,
    field_validator,
)
from pydantic.fields import FieldInfo

DERIVED = object()
"""Marks a field, in `Annotated`, whose default follows from the task and the other settings.

Users leave it out or write `auto`. It is filled in before a run starts, so roles see plain values.
"""

_NUMBER = re.compile(r"([-+]?(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?)([kKmM]?)")
_SCALES = {"": 1, "k": 1_000, "m": 1_000_000}


def _read_keys(value: Any) -> Any:
    """`a,b` is a list too, and a tuple's parts have numbers for names."""
    if isinstance(value, str):
        return [key.strip() for key in value.split(",")]
    value = [value] if isinstance(value, int | float) else value
    return list(map(str, value)) if isinstance(value, list) else value


Keys = Annotated[Annotated[list[str], Field(min_length=1)] | None, BeforeValidator(_read_keys)]
"""Names parts of an observation, each with all that lies under it."""
Names = Annotated[list[str], BeforeValidator(lambda value: _read_keys(value or []))]


def _read_widths(value: Any) -> Any:
    """`64,64` is a list too, and so is `64`."""
    if isinstance(value, str):
        return value.split(",")
    return [value] if type(value) is int else value


Widths = Annotated[list[PositiveInt], BeforeValidator(_read_widths)]


class Settings(BaseModel):
    """Frozen, typed settings. A field's docstring is its help text and its reference entry."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _read_number(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        if not _is_numeric(annotation):
            return value
        if isinstance(value, bool):
            raise ValueError("Input should be a number")
        return read_number(value)


def read_number(value: Any) -> Any:
    """Text such as `50k` or `1e6` as a number, and anything else as it is."""
    if isinstance(value, str) and (match := _NUMBER.fullmatch(value.strip())):
        number = Decimal(match[1]) * _SCALES[match[2].lower()]
        return int(number) if number == int(number) else float(number)
    return value


def _is_numeric(annotation: Any) -> bool:
    return annotation in (int, float) or any(map(_is_numeric, get_args(annotation)))


def is_group(annotation: Any) -> TypeGuard[type[Settings]]:
    return isinstance(annotation, type) and issubclass(annotation, Settings)


def fields_by_key(group: type[Settings], prefix: str = "") -> dict[str, FieldInfo]:
    """Every setting in a group and its subgroups, by dotted key."""
    fields: dict[str, FieldInfo] = {}
    for name, field in group.model_fields.items():
        if is_group(field.annotation):
            fields |= fields_by_key(field.annotation, f"{prefix}{name}.")
        else:
            fields[prefix + name] = field
    return fields
