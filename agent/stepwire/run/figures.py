"""The numbers that simulators put in `info`, for the metrics."""

import math
from typing import Any

import numpy as np

from stepwire_protocol.errors import printable

MOST_FIGURES = 32
OWN_KEYS = frozenset(("ticks", "missed", "latency", "applied_action", "baseline_action", "action_mask"))
NUMBERS = (float, int, np.floating, np.integer, np.bool_)


class Figures:
    def __init__(self) -> None:
        self._sums: dict[str, list[float]] = {}

    def add(self, info: dict[str, Any]) -> None:
        sums = self._sums
        for name, value in info.items():
            if isinstance(value, NUMBERS) and name not in OWN_KEYS and math.isfinite(value):
                if name in sums:
                    sums[name][0] += float(value)
                    sums[name][1] += 1
                elif len(sums) < MOST_FIGURES:
                    sums[name] = [float(value), 1]

    def means(self) -> dict[str, float | None]:
        """Since the last call. The prefix keeps a name from being a spreadsheet's formula."""
        means = {
            f"info.{printable(str(name))[:100]}": total / count if count else None
            for name, (total, count) in self._sums.items()
        }
        self._sums = {name: [0.0, 0] for name in self._sums}
        return means
