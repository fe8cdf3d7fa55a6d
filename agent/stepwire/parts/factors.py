"""Which few weighted sums of many sensors tell all that those do. Readings are standardised and centred."""

import math
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from stepwire.compiled.struct import Doubles, Flags

MOST_COMPONENTS, SPARE, MOST_BENT = 32, 8, 8
ABOVE_NOISE = 1.5
"""A factor stands out at so many times the size of one of noise."""
FINEST = 1e-4
"""No reading counts as more exact than this."""
UNRELATED, NEGLIGIBLE = 0.9, 1e-3
"""Shares of a sensor's variance that the factors leave."""
UNEXPLAINED = 0.2
PERSISTENT, SIGNIFICANT = 0.5, 5.5
"""A correlation from one step to the next, and one with an outcome in standard errors."""
STEPS_A_TERM, SPELLS = 4, 16


class Evidence(NamedTuple):
    """A row for each step, in the order of time."""

    before: Doubles
    after: Doubles
    actions: Doubles
    results: Doubles
    """The reward, and whether the episode went on."""


def summary(steps: Evidence, varied: Flags) -> Doubles:
    """A column of weights for each common factor, and for each sensor that those do not stand for.

    There are none if that would take too many.
    """
    before, after = steps.before, steps.after
    weights = _factors(before)
    factors = before @ weights
    loadings = factors.T @ before / len(before)
    left, next_left = before - factors @ loadings, after - after @ weights @ loadings
    shares = np.square(left).sum(axis=0) / (np.square(before).sum(axis=0) + 1e-300)
    # A sensor that seldom varies may not have done so in these steps.
    unseen = varied & (np.ptp(before, axis=0) == 0)
    lasts = (left * next_left).sum(axis=0) > PERSISTENT * np.square(left).sum(axis=0)
    count = _deciding(factors, np.linalg.norm(loadings, axis=1))
    # Where the harmonics take up most of a sensor's bend, what they leave is more of that bend.
    bent = np.square(left).mean(axis=0) < np.square(loadings[count:]).sum(axis=0)
    own = unseen | (shares > NEGLIGIBLE) & ~bent & (lasts | _foretells(left, steps.results, steps.actions))
    weights = weights[:, :count]
    changes = (after - before) @ weights
    # With their changes uncorrelated too, a slow motion is not hidden behind a quick one.
    weights = weights @ np.linalg.eigh(changes.T @ changes)[1]
    flickers = varied & (shares > UNRELATED) & ~own
    if flickers.any() and 0 < weights.shape[1] + own.sum() <= MOST_COMPONENTS:
        flickers &= _may_matter(steps, _with_own(weights, own), left)
    own |= flickers
    return _with_own(weights, own) if weights.shape[1] + own.sum() <= MOST_COMPONENTS else weights[:, :0]


def _with_own(weights: Doubles, own: Flags) -> Doubles:
    return np.hstack([weights, np.arange(len(own))[:, None] == np.flatnonzero(own)])


def _principal(rows: Doubles) -> tuple[Doubles, Doubles]:
    """The leading axes and their sizes, from random sums of the columns (Halko, Martinsson and Tropp)."""
    sums = rows @ np.random.default_rng(0).standard_normal((rows.shape[1], MOST_COMPONENTS + SPARE))
    axes, sizes, _ = np.linalg.svd(rows.T @ np.linalg.qr(rows @ (rows.T @ np.linalg.qr(sums)[0]))[0], False)
    return axes, sizes


def _factors(rows: Doubles) -> Doubles:
    """Weights for the principal components that stand out, made uncorrelated and of variance 1.

    A sensor weighs less the more the other half of the sensors leave of it, so that its noise is no factor.
    """
    noise = np.zeros(rows.shape[1])
    for half in (0, 1):
        others, own = rows[:, 1 - half :: 2].copy(), rows[:, half::2]
        known = np.linalg.qr(others @ _principal(others)[0][:, : len(rows) // 4])[0]
        noise[half::2] = (own - known @ (known.T @ own)).std(axis=0)
    noise = np.maximum(noise, FINEST)
    axes, sizes = _principal(rows / noise)
    least = ABOVE_NOISE * max(sizes[-1], np.sqrt(rows.shape).sum())
    weights = axes[:, sizes > least] / noise[:, None]
    return np.asarray(weights @ np.linalg.inv(np.linalg.qr(rows @ weights, mode="r")) * np.sqrt(len(rows)))


def _deciding(factors: Doubles, sizes: Doubles) -> int:
    """How many of the leading factors decide the rest, as they do where sensors are not linear."""
    for count in range(1, MOST_BENT + 1 if len(sizes) > MOST_BENT else 0):
        left = np.square(_unexplained(factors[:, :count], factors[:, count:])).mean(axis=0)
        # The second test is for a faint state among the strong ones' harmonics.
        if np.average(left, weights=sizes[count:] ** 2) < UNEXPLAINED and left[:3].max() < 2 * UNEXPLAINED:
            return count
    return len(sizes)


def _unexplained(inputs: Doubles, outputs: Doubles) -> Doubles:
    """What a polynomial leaves. Neighbouring steps are alike, so each spell of them is fitted to others."""
    steps, count = inputs.shape
    degree = max(d for d in (1, 2, 3) if d == 1 or STEPS_A_TERM * math.comb(count + d, d) <= steps)
    columns = np.column_stack([np.ones(steps), inputs])
    terms = columns[:, list(combinations_with_replacement(range(count + 1), degree))].prod(axis=2)
    left, odd = outputs.copy(), np.arange(steps) * SPELLS // steps % 2 == 1
    for fitted in (odd, ~odd):
        known = terms[fitted]
        products = known.T @ known + 0.01 * np.eye(terms.shape[1])
        left[~fitted] -= terms[~fitted] @ np.linalg.solve(products, known.T @ outputs[fitted])
    return left


def _foretells(columns: Doubles, outcomes: Doubles, actions: Doubles) -> Flags:
    """Whether each is correlated with an outcome, or with what a column of the action does to one."""
    outcomes = outcomes - outcomes.mean(axis=0)
    products = outcomes[:, :, None] * np.column_stack([np.ones(len(actions)), actions])[:, None]
    products = products.reshape(len(actions), -1)
    errors = np.square(products).T @ np.square(columns)
    return np.asarray((np.square(products.T @ columns) > SIGNIFICANT**2 * errors).any(axis=0))


def _may_matter(steps: Evidence, weights: Doubles, left: Doubles) -> Flags:
    """Of sensors that are new at each step. They are noise only if all that happens is explained without."""
    (rewards, continues), changes = steps.results.T, (steps.after - steps.before) @ weights
    went_on = continues == continues.max()
    outcomes = np.column_stack([changes, np.where(went_on, rewards, rewards[went_on].mean())])
    outcomes -= outcomes.mean(axis=0)
    surprises = _unexplained(np.hstack([steps.before @ weights, steps.actions]), outcomes)
    # A few collisions need no explaining, but a few rewards do.
    surprise, whole = (
        np.append(np.quantile(squares[:, :-1], 0.9, axis=0), squares[:, -1].mean())
        for squares in (np.square(surprises), np.square(outcomes))
    )
    explained = surprise <= UNEXPLAINED * whole + 1e-18
    return np.asarray(_foretells(left, surprises, steps.actions) | ~explained.all())
