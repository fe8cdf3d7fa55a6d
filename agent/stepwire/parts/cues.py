"""Finds the past step, if any, that tells of the reward or of a discrete sensor."""

import numpy as np

from stepwire.compiled.struct import Doubles, Flags
from stepwire.core.rows import RowLayout
from stepwire.parts.forecasts import unexplained
from stepwire.parts.survey import Sample

MOST_INPUTS = 160


def cue_gains(sample: Sample, layout: RowLayout, block: int, targets: Flags) -> Doubles:
    """For each age from 0 up: the largest share of a target's variance that only that step explains.

    A cue often says which action will pay, so each of its numbers also counts times each code of the action.
    """
    steps = sample.blocks.reshape(len(sample.blocks), -1, block)
    categories = np.pad(layout.categories, (0, block - layout.size))
    columns = np.repeat(np.arange(block), np.maximum(categories, 1))
    if len(columns) > MOST_INPUTS:
        return np.zeros(1)
    values = (
        np.arange(len(columns)) - np.searchsorted(columns, columns) + np.resize(layout.low, block)[columns]
    )
    actions = np.hstack([np.ones((len(steps), 1)), steps[:, 0, layout.size :]])
    actions = actions[:, : None if len(columns) * actions.shape[1] <= MOST_INPUTS else 1]

    def crossed(age: int) -> Doubles:
        step = steps[:, age, columns]
        step = np.where(categories[columns] > 0, step == values, step - step.mean(axis=0))
        return np.asarray((step[:, :, None] * actions[:, None, :]).reshape(len(step), -1))

    present, actual = (
        np.hstack([sample.expected[:, targets], sample.features, crossed(0)]),
        sample.actual[:, targets],
    )
    gains = np.zeros(steps.shape[1])
    for age in range(1, len(gains)):
        rows = np.hstack([present, crossed(age), actual])
        inputs, outputs = np.split(np.arange(rows.shape[1]), [-actual.shape[1]])
        left = unexplained(np.cov(rows.T, bias=True), inputs, outputs, len(rows))
        gains[age] = (left[present.shape[1]] - left[-1]).max()
    return gains
