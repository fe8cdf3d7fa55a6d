"""Looks through the stored steps for what the past would add to the model's forecast."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stepwire.compiled.struct import Doubles, Flags, Integers
from stepwire.parts.cues import cue_gains
from stepwire.parts.forecasts import Forecaster, best_length, moments, unexplained
from stepwire.parts.history import History, Lengths
from stepwire.parts.survey import Sample, survey
from stepwire.parts.task import Task
from stepwire.parts.world_model import WorldModel

LONGEST = 64
WIDEST = 768
"""The most numbers in a window that is fitted."""
FIRST_LOOK, FOR_A_CUE, FOR_A_TEST = 512, 2048, 4096
"""The most steps that are read for each purpose."""
NUMBERS_FOR_A_FIT, STEPS_A_NUMBER = 8_000_000, 8
LEAST_GAIN, LEAST_SHARE = 0.08, 0.15
"""The past must explain so much of the variance of a sensor's changes, and of what the model leaves."""
LEAST_CUE, LEAST_CALM_GAIN = 0.15, 0.25
FEWEST_EVENTS, FEWEST_STARTS = 100, 30


@dataclass
class Findings:
    """Each gain is in units of the least that would be worth a history."""

    lengths: Lengths = Lengths()  # noqa: RUF009
    gains: tuple[float, float] = (0.0, 0.0)
    forecaster: Forecaster | None = None
    pads: tuple[Doubles, Doubles] | None = None

    def apply_to(self, history: History) -> None:
        lengths = Lengths(*history.lengths.tolist())
        if self.forecaster and lengths.summed:
            weights, centres = self.forecaster.summary(
                min(lengths.summed, self.forecaster.longest), lengths.horizons
            )
            history.weights[: len(weights)], history.centres[: len(centres)] = weights, centres
            if self.pads:
                history.pad_bases[:], history.pad_gains[:] = self.pads


