"""The running mean and deviation of each column, which a few wild values cannot move.

A column's values fall into up to three groups, far apart. A group beside the main one counts toward the
scale only while it lasts, or once it has recurred. Groups are kept apart, so the verdict can change both
ways: a glitch in the very first value is undone, and a jump that lasts is followed.
"""

import math
from typing import Self

import numpy as np

from stepwire.compiled.jit import kernel
from stepwire.compiled.struct import Doubles, Integers, Struct, compiled
from stepwire.core.rows import RowLayout

GROUPS = 3
# What is known of a group. SHARE is its part of the recent values, and VISITS counts its separate spells.
FIELDS = 8
COUNT, MEAN, SQUARES, LOW, HIGH, SHARE, VISITS, LASTS = range(FIELDS)
POOLED = GROUPS
"""After the groups comes the pool of those that count."""
FAR = 30.0
"""In deviations."""
RECENT_VALUES, SETTLED_ROWS = 200, 1000
LASTING_SHARE, LAPSED_SHARE, FEWEST_LASTING = 0.25, 0.01, 10
RECURRING_VISITS, HABITUAL_VISITS = 20, 100


@kernel
def gain_for(count: float, mean: float, squares: float) -> float:
    # The test is relative, so that units do not matter and mere rounding is not magnified.
    return math.sqrt(count / squares) if squares > count * (1e-28 * mean * mean + 1e-60) else 0.0


