"""Actions that are not listed: each column of the row is chosen within its own range or among its values."""

from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from stepwire.core.actions import (
    BINS,
    MAX_ACTIONS,
    Actions,
    ActionSet,
    action_layout,
    check_bounded,
    value_counts,
)
from stepwire.core.errors import BadStep
from stepwire_protocol.errors import UsageError

MAX_COLUMNS = 256
MAX_VALUES = 16_384
ROUNDING = 1e-3
"""The share of its range by which an applied action may differ from the chosen one, or pass a bound."""


def needs_ranges(space: spaces.Space[Any]) -> bool:
    """Whether a list would leave out some of the space's actions, or be too long."""
    layout = action_layout(space)
    span = layout.high - layout.low
    gaps = layout.measured & (span > np.where(layout.whole, BINS - 1, 0))
    return bool(gaps.any() or np.log2(span + 1).sum() > np.log2(MAX_ACTIONS) + 1e-9)


class ActionRanges(Actions):
    """A mask has a flag for each value of each discrete column, and none for a quantity."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        super().__init__(space)
        layout = self.layout
        check_bounded(layout)
        self._counts = value_counts(layout)
        if layout.size > MAX_COLUMNS or self._counts.sum() > MAX_VALUES:
            raise UsageError(
                f"The action space {space!s:.200} is over the limit of {MAX_COLUMNS} dimensions, or of "
                f"{MAX_VALUES:,} discrete values in all. List the actions to try with --actions."
            )
        self.table = np.zeros((0, layout.size))
        self.flag_ends = np.cumsum(self._counts[self._counts > 0])
        self.slack = ROUNDING * (layout.high - layout.low) * ~layout.whole
        self._lowest, self._highest = layout.low - self.slack, layout.high + self.slack

    @cached_property
    def listed(self) -> ActionSet:
        try:
            return ActionSet(self.space)
        except UsageError:
            raise UsageError(
                "There are too many actions to value each. Name some: values(observation, actions)."
            ) from None

    def locate(self, action: Any) -> tuple[int | None, NDArray[np.float64]]:
        row = self.row(action)
        return 0 if ((self._lowest <= row) & (row <= self._highest)).all() else None, row

    def random(self, allowed: NDArray[np.bool_], chance: np.random.Generator) -> Any:
        layout, groups = self.layout, np.split(allowed, self.flag_ends)[:-1]
        if not all(group.any() for group in groups):
            return None
        row = chance.uniform(layout.low, layout.high + layout.whole)
        row[self._counts > 0] = layout.low[self._counts > 0] + [
            chance.choice(np.flatnonzero(each)) for each in groups
        ]
        return self.value(np.where(layout.whole, np.floor(row), row))

    def codes(self) -> NDArray[np.float64]:
        """The quantities come first, each from −1 to 1. The discrete values follow, as in a mask."""
        low, high, counts = self.layout.low, self.layout.high, self._counts
        codes = [
            (j, (low[j] + high[j]) / 2, 2 / (high[j] - low[j] or 2)) for j in np.flatnonzero(counts == 0)
        ]
        codes += [(j, low[j] + value, 0.0) for j in np.flatnonzero(counts) for value in range(counts[j])]
        return np.array(codes, np.float64)

    def _allowed_by(self, flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
        if len(flags) != self.flag_count:
            raise BadStep(
                f"The action mask has {len(flags)} entries, but the discrete parts of the action have "
                f"{self.flag_count} values. To mask the levels of a Box, give the setting action_bins."
            )
        return flags
