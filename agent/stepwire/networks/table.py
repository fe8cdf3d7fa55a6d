"""Action values in a table, for discrete observations."""

import math

import numpy as np

from stepwire.compiled.struct import Doubles, Floats, Integers, compiled
from stepwire.core.rows import RowLayout
from stepwire.networks.network import Network
from stepwire.networks.optimiser import Optimiser
from stepwire_protocol.errors import UsageError

MAX_ENTRIES = 100_000_000


class Table(Network):
    def __init__(self, layout: RowLayout, action_count: int, rows: int) -> None:
        if not layout.whole.all():
            raise UsageError(f"A table needs discrete observations, not {layout.space}. Use network=mlp.")
        sizes = layout.high - layout.low + 1
        if np.log(sizes).sum() + math.log(action_count) > math.log(MAX_ENTRIES):
            raise UsageError(
                f"A table for {layout.space} is over the limit of {MAX_ENTRIES:,} entries. Use network=mlp."
            )
        self.low = layout.low
        self.sizes = sizes.astype(np.int64)
        self.parameters = self.output_parameters = np.zeros(self.sizes.prod() * action_count, np.float32)
        self.gradient = np.zeros(len(self.parameters), np.float32)
        self.all_values = np.zeros((rows, action_count), np.float32)
        self.chosen_values = np.zeros(rows, np.float32)
        self.chosen_entries = np.zeros(rows, np.int64)

    @compiled
    def first_entry(self, state: Doubles) -> int:
        """A modelled state may lie between cells or outside them, and counts as the nearest."""
        index = 0
        for j in range(len(state)):
            offset = state[j] - self.low[j]
            index = index * self.sizes[j] + (int(min(offset + 0.5, self.sizes[j] - 1)) if offset > 0 else 0)
        return int(index * self.all_values.shape[1])

    @compiled
    def values(self, states: Doubles) -> Floats:
        for i in range(len(states)):
            first = self.first_entry(states[i])
            for action in range(self.all_values.shape[1]):
                self.all_values[i, action] = self.parameters[first + action]
        return self.all_values[: len(states)]

    @compiled
    def chosen(self, states: Doubles, choices: Integers, actions: Doubles) -> Floats:
        for i in range(len(states)):
            self.gradient[self.chosen_entries[i]] = 0
            self.chosen_entries[i] = self.first_entry(states[i]) + choices[i]
            self.chosen_values[i] = self.parameters[self.chosen_entries[i]]
        return self.chosen_values[: len(states)]

    @compiled
    def gradient_of(self, weights: Floats) -> Floats:
        for entry in self.chosen_entries:
            self.gradient[entry] = 0
        for i in range(len(weights)):
            self.gradient[self.chosen_entries[i]] += weights[i]
        return self.gradient

    @compiled
    def improve(self, weights: Floats, optimiser: Optimiser) -> None:
        """Plain steps on the entries concerned, so that the cost does not grow with the table."""
        for i in range(len(weights)):
            self.parameters[self.chosen_entries[i]] += np.float32(optimiser.rate) * weights[i]
