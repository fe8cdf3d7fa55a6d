"""Stored steps with long windows behind them, and what the model makes of them, as plain arrays."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stepwire.compiled.struct import Doubles
from stepwire.networks.scaling import FAR
from stepwire.parts.history import History, Lengths
from stepwire.parts.steps import Steps
from stepwire.parts.task import Task
from stepwire.parts.world_model import WorldModel


class Sample(NamedTuple):
    """A row for each step that went on and showed no outlier."""

    blocks: Doubles
    """The step's own observation and action, and then those before it, as a History's blocks."""
    changes: Doubles
    """Of each sensor."""
    ages: Doubles
    """0 for an episode's first step."""
    actual: Doubles
    """The outcome as the model encodes it, and the reward."""
    expected: Doubles
    features: Doubles
    """Those that the model already has."""

    @classmethod
    def joined(cls, samples: list["Sample"]) -> "Sample":
        return cls(*(np.concatenate(column) for column in zip(*samples, strict=True)))


def survey(task: Task, model: WorldModel | None, length: int, most: int, rows: int) -> Iterator[Sample]:
    """At most so many steps, spread evenly over the replay, so many rows at a time."""
    experience, own, sensors = task.experience, task.history, task.layout.size
    window = History(task.layout, task.actions, Lengths(0, max(length, 1)))
    window.pad_bases[:], window.pad_gains[:] = own.pad_bases, own.pad_gains
    long, usual = Steps(rows, window, task.actions), task.batch(rows)
    outcomes = np.zeros((2, rows, model.outcomes.width + 1 if model else 0))
    found, scaling = np.zeros(rows, np.bool_), experience.scaling
    first, last = experience.replay.first + 1, experience.replay.end - 1
    places = np.linspace(first, last, max(min(most, last - first + 1), 1)).astype(np.int64)
    for start in range(0, len(places), rows):
        if model:
            experience.survey(usual, places[start : start + rows], found)
            model.appraise(usual, outcomes[0], outcomes[1])
        experience.survey(long, places[start : start + rows], found)
        blocks = np.hstack(
            [long.successors[:, window.blocks_at :][:, : own.block], long.states[:, window.blocks_at :]]
        )
        changes = long.successors[:, :sensors] - long.states[:, :sensors]
        seen = np.dstack(
            [blocks.reshape(rows, -1, own.block)[..., :sensors].swapaxes(1, 2), long.successors[:, :sensors]]
        )
        apart = np.maximum(seen.max(axis=2) - scaling.shift, scaling.shift - seen.min(axis=2))
        kept = found & (long.continues > 0) & (apart * scaling.gain * scaling.followed < FAR).all(axis=1)
        features = usual.states[:, sensors : own.blocks_at if model else 0]
        yield Sample._make(
            each[kept] for each in (blocks, changes, long.states[:, sensors], *outcomes, features)
        )
