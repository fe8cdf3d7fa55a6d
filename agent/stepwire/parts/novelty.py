"""A reward for rare states, which fades as real rewards come in (after Liu and Abbeel)."""

import numpy as np

from stepwire.compiled.arrays import aligned_zeros, multiply, transpose
from stepwire.compiled.struct import Doubles, Floats, Struct, compiled
from stepwire.parts.task import Task

QUARTERING_REWARDS = 1000
FARTHEST = 5.0
NEGLIGIBLE = 0.02


class Novelty(Struct):
    """A state is as novel as it is far from the nearest other of its batch. The bonus has a mean of 0."""

    saved = ("first_reward", "rewards_seen")

    def __init__(self, task: Task, states: Floats, weight: float) -> None:
        """`states` will hold each batch, encoded."""
        self.units, self.states, self.weight = task.experience.units, states, float(weight)
        self.columns = aligned_zeros(*states.shape[::-1])
        self.products = aligned_zeros(len(states), len(states))
        self.squares, self.distances = np.zeros((2, len(states)), np.float32)
        self.first_reward, self.rewards_seen = np.nan, 0

    @compiled
    def count(self, reward: float) -> None:
        """Only a reward that differs from the first tells anything."""
        if np.isnan(self.first_reward):
            self.first_reward = reward
        self.rewards_seen += reward != self.first_reward

    @compiled
    def add_to(self, targets: Doubles, steps: int) -> None:
        """Each target spans so many steps."""
        weight = self.weight / (1 + self.rewards_seen / QUARTERING_REWARDS) ** 2
        if weight < NEGLIGIBLE:
            return
        products, squares, distances, rows = self.products, self.squares, self.distances, len(targets)
        transpose(self.columns, self.states)
        multiply(products, self.states, self.columns)
        for i in range(rows):
            squares[i], distances[i], products[i, i] = products[i, i], np.inf, -np.inf
        for i in range(rows):
            for j in range(rows):
                distances[j] = min(distances[j], squares[i] - np.float32(2) * products[i, j])
        mean = 1e-6
        for j in range(rows):
            distances[j] = np.sqrt(max(distances[j] + squares[j], np.float32(0)))
            mean += distances[j] / rows
        worth = weight * steps * self.units.scale * max(self.units.leaks[0], 1e-3)
        for j in range(rows):
            targets[j] += worth * (min(distances[j] / mean, FARTHEST) - 1)