class Scaling(Struct):
    """`shift` is the mean and `gain` is 1 / deviation, or 0 for a column that has never varied.

    A reading that is left out of the scale is still seen, at the edge of the inputs. A reward is not, so
    with `of_rewards` a group counts sooner. Without `forgets`, a past level that varied goes on counting.
    Columns that are not `followed` keep the shift and gain given to them, and `tame` ones have no outliers.
    """

    saved = ("rows", "had_outliers", "groups", "other_sizes", "away", "shift", "gain", "outliers")

    def __init__(self, columns: int, of_rewards: bool = False, forgets: bool = True) -> None:
        self.of_rewards = of_rewards
        self.forgets = forgets
        self.groups = np.zeros((GROUPS + 1, FIELDS, columns))
        self.followed = np.ones(columns, np.bool_)
        self.tame = np.zeros(columns, np.bool_)
        self.other_sizes = np.zeros(columns)
        self.away = np.zeros(columns, np.bool_)
        self.shift, self.gain = np.zeros((2, columns))
        self.outliers = np.zeros(columns, np.int64)
        self.sighted = np.zeros(columns, np.int64)
        self.news = self.had_outliers = False
        self.rows = 0
        self.unusual = np.zeros(columns, np.bool_)

    @classmethod
    def of_rows(cls, layout: RowLayout, forgets: bool = True) -> Self:
        """Discrete columns only count up from 0."""
        scaling = cls(layout.size, forgets=forgets)
        scaling.followed[:], scaling.tame[:] = layout.measured, layout.tame
        scaling.shift[:], scaling.gain[:] = np.where(layout.measured, 0, layout.low), ~layout.measured
        return scaling

    def standard(self) -> tuple[Doubles, Doubles]:
        """The mean and gain of every column, discrete ones included."""
        count, mean, squares = self.groups[0, : SQUARES + 1]
        gain = np.sqrt(count / np.where(squares > 0, squares, np.inf))
        return np.where(self.followed, self.shift, mean), np.where(self.followed, self.gain, gain)

    def codes(self) -> Doubles:
        """Two rows with the outliers that never varied, such as a glitch or −9999, and otherwise NaN."""
        count, mean, squares = (self.groups[1:GROUPS, field] for field in (COUNT, MEAN, SQUARES))
        far = np.abs(mean - self.shift) * self.gain > FAR
        return np.where((count > 0) & (squares == 0) & far & (self.outliers > 0), mean, np.nan)

    @compiled
    def follow(self, row: Doubles) -> None:
        """The first three loops have no branches, so they vectorise, and do all for a column of one group."""
        main, beside, unusual, tame = self.groups[0], self.groups[1, COUNT], self.unusual, self.tame
        count, mean, squares, limit = main[COUNT], main[MEAN], main[SQUARES], FAR**2
        shift, gain, followed = self.shift, self.gain, self.followed
        for j in range(len(row)):
            far = (row[j] - mean[j]) ** 2 * count[j] > limit * squares[j]
            unusual[j] = (far | (beside[j] > 0)) & followed[j] & (tame[j] == 0)
        for j in range(len(row)):
            before = 0.0 if unusual[j] else row[j] - mean[j]
            count[j] += 0.0 if unusual[j] else 1.0
            mean[j] += before / count[j]
            squares[j] += before * (row[j] - mean[j])
        self.rows += 1
        # Roots cost more than all the rest, and a settled scale hardly moves.
        for j in range(len(row) if self.rows < SETTLED_ROWS or self.rows % 8 == 0 else 0):
            fresh = gain_for(count[j], mean[j], squares[j])
            shift[j] = mean[j] if followed[j] else shift[j]
            gain[j] = fresh if followed[j] else gain[j]
        for j in range(len(row)):
            if unusual[j]:
                self.place(j, row[j])

    @compiled
    def follow_all(self, rows: Doubles) -> None:
        for i in range(len(rows)):
            self.rows = 0
            self.follow(rows[i])

    @compiled
    def place(self, j: int, value: float) -> None:
        """Takes one value of one column."""
        groups = self.groups
        if groups[1, COUNT, j] == 0:
            groups[0, SHARE, j] = 1
            if self.join_only_group(j, value):
                return
        total = 1 + groups[0, COUNT, j] + groups[1, COUNT, j] + groups[2, COUNT, j]
        rate = 1 / min(total, RECENT_VALUES)
        for g in range(GROUPS):
            groups[g, SHARE, j] *= 1 - rate
        apart = groups[POOLED, COUNT, j] == groups[0, COUNT, j]
        # The pool's place is free until the end, and holds the new value meanwhile.
        groups[POOLED, :, j] = 0
        groups[POOLED, COUNT, j], groups[POOLED, SHARE, j] = 1, rate
        groups[POOLED, MEAN, j] = groups[POOLED, LOW, j] = groups[POOLED, HIGH, j] = value
        own = self.make_room(j, apart)
        groups[own, VISITS, j] += own > 0 and not self.away[j]
        self.away[j] = own > 0
        self.review(j)
        self.pool(j)

    @compiled
    def join_only_group(self, j: int, value: float) -> bool:
        """The usual case of `place`, in a fraction of the time."""
        groups = self.groups
        count, apart = groups[0, COUNT, j] + 1, value - groups[0, MEAN, j]
        if count <= FEWEST_LASTING or apart * apart * (count - 1) > FAR * FAR * groups[0, SQUARES, j]:
            return False
        mean = groups[0, MEAN, j] + apart / count
        squares = groups[0, SQUARES, j] + apart * (value - mean)
        low, high = min(groups[0, LOW, j], value), max(groups[0, HIGH, j], value)
        for g in (0, POOLED):
            groups[g, COUNT, j], groups[g, MEAN, j], groups[g, SQUARES, j] = count, mean, squares
            groups[g, LOW, j], groups[g, HIGH, j] = low, high
        self.shift[j], self.gain[j] = mean, gain_for(count, mean, squares)
        return True

    @compiled
    def shows_code(self, row: Doubles) -> bool:
        """Whether the row holds one of the `codes`."""
        for j in range(len(self.shift) if self.had_outliers else 0):
            if self.outliers[j] and abs(row[j] - self.shift[j]) * self.gain[j] > FAR:
                for g in range(1, GROUPS):
                    if self.groups[g, SQUARES, j] == 0 and self.groups[g, MEAN, j] == row[j]:
                        return True
        return False

    @compiled
    def watch(self, row: Doubles) -> None:
        """Only looks for outliers, for a policy that no longer learns."""
        for j in range(len(row)):
            if abs(row[j] - self.shift[j]) * self.gain[j] > FAR and not self.tame[j]:
                self.sight(j)

    @compiled
    def sight(self, j: int) -> None:
        self.news |= self.sighted[j] == 0
        self.sighted[j] = max(self.sighted[j], 1)

    def newly_sighted(self) -> Integers:
        """The columns that have shown an outlier, each only once."""
        found, self.news = np.flatnonzero(self.sighted == 1), False
        self.sighted[found] = 2
        return found

    @compiled
    def make_room(self, j: int, apart: bool) -> int:
        """Puts the new value into a group, and returns which. If all are taken, the nearest two unite.

        `apart` says that no group counts beside the main one.
        """
        groups = self.groups
        value, means = groups[POOLED, MEAN, j], groups[:, MEAN, j]
        for g in range(GROUPS):
            if groups[g, COUNT, j] == 0 or value == means[g] or (g == 0 and self.is_near(j, 0, value)):
                self.unite(j, g, POOLED)
                return g
        # Several unlike glitches must not be pushed into a main group that has a scale of its own.
        first = int(apart and groups[0, SQUARES, j] > 0 and groups[0, COUNT, j] >= FEWEST_LASTING)
        kept, moved = first, first + 1
        for one in range(first, GROUPS):
            for other in range(one + 1, GROUPS + 1):
                if abs(means[one] - means[other]) < abs(means[kept] - means[moved]):
                    kept, moved = one, other
        self.unite(j, kept, moved)
        if moved == POOLED:
            return kept
        self.unite(j, moved, POOLED)
        return moved

    @compiled
    def review(self, j: int) -> None:
        """Notes which groups last, makes the most frequent the main one, and adds to it those now near."""
        groups = self.groups
        for g in range(GROUPS):
            share, code = groups[g, SHARE, j], self.is_code(j, g)
            if code:
                groups[g, LASTS, j] = 0
            elif share >= LASTING_SHARE and groups[g, COUNT, j] >= FEWEST_LASTING:
                # A sensor's level that has lasted twice will come again.
                groups[g, VISITS, j] += 0 if groups[g, LASTS, j] or self.of_rewards else RECURRING_VISITS / 2
                groups[g, LASTS, j] = 1
            elif share < LAPSED_SHARE and (self.forgets or groups[g, SQUARES, j] == 0):
                groups[g, LASTS, j] = 0
            if (
                g
                and not code
                and (share > groups[0, SHARE, j] or (self.is_code(j, 0) and groups[g, SQUARES, j] > 0))
            ):
                for field in range(FIELDS):
                    groups[0, field, j], groups[g, field, j] = groups[g, field, j], groups[0, field, j]
        for g in range(1, GROUPS):
            habit = groups[0, SQUARES, j] == 0 and groups[g, VISITS, j] >= HABITUAL_VISITS
            if groups[g, COUNT, j] and (habit or self.is_near(j, 0, groups[g, MEAN, j])):
                self.unite(j, 0, g)
        if groups[1, COUNT, j] == 0:
            self.unite(j, 1, 2)

    @compiled
    def is_code(self, j: int, g: int) -> bool:
        """One value again and again, such as −9999, where most others vary. Zero may be a true rest."""
        groups, outnumbered = self.groups, False
        for other in range(GROUPS):
            outnumbered |= groups[other, SQUARES, j] > 0 and groups[other, COUNT, j] > groups[g, COUNT, j]
        return bool(outnumbered and groups[g, SQUARES, j] == 0 and groups[g, MEAN, j] != 0)

    @compiled
    def pool(self, j: int) -> None:
        """Sets the column's scale from the groups that count, nearest first."""
        groups, means = self.groups, self.groups[:, MEAN, j]
        groups[POOLED, :, j] = 0
        self.add_group(j, POOLED, 0)
        nearer = 1 if abs(means[1] - means[0]) <= abs(means[2] - means[0]) else 2
        for g in (nearer, 3 - nearer):
            if groups[g, COUNT, j] and self.counts(j, g):
                self.add_group(j, POOLED, g)
        self.shift[j] = means[POOLED]
        self.gain[j] = gain_for(groups[POOLED, COUNT, j], means[POOLED], groups[POOLED, SQUARES, j])
        # Any value may be far from the first few.
        total = groups[0, COUNT, j] + groups[1, COUNT, j] + groups[2, COUNT, j]
        self.outliers[j] = total - groups[POOLED, COUNT, j] if total > RECENT_VALUES / 2 else 0
        if self.outliers[j]:
            self.had_outliers = True
            self.sight(j)

    @compiled
    def counts(self, j: int, g: int) -> bool:
        groups = self.groups
        distance, spread = abs(groups[g, MEAN, j] - groups[POOLED, MEAN, j]), self.deviation(j, POOLED)
        if self.of_rewards and spread == 0:
            # So that a reward of any size is admitted only if all others were zero.
            spread = max(abs(groups[POOLED, MEAN, j]), self.other_sizes[j])
        if groups[g, LASTS, j] or spread == 0 or distance <= FAR * spread:
            return True
        if self.of_rewards:
            # The more absurd a reward, the more often it must come: thrice at 10³ deviations.
            return bool(groups[g, VISITS, j] >= math.log10(distance / spread))
        # A code such as −9999 recurs too, but its size says nothing.
        return bool(groups[g, VISITS, j] >= RECURRING_VISITS and groups[g, SQUARES, j] > 0)

    @compiled
    def deviation(self, j: int, g: int) -> float:
        return math.sqrt(self.groups[g, SQUARES, j] / self.groups[g, COUNT, j])

    @compiled
    def is_near(self, j: int, g: int, value: float) -> bool:
        return bool(abs(value - self.groups[g, MEAN, j]) <= FAR * self.deviation(j, g))

    @compiled
    def unite(self, j: int, kept: int, moved: int) -> None:
        self.add_group(j, kept, moved)
        self.groups[moved, :, j] = 0

    @compiled
    def add_group(self, j: int, kept: int, added: int) -> None:
        """Chan, Golub and LeVeque's sum of two variances."""
        into, other = self.groups[kept, :, j], self.groups[added, :, j]
        if into[COUNT] == 0:
            for field in range(FIELDS):
                into[field] = other[field]
        elif other[COUNT]:
            apart, share = other[MEAN] - into[MEAN], other[COUNT] / (into[COUNT] + other[COUNT])
            into[SQUARES] += other[SQUARES] + apart * apart * into[COUNT] * share
            into[MEAN] += apart * share
            into[LOW], into[HIGH] = min(into[LOW], other[LOW]), max(into[HIGH], other[HIGH])
            into[LASTS] = max(into[LASTS], other[LASTS])
            for field in (COUNT, SHARE, VISITS):
                into[field] += other[field]
