"""Random numbers whose whole state is one integer (SplitMix64, by Steele, Lea and Flood)."""

import numpy as np

from stepwire.compiled.struct import Struct, compiled


class Random(Struct):
    saved = ("counter",)

    def __init__(self, seeds: np.random.Generator) -> None:
        self.counter = seeds.integers(2**64, size=1, dtype=np.uint64)

    @compiled
    def uniform(self) -> float:
        """In [0, 1)."""
        self.counter[0] += np.uint64(0x9E3779B97F4A7C15)
        bits = self.counter[0]
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        return float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53

    @compiled
    def normal(self) -> float:
        """Near enough to a standard normal, as the sum of three uniforms, and never beyond ±3."""
        return 2 * (self.uniform() + self.uniform() + self.uniform()) - 3

    @compiled
    def below(self, stop: int) -> int:
        return int(self.uniform() * stop)
