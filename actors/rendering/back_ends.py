"""Finds a way for MuJoCo to render here, with or without a display."""

import contextlib
import functools
import os
import sys

from planfleet.common.errors import InputError
from planfleet.common.machine import probe

FIX = "apt install libegl1 libgl1-mesa-dri libopengl0, and unset MUJOCO_GL or set MUJOCO_GL=egl"
_CANDIDATES = ("cgl", "glfw") if sys.platform == "darwin" else ("egl", "osmesa", "glfw")
_TRIAL = """
import mujoco
model = mujoco.MjModel.from_xml_string("<mujoco/>")
with mujoco.Renderer(model, 16, 16) as renderer:
    renderer.render()
"""


def working_back_end() -> str:
    """The one in MUJOCO_GL, or else the first that works. Raises what to install."""
    chosen, errors = os.environ.get("MUJOCO_GL"), []
    for name in [chosen] if chosen else _CANDIDATES:
        # dm_control leaves its own guess in the second variable, even a wrong one.
        platform = name if name in ("egl", "osmesa") else ""
        trial = [sys.executable, "-c", _TRIAL]
        worked, output = probe(trial, MUJOCO_GL=name, PYOPENGL_PLATFORM=platform)
        if worked:
            return name
        errors.append(f"MUJOCO_GL={name}: {output[:120]}")
    raise InputError(f"MuJoCo cannot render here ({'; '.join(errors)}).")


@functools.cache
def prepare() -> str:
    """Call before MuJoCo is imported, if possible. Returns the back end."""
    try:
        name = os.environ["MUJOCO_GL"] = working_back_end()
    except InputError as error:
        raise InputError(f"{error} Try: {FIX}.") from None
    # Rendering on a CPU: a small picture is done before its tiles could be handed to threads.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    return name


@functools.cache
def prepare_if_possible() -> None:
    with contextlib.suppress(InputError):
        prepare()
