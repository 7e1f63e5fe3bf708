"""A task's actions, in their three forms.

- The environment's: whatever its space holds, nested or not.
- The stored one: a single array with the same values. That of a nested action is flat, in float64.
- The algorithm's: `width` floats. First the continuous values, scaled to [-1, 1], and then a
  one-hot vector for each branch. A branch is one discrete decision.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal

import numpy as np

from planfleet.common import nests
from planfleet.common.arrays import ArraySpec, numbers

_ROUNDING = 1e-3
"""By this share of its range, a recorded action may lie outside its bounds."""


class ActionPart(ArraySpec):
    """A space that holds no others. Each value of one that is not a `box` is a branch."""

    kind: Literal["box", "discrete", "binary"] = "box"
    place: nests.Place = ()


class ActionSpec(ArraySpec):
    """A task's action space. `shape` and `dtype` are those of the stored form."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    """The least and the greatest of each stored value."""
    parts: tuple[ActionPart, ...] = ()
    """Empty for a single Box."""

    @property
    def continuous(self) -> int:
        return len(self.layout.boxes)

    @property
    def branches(self) -> tuple[int, ...]:
        """How many choices each has."""
        return tuple(self.layout.counts.tolist())

    @property
    def choices(self) -> int:
        """The number of choices in all branches together. A mask has this many entries."""
        return len(self.layout.branch_of)

    @property
    def width(self) -> int:
        return self.continuous + self.choices

    def to_env(self, action: np.ndarray) -> np.ndarray:
        """The algorithm's form to the stored one, never outside the bounds.

        A branch takes the choice with the largest value, so it need not be one-hot.
        """
        layout, leading = self.layout, action.shape[:-1]
        values = layout.middle + layout.radius * action[..., : self.continuous]
        values = np.clip(np.where(layout.whole, values.round(), values), layout.low, layout.high)
        if self.choices:
            stored = np.empty((*leading, self.size))
            stored[..., layout.boxes] = values
            scores = action[..., self.continuous :][..., layout.by_branch]
            stored[..., layout.discrete] = layout.first_values + scores.argmax(-1)
            values = stored
        return values.astype(self.dtype).reshape((*leading, *self.shape))

    def from_env(self, action: np.ndarray) -> np.ndarray:
        """The inverse of `to_env`. A continuous value whose bounds are equal becomes 0."""
        layout = self.layout
        flat = action.reshape(*action.shape[: action.ndim - len(self.shape)], self.size)
        radius = np.where(layout.radius > 0, layout.radius, 1)
        scaled = (flat[..., layout.boxes] - layout.middle) / radius
        chosen = flat[..., layout.discrete[layout.branch_of]] == layout.choice_values
        return np.concatenate([scaled, chosen], -1, dtype=np.float32)

    def changes(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """[rows, continuous]: how far each value has moved between two sets of stored actions."""
        moves = np.subtract(after, before, dtype=float).reshape(len(after), self.size)
        return np.abs(moves[:, self.layout.boxes])

    def unpack(self, action: np.ndarray) -> Any:
        """The stored form to the environment's, as copies. Leading dimensions are kept."""
        if not self.parts:
            return np.array(action)
        leading = action.shape[: action.ndim - len(self.shape)]
        flat, leaves = action.reshape(*leading, self.size), []
        for part, span in self.spans():
            array = flat[..., span].astype(part.dtype).reshape((*leading, *part.shape))
            leaves.append((part.place, array if part.kind == "box" else array[()]))
        return nests.assemble(leaves)

    def pack(self, actions: Any, count: int) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        """The inverse of `unpack`, for `count` actions. Also, by step, those that it has clipped.

        Raises `ValueError` for one that no clipping would mend.
        """
        flat = np.empty((count, self.size))
        for part, span in self.spans():
            try:
                values = numbers(nests.pick(actions, part.place), (count, *part.shape))
            except ValueError as error:
                name = f"action's {nests.dotted(part.place)}" if part.place else "action"
                raise ValueError(f"the {name} {error}") from None
            flat[:, span] = values.reshape(count, -1)
        low, high, discrete = np.array(self.low), np.array(self.high), self.layout.discrete
        within, wrong = flat.clip(low, high), ~np.isfinite(flat)
        wrong[:, discrete] |= flat[:, discrete] != within[:, discrete].round()
        if wrong.any():
            step = wrong.any(1).argmax()
            raise ValueError(f"the action of step {step}, {flat[step]}, is outside its space")
        beyond = np.flatnonzero((np.abs(flat - within) > _ROUNDING * (high - low)).any(1))
        clipped = dict(zip(beyond.tolist(), flat[beyond], strict=True))
        return within.astype(self.dtype).reshape(count, *self.shape), clipped

    def spans(self) -> Iterator[tuple[ActionPart, slice]]:
        """Each part, a single Box too, with its place among the stored values."""
        start = 0
        for part in self.parts or (ActionPart(shape=self.shape, dtype=self.dtype),):
            yield part, slice(start, start := start + part.size)

    def allow_some_choice(self, mask: np.ndarray) -> np.ndarray:
        """Allows the first choice of each branch that has none, as Gymnasium's sampling does."""
        firsts = self.layout.by_branch[:, 0]
        mask[..., firsts] |= ~np.logical_or.reduceat(mask, firsts, -1)
        return mask

    def prefer(self, scores: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        """`to_env`, among the choices that the mask allows."""
        if mask is not None:
            scores = scores.copy()
            scores[..., self.continuous :][~mask] = -np.inf
        return self.to_env(scores)

    @cached_property
    def layout(self) -> "Layout":
        return Layout(self)


class Layout:
    """Tables for converting between the forms. `tensor_actions.py` does so in torch."""

    def __init__(self, spec: ActionSpec) -> None:
        parts = [part for part, _ in spec.spans()]
        sizes, low, high = [part.size for part in parts], np.array(spec.low), np.array(spec.high)
        is_box = np.repeat([part.kind == "box" for part in parts], sizes)
        self.boxes, self.discrete = np.flatnonzero(is_box), np.flatnonzero(~is_box)

        self.whole = np.repeat([np.dtype(p.dtype).kind != "f" for p in parts], sizes)[is_box]
        self.low, self.high = low[is_box], high[is_box]
        self.middle = (self.high + self.low) / 2
        # Whole numbers get equal shares of [-1, 1], the outermost too.
        self.radius = (self.high - self.low + self.whole) / 2

        self.first_values = low[~is_box]
        self.counts = (high - low + 1)[~is_box].astype(int)
        starts = np.cumsum(self.counts) - self.counts
        self.branch_of = np.arange(len(self.counts)).repeat(self.counts)
        numbers = np.arange(len(self.branch_of))
        self.choice_values = (self.first_values - starts)[self.branch_of] + numbers
        # [branches, the most choices]. A shorter branch repeats its last.
        ranks = np.minimum(np.arange(self.counts.max(initial=1)), self.counts[:, None] - 1)
        self.by_branch = starts[:, None] + ranks
