"""Fits learning into the time before the next observation."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Sequence

log = logging.getLogger("stepwire")

Drill = Callable[[], None]
"""A short piece of learning from stored steps."""

SAFETY, MARGIN = 1.25, 100e-6
"""A piece starts only if this many times its cost, and so many seconds more, are left."""
PATIENCE = 5000


class Pace:
    """The drills follow each real step's own update. Cut short, they go on in turn after the next step."""

    def __init__(self, drills: Sequence[Drill]) -> None:
        self.drills = drills
        self._costs: dict[object, deque[float]] = {}
        self._next = self._starved = 0
        self._warned = False

    def fits(self, piece: object, until: float) -> bool:
        """The least of its last few times is its cost, since an interruption says nothing of the next."""
        cost = min(self._costs.get(piece) or [0.0])
        return time.perf_counter() + SAFETY * cost + MARGIN < until

    def took(self, piece: object, began: float) -> None:
        self._costs.setdefault(piece, deque(maxlen=3)).append(time.perf_counter() - began)

    def practise(self, until: float, updated: bool) -> None:
        """`updated` says whether the real step's update found room."""
        drills, passed = self.drills, 0
        for _ in drills:
            drill = drills[self._next]
            if until == math.inf or self.fits(drill, until):
                began = time.perf_counter()
                drill()
                self.took(drill, began)
                self._next = (self._next + 1) % len(drills)
                passed += 1
            elif passed:
                break
            else:
                # It is too long for any period, and must not hold up the others.
                self._next = (self._next + 1) % len(drills)
        self._starved = 0 if passed or (updated and not drills) else self._starved + 1
        if self._starved > PATIENCE:
            self._starved = 0
            self._costs.clear()
            if not self._warned:
                self._warned = True
                log.warning(
                    "The period leaves no time for an update, so the agent learns little. Lengthen the "
                    "period, lower the settings hidden and replay, or use --preset streaming."
                )
