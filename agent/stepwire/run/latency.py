"""Percentiles of latency in constant memory and time."""

import math
from bisect import bisect_left
from itertools import accumulate

BINS_AN_OCTAVE = 16
OCTAVES = 27  # From a microsecond to two minutes.


class Latencies:
    """A histogram. A percentile is its bin's upper edge, so it errs on the slow side, by at most 4.5%."""

    def __init__(self) -> None:
        self._counts = [0] * (BINS_AN_OCTAVE * OCTAVES + 1)

    def add(self, seconds: float) -> None:
        microseconds = min(max(seconds * 1e6, 1.0), 2.0**OCTAVES)
        self._counts[math.ceil(math.log2(microseconds) * BINS_AN_OCTAVE)] += 1

    def summary(self) -> dict[str, float | None]:
        running = list(accumulate(self._counts))
        return {
            f"latency_p{percent}_us": round(
                2 ** (bisect_left(running, running[-1] * percent / 100) / BINS_AN_OCTAVE)
            )
            if running[-1]
            else None
            for percent in (50, 99)
        }
