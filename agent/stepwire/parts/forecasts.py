"""Linear forecasts from a window of past steps, by least squares on the moments of stored steps.

Rolled forward, they do the work of a filter on a noisy sensor, and of a Smith predictor on a late actuator.
A network that is given them has a few clean inputs in place of many noisy ones.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from stepwire.compiled.struct import Doubles

RIDGE = 1e-6
LENGTH_COST = 0.001
"""The share of a sensor's changes that a window must explain to be e times as long."""


def moments(parts: Iterable[Doubles]) -> tuple[int, Doubles, Doubles]:
    """The count, mean and covariance of rows that come in parts, which are never all in memory at once."""
    count, sums, products, origin = 0, np.zeros(1), np.zeros(1), np.zeros(1)
    remaining = (part for part in parts if len(part))
    while some := list(islice(remaining, 32)):
        rows = np.concatenate(some)
        # Sums around a value of their own lose nothing to a large offset.
        origin = origin if count else rows[0].copy()
        rows -= origin
        count, sums, products = count + len(rows), sums + rows.sum(axis=0), products + rows.T @ rows
    return count, origin + sums / count, (products - np.outer(sums, sums) / count) / count


def _standardised(covariance: Doubles) -> tuple[Doubles, Doubles]:
    """The correlations with a small ridge, and each column's gain. A constant column has the gain 0."""
    variances = np.diag(covariance)
    gains = 1 / np.sqrt(np.where(variances > 1e-60, variances, np.inf))
    return covariance * np.outer(gains, gains) + RIDGE * np.eye(len(gains)), gains


def unexplained(
    covariance: Doubles, inputs: NDArray[np.int64], targets: NDArray[np.int64], count: int
) -> Doubles:
    """Row k has the share of each target's variance that the first k inputs would leave on new rows."""
    chosen = np.concatenate([inputs, targets])
    correlations, gains = _standardised(covariance[np.ix_(chosen, chosen)])
    factor = np.linalg.cholesky(correlations)[len(inputs) :, : len(inputs)]
    left = 1 + RIDGE - np.vstack([np.zeros(len(targets)), np.cumsum(factor.T**2, axis=0)])
    # Akaike's final prediction error, made stricter since neighbouring steps are not independent.
    used = np.arange(len(inputs) + 1)[:, None]
    return np.asarray(left * (count + 1.5 * used) / np.maximum(count - used, 1) * (gains[len(inputs) :] > 0))


def best_length(errors: Doubles) -> int:
    """Given the errors of each sensor (columns) with 0, 1, 2, … past steps: the longest that any needs."""
    return int((errors + LENGTH_COST * np.log1p(np.arange(len(errors)))[:, None]).argmin(axis=0).max())


@dataclass(frozen=True)
class Forecaster:
    """Its inputs are the observation, the codes of the action taken there, and the blocks of a window."""

    mean: Doubles
    covariance: Doubles
    sensors: int
    block: int
    measured: NDArray[np.int64]
    changes: NDArray[np.int64]
    """Where `mean` and `covariance` have the change of each measured sensor."""

    @property
    def longest(self) -> int:
        return int(self.changes[0]) // self.block - 1

    def coefficients(self, length: int) -> Doubles:
        """From the centred inputs to each measured sensor's centred change."""
        size = self.block * (length + 1)
        correlations, gains = _standardised(self.covariance[:size, :size])
        shared = gains[:, None] * self.covariance[:size][:, self.changes]
        return np.asarray(gains[:, None] * np.linalg.solve(correlations, shared))

    def summary(self, length: int, horizons: list[int]) -> tuple[Doubles, Doubles]:
        """The weights and centres of a History's summary. Actions to come are taken to be the mean one."""
        sensors, block, measured = self.sensors, self.block, self.measured
        size, coefficients = block * (length + 1), self.coefficients(length)
        known = np.r_[:sensors, block:size]
        # Each row says how one input of the forecast depends on those that are known now.
        inputs = np.eye(size)[:, known]
        level = inputs[measured]
        features, floors = [level - inputs[block + measured]], [0.0]
        for step in range(1, horizons[-1] + 1):
            following = inputs[:block].copy()
            following[measured] += coefficients.T @ inputs
            inputs = np.vstack([following, inputs[:-block]])
            if step in horizons:
                features += [inputs[measured]] * (step == 1) + [inputs[measured] - level]
                floors += [0.0] * (step == 1) + [0.2]
                level = inputs[measured]
        weights = np.vstack(features).T
        spread = np.sqrt(
            np.abs(np.einsum("if,if->f", weights, self.covariance[np.ix_(known, known)] @ weights))
        )
        # A forecast that hardly moves is mostly the error of the fit, and must not be magnified.
        spread = np.maximum(spread, np.outer(floors, np.sqrt(np.diag(self.covariance)[self.changes])).ravel())
        weights = np.nan_to_num(weights / np.where(spread > 0, spread, np.inf), posinf=0, neginf=0)
        return weights, self.mean[known]
