"""Exploration where actions are not listed."""

import math

import numpy as np

from stepwire.compiled.struct import Struct, check_indices, compiled
from stepwire.core.checkpoint import Arrays
from stepwire.networks.action_codes import ActionCodes
from stepwire.parts.exploration import EpsilonGreedy
from stepwire.parts.steps import Steps
from stepwire.parts.task import Task

CORRELATIONS = (0.5, 0.8, 0.97)
"""From step to step. Plants answer at very different speeds, so each is tried in turn."""
MEAN_SPELL = 50
GREEDY = -1


class Wandering(Struct):
    """One environment's noise. On a quantity, its deviation is ε of the range.

    A discrete column is held at a random value for ε of the time.
    """

    saved = ("offsets", "held", "correlation")

    def __init__(self, task: Task, exploration: EpsilonGreedy) -> None:
        self.exploration, self.random = exploration, exploration.random
        self.codes = ActionCodes(task.actions)
        self.offsets = np.zeros(self.codes.quantities)
        self.held = np.full(len(task.actions.flag_ends), GREEDY)
        self.correlation = 0.0

    def restore(self, arrays: Arrays) -> None:
        check_indices("a held action", arrays["held"] - GREEDY, self.codes.flag_starts[-1] - GREEDY)
        super().restore(arrays)

    @compiled
    def perturb(self, step: Steps, epsilon: float, afresh: bool) -> None:
        """Changes the step's a′."""
        random, codes, action = self.random, self.codes, step.next_actions[0]
        if afresh or random.below(MEAN_SPELL) == 0:
            self.correlation = CORRELATIONS[random.below(len(CORRELATIONS))]
        kept = 0.0 if afresh or self.exploration.longest_hold == 1 else self.correlation
        for k in range(codes.quantities):
            self.offsets[k] = kept * self.offsets[k] + math.sqrt(1 - kept * kept) * random.normal()
            codes.shift(action, k, 2 * epsilon * self.offsets[k])
        for group in range(len(self.held)):
            start, stop = codes.flag_starts[group], codes.flag_starts[group + 1]
            if random.uniform() >= kept:
                drawn = start + self.exploration.any_allowed(step.allowed[0, start:stop])
                self.held[group] = drawn if self.exploration.explores(epsilon) else GREEDY
            if self.held[group] != GREEDY and step.allowed[0, self.held[group]]:
                codes.take(action, self.held[group])
