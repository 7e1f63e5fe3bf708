"""The settings that a run or a policy was stored with."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from planfleet.algorithms.registry import ALGORITHMS
from planfleet.common.settings import fields_by_key
from planfleet.deploy.settings.schema import all_fields

if TYPE_CHECKING:
    from planfleet.deploy.settings.sources import Setting


def as_trained(stored: Sequence["Setting"]) -> list["Setting"]:
    """Adds the keys that planfleet has gained since, so that today's preset decides nothing.

    Each takes its field's default, which is therefore always what planfleet did without it.
    """
    given = {setting.key: setting for setting in stored}
    named = given.get("algorithm")
    if named is None or not isinstance(named.value, str) or named.value not in ALGORITHMS:
        return list(stored)
    algorithm, fields = ALGORITHMS[named.value], all_fields()
    keys = [*fields_by_key(algorithm, f"{named.value}.")]
    presets = algorithm.presets.values()
    keys += [key for preset in presets for key in preset if key.startswith(("env.", "replay."))]
    lacking = [key for key in dict.fromkeys(keys) if key not in given]
    return [*(replace(named, key=key, value=fields[key].get_default()) for key in lacking), *stored]
