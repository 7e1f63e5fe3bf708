"""The learner's settings."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from planfleet.common.settings import Settings


class LearnerConfig(Settings):
    """The settings under `learner`."""

    count: PositiveInt = 1
    """Learners that split each batch among them, each on a GPU of its own if there are GPUs."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto`: a GPU if there is one. With `cpu`, no role takes a GPU unless told to."""
    gpus: Annotated[float, Field(ge=0, le=1)] | Literal["auto"] = "auto"
    """Its share of a GPU. `auto`: a whole one of several, or an equal share of the only one."""
    precision: Literal["auto", "float32", "tf32", "bfloat16"] = "auto"
    """The precision of its matrix products. `auto`: `tf32` on a GPU, else `float32`."""