class Review:
    """`gather` reads the steps a few at a time, and `conclude` then needs nothing but its own arrays."""

    def __init__(self, task: Task, model: WorldModel | None, rows: int) -> None:
        """Without a model, it only fits the forecasts of the present history."""
        self._task, self._model, self._rows = task, model, rows
        self._layout, self._block, self._summed = (
            task.layout,
            task.history.block,
            int(task.history.lengths[0]),
        )
        affordable = min(WIDEST, task.experience.replay.size // STEPS_A_NUMBER) // self._block
        self._length = max(min(LONGEST, affordable) if model else 0, self._summed)
        self._drawn = np.append(model.drawn, True) if model else np.zeros(0, np.bool_)
        self._windows: list[Sample] = []
        self._cues: list[Sample] = []

    def rehearse(self) -> None:
        """Compiles all that a review calls."""
        next(survey(self._task, self._model, 1, 1, 1))
        History(self._layout, self._task.actions, Lengths(0, 1)).opening(np.zeros(self._layout.size))

    def gather(self) -> Iterator[None]:
        doubtful = np.zeros_like(self._drawn)
        if self._model and self._length:
            glance: list[Sample] = []
            yield from self._read(glance, self._model, 1, FIRST_LOOK)
            doubtful = _doubtful(Sample.joined(glance))
        if self._summed:
            yield from self._read(
                self._windows, None, self._length, NUMBERS_FOR_A_FIT // self._block // self._length
            )
        elif doubtful[~self._drawn].any():
            yield from self._read(self._windows, self._model, self._length, FOR_A_TEST)
        if doubtful[self._drawn].any():
            yield from self._read(self._cues, self._model, self._length, FOR_A_CUE)

    def _read(
        self, samples: list[Sample], model: WorldModel | None, length: int, most: int
    ) -> Iterator[None]:
        for sample in survey(self._task, model, length, most, self._rows):
            samples.append(sample)
            yield

    def conclude(self) -> Findings:
        found = Findings()
        if sum(len(each.ages) for each in self._windows) > STEPS_A_NUMBER * self._block:
            self._judge_windows(found)
        if sum(len(each.ages) for each in self._cues) > FIRST_LOOK:
            gains = cue_gains(Sample.joined(self._cues), self._layout, self._block, self._drawn)
            gains[: self._task.history.lengths[1] + 1] = 0
            found.lengths = found.lengths._replace(shown=int((gains > 0.9 * gains.max()).argmax()))
            found.gains = found.gains[0], float(gains.max()) / LEAST_CUE
        return found

    def _judge_windows(self, found: Findings) -> None:
        block, measured = self._block, np.flatnonzero(self._layout.measured)
        modelled = slice(0) if self._summed else ~self._drawn
        count, mean, covariance = moments(
            np.hstack([each.blocks, each.changes[:, measured], each.expected[:, modelled]])
            for each in self._windows
        )
        sample = Sample.joined([each._replace(blocks=each.blocks[:, : 2 * block]) for each in self._windows])
        window = np.arange(block * (self._length + 1))
        changes = len(window) + np.arange(len(measured))
        found.forecaster = Forecaster(mean, covariance, self._layout.size, block, measured, changes)
        found.pads = _pads(sample, self._layout.measured)
        telling = _telling(sample.changes[:, measured])
        if not self._summed:
            calm_gain = _calm_gain(sample, measured, sample.expected[:, modelled])
            found.gains = calm_gain / LEAST_CALM_GAIN, 0.0
            telling &= _telling((sample.actual - sample.expected)[:, modelled])
        if not telling.any():
            return
        errors = unexplained(covariance, window, changes[telling], count)[block::block]
        found.lengths = Lengths(best_length(errors), 0)
        if not self._summed:
            inputs = np.concatenate([changes + len(measured), window])
            left = unexplained(covariance, inputs, changes[telling], count)[len(measured) + block :: block]
            gain = left[0] - left.min(axis=0)
            # Where a reading is mostly noise, what can be foreseen of its level is the measure.
            variances = np.diag(covariance)
            foreseeable = variances[measured[telling]] / variances[changes[telling]] - left.min(axis=0)
            least = np.maximum(LEAST_GAIN, LEAST_SHARE * left[0])
            least = np.minimum(least, np.maximum(LEAST_SHARE * foreseeable, 0.01 * left[0]))
            found.gains = max(found.gains[0], float((gain / least).max())), 0.0


def _doubtful(sample: Sample) -> Flags:
    """Which of the model's outputs err enough for the past to matter."""
    if len(sample.actual) == 0:
        return np.zeros(sample.actual.shape[1], np.bool_)
    variances = sample.actual.var(axis=0)
    errors = np.square(sample.actual - sample.expected).mean(axis=0)
    return np.asarray((np.ptp(sample.actual, axis=0) > 0) & (errors > LEAST_GAIN * variances))


def _telling(columns: Doubles) -> Flags:
    """Not those of a switch, or of a few collisions, which any long window would seem to explain."""
    squares = np.square(columns - columns.mean(axis=0))
    squares /= squares.max(axis=0) + 1e-300
    events = squares.sum(axis=0) ** 2 / (np.square(squares).sum(axis=0) + 1e-300)
    return np.asarray((events >= FEWEST_EVENTS) & [len(np.unique(column[:4096])) > 3 for column in columns.T])


def _calm_gain(sample: Sample, sensors: Integers, expected: Doubles) -> float:
    """What one past step explains of any of these sensors' changes, without the jumps that drown all else."""
    best, block = 0.0, sample.blocks.shape[1] // 2
    for sensor, modelled in zip(sensors, expected.T, strict=True):
        changes = np.stack(
            [sample.changes[:, sensor], sample.blocks[:, sensor] - sample.blocks[:, block + sensor]]
        )
        calm = (np.abs(changes - changes[0].mean()) < 2 * changes[0].std()).all(axis=0)
        rows = np.column_stack([modelled, sample.blocks, changes[0]])[calm]
        if len(rows) > FIRST_LOOK and _telling(rows[:, -1:])[0]:
            columns = np.arange(rows.shape[1])
            left = unexplained(np.cov(rows.T, bias=True), columns[:-1], columns[-1:], len(rows))
            best = max(best, float(left[1 + block, 0] - left[-1, 0]))
    return best


def _pads(sample: Sample, measured: Flags) -> tuple[Doubles, Doubles] | None:
    """A first reading is believed as far as second readings bear it out. The rest is noise."""
    opening = sample.ages == 0
    if opening.sum() < FEWEST_STARTS:
        return None
    first, change = sample.blocks[opening, : len(measured)], sample.changes[opening]
    mean, variance = first.mean(axis=0), first.var(axis=0)
    gains = 1 + ((first - mean) * change).mean(axis=0) / np.where(variance > 0, variance, np.inf)
    gains = np.where(measured & (gains < 0.7), gains.clip(0), 1)
    return mean * (1 - gains), gains
