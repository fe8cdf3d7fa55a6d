"""Batches of large observations, which the simulators write in place over their lanes."""

import math
import mmap
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from stepwire.client.parts import Part
from stepwire_protocol import codec
from stepwire_protocol.fields import Array
from stepwire_protocol.lane import memory_file

SLOTS = 4


class Shelf:
    """Shared memory for a few batches. A slot is used again only when no view of its batch is left."""

    def __init__(self, space: Box, count: int) -> None:
        self._shape, self._dtype = (count, *space.shape), space.dtype
        self._row_bytes = _bytes_of(space)
        self._slot_bytes = count * self._row_bytes
        self._file = memory_file(SLOTS * self._slot_bytes)
        self._memory = mmap.mmap(self._file.fileno(), 0)
        self._everything = np.frombuffer(self._memory, np.uint8)
        self._loans: dict[int, weakref.ref[Array]] = {}
        self._slot: Array | None = None
        self._start = 0
        self.close = weakref.finalize(self, self._file.close)

    @staticmethod
    def suits(parts: Sequence[Part]) -> bool:
        """Not in real time, where a simulator moves on and could not `recall` its observation."""
        space = parts[0].observation_space
        large = isinstance(space, Box) and _bytes_of(space) > codec.COPIED_UP_TO
        return large and all(part.env.lane and not part.env.hello.period for part in parts)

    def begin(self) -> None:
        """Choose the slot of the next batch, if the caller does not hold them all."""
        self._slot = None
        for start in range(0, len(self._memory), self._slot_bytes):
            if start not in self._loans or self._loans[start]() is None:
                self._slot, self._start = (
                    np.frombuffer(self._memory, np.uint8, self._slot_bytes, start),
                    start,
                )
                self._loans[start] = weakref.ref(self._slot)  # Every view keeps it alive as its base.
                return

    def assign(self, part: Part, rows: slice) -> None:
        """Have the observations of its next reply put in these rows of the batch."""
        if self._slot is not None and (lane := part.env.lane):
            first, end = rows.start * self._row_bytes, rows.stop * self._row_bytes
            lane.assign(self._file, self._start + first, self._slot[first:end], part.size)

    def holds(self, observation: Any) -> bool:
        return bool(np.may_share_memory(observation, self._everything))

    def batch(self, observations: Sequence[Array]) -> Array:
        """Copies only those that are not in their rows already."""
        if self._slot is None:
            return np.array(observations)
        batch: Array = np.ndarray(self._shape, self._dtype, self._slot)
        for row, observation in zip(batch, observations, strict=True):
            if not np.may_share_memory(row, observation):
                row[...] = observation
        return batch


def _bytes_of(space: Box) -> int:
    return math.prod(space.shape) * np.dtype(space.dtype).itemsize
