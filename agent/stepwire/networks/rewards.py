"""The units of a value network, Q = offset + scale · output, taken from the rewards."""

import math

import numpy as np

from stepwire.compiled.jit import kernel
from stepwire.compiled.struct import Doubles, Flags, Integers, Struct, compiled
from stepwire.networks.scaling import COUNT, FAR, HIGH, LOW, MEAN, POOLED, SQUARES, Scaling

ORDINARY, FINAL = range(2)
FEW_ENDINGS = 10
OFFSET_DEVIATIONS = 3.0
NEGLIGIBLE_SHARE = 0.1
SUDDEN_FALL = 3.0


@kernel
def removable(mean: float, deviation: float) -> float:
    """The part of the rewards' mean to take out: half at OFFSET_DEVIATIONS from zero, and nearly all beyond.

    Near zero it is left in. Where rewards are costs, a value of 0 then makes an untried action look good.
    """
    if deviation <= 1e-14 * abs(mean):
        return 0.0
    share = mean**4 / (mean**4 + (OFFSET_DEVIATIONS * deviation) ** 4)
    return mean * max(share - NEGLIGIBLE_SHARE, 0) / (1 - NEGLIGIBLE_SHARE)


class RewardUnits(Struct):
    """`kinds` has a column for ordinary rewards, and one for last ones, which often dwarf them.

    The offset is the constant Q that fits the rewards best (after Naik, Wan, Tomar and Sutton). It is
    worth (1 − γ)·offset on an ordinary step, and all of itself on a last one. While all episodes terminate
    at one length, no policy can change how often a `wage` is earned, so that is taken off every reward.
    """

    saved = (
        "kinds",
        "centres",
        "wage",
        "means",
        "offset",
        "scale",
        "largest",
        "mean_square",
        "count",
        "falls",
        "ages",
    )

    def __init__(self, gamma: float, forgets: bool = True) -> None:
        self.kinds = Scaling(2, of_rewards=True, forgets=forgets)
        self.pool = self.kinds.groups[POOLED]
        self.leaks = np.array([1 - gamma, 1])
        self.means = np.zeros(2)
        self.ages = np.array([0, 2**62])
        """Of the longest episode, and of the shortest that terminated."""
        self.centres = True
        self.wage = self.offset = self.largest = self.mean_square = 0.0
        self.scale = 1.0
        self.count = self.falls = 0

    @compiled
    def believed(self, reward: float, terminal: bool) -> float:
        """A reward far from all others counts as the nearest of those, until it has recurred."""
        kind = FINAL if terminal else ORDINARY
        if self.pool[COUNT, kind]:
            reward = min(max(reward, self.pool[LOW, kind]), self.pool[HIGH, kind])
        return reward - self.wage

    @compiled
    def add_rewards(self, rewards: Doubles, terminated: Flags, back: Integers) -> None:
        """For a batch of steps, each `back` so many rows from its predecessor."""
        ages = np.ones(len(rewards), np.int64)
        for i in range(len(rewards)):
            ages[i] += ages[i - back[i]] if 0 < back[i] <= i else 0
            self.add_reward(rewards[i], terminated[i], ages[i], 0.0)

    @compiled
    def add_reward(self, reward: float, terminal: bool, age: int, earlier_sum: float) -> float:
        """Takes an episode's `age`-th step. Returns its discounted sum, which is the next `earlier_sum`.

        `falls` counts the times that the rewards turned out much smaller than they seemed. All that was
        learned until then is of a constant or a glitch, and the scale starts again.
        """
        kind, pool, before = FINAL if terminal else ORDINARY, self.pool, self.largest
        self.kinds.place(kind, reward)
        self.ages[ORDINARY] = max(self.ages[ORDINARY], age + (not terminal))
        self.ages[FINAL] = min(self.ages[FINAL], age if terminal else 2**62)
        self.compare_kinds()
        self.centre()
        self.largest = 0.0
        for each in range(2):
            worth = self.wage + self.offset * self.leaks[each]
            if pool[COUNT, each]:
                self.largest = max(self.largest, abs(pool[LOW, each] - worth), abs(pool[HIGH, each] - worth))
        fell = self.largest * SUDDEN_FALL < before
        self.falls += fell
        if fell or before == 0:
            self.count, self.mean_square, self.scale = 0, 0.0, self.largest or 1.0
        # A sum from before such a fall is in other units.
        total = (1 - self.leaks[ORDINARY]) * min(max(earlier_sum, -10 * self.scale), 10 * self.scale)
        total += self.believed(reward, terminal) - self.offset * self.leaks[kind]
        self.count += 1
        self.mean_square += (total * total - self.mean_square) / self.count
        # The second term keeps a rare reward from being hundreds of times the scale.
        scale = max(math.sqrt(self.mean_square), self.largest / 4)
        if scale > 0 and abs(scale / self.scale - 1) > 0.05:
            self.scale = scale
        return float(total)

    @compiled
    def compare_kinds(self) -> None:
        """A kind with too few values to judge one by is judged by the other, also in hindsight."""
        kinds, pool = self.kinds, self.pool
        size = self.size_of(ORDINARY)
        if 0 < pool[COUNT, FINAL] < FEW_ENDINGS and size > 0:
            kinds.pool(FINAL)
            excess = self.size_of(FINAL) * max(self.leaks[ORDINARY], 1e-4) / size
            if excess > FAR and pool[COUNT, FINAL] < max(math.log10(excess) / 2, 2):
                for field in (MEAN, LOW, HIGH):
                    pool[field, FINAL] = min(max(pool[field, FINAL], -size), size)
                pool[SQUARES, FINAL] = kinds.gain[FINAL] = 0
                kinds.sight(FINAL)
        if kinds.other_sizes[ORDINARY] != self.size_of(FINAL) and pool[COUNT, ORDINARY]:
            kinds.other_sizes[ORDINARY] = self.size_of(FINAL)
            kinds.pool(ORDINARY)
        kinds.other_sizes[FINAL] = self.size_of(ORDINARY) / max(self.leaks[ORDINARY], 1e-4)

    @compiled
    def size_of(self, kind: int) -> float:
        return float(max(abs(self.pool[LOW, kind]), abs(self.pool[HIGH, kind])))

    @compiled
    def centre(self) -> None:
        pool, means, leaks = self.pool, self.means, self.leaks
        self.wage = self.offset = 0.0
        if self.centres and self.ages[ORDINARY] == self.ages[FINAL] and pool[COUNT, ORDINARY]:
            deviation = math.sqrt(pool[SQUARES, ORDINARY] / pool[COUNT, ORDINARY])
            self.wage = removable(float(pool[MEAN, ORDINARY]), deviation)
        for kind in range(2):
            means[kind] = pool[MEAN, kind] - self.wage
        # Where each kind is a constant, as in most tasks with a goal, there is no difference to uncover.
        if not self.centres or pool[SQUARES, ORDINARY] + pool[SQUARES, FINAL] == 0:
            return
        count = pool[COUNT, ORDINARY] + pool[COUNT, FINAL]
        final = pool[COUNT, FINAL] / count
        mean, leak = means[ORDINARY] + final * (means[FINAL] - means[ORDINARY]), self.mean_leak()
        if leak > 0:
            best, squares = mean / leak, 0.0
            for kind in range(2):
                squares += pool[SQUARES, kind] + pool[COUNT, kind] * (means[kind] - best * leaks[kind]) ** 2
            self.offset = removable(mean, math.sqrt(squares / count)) / leak

    @compiled
    def mean_leak(self) -> float:
        ordinary, final = self.pool[COUNT, ORDINARY], self.pool[COUNT, FINAL]
        return float((ordinary * self.leaks[ORDINARY] + final) / max(ordinary + final, 1))

    def wages_to_come(self) -> float:
        """On average. Reported values include them."""
        return self.wage and self.wage / self.mean_leak()
