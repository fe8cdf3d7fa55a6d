"""The policy where actions are not listed: a network that learns the action of highest value."""

import math

import numpy as np

from stepwire.compiled.arrays import aligned_zeros, copy, tanh
from stepwire.compiled.random import Random
from stepwire.compiled.struct import Doubles, Flags, Floats, compiled
from stepwire.networks.action_codes import ActionCodes
from stepwire.networks.encoder import Encoder
from stepwire.networks.mlp import Mlp
from stepwire.networks.mlp_critic import MlpCritic
from stepwire.parts.predictor import Predictor, Training
from stepwire.parts.steps import Steps
from stepwire.parts.task import Task

SATURATION_COST = 0.002
"""Keeps an output near the slope of tanh, from where it can still come back."""


class Actor(Predictor):
    """A quantity is the tanh of an output, and climbs the critic's slope.

    A discrete column has an output for each value. Those learn the gaps between the critic's values.
    """

    saved = (*Predictor.saved, "random", "usual_slope")

    def __init__(
        self,
        task: Task,
        encoder: Encoder,
        hidden: tuple[int, ...],
        rows: int,
        training: Training,
        smoothness: float,
    ) -> None:
        """`rows` must be even."""
        self.encoder, self.codes = encoder, ActionCodes(task.actions)
        inputs = aligned_zeros(rows, encoder.width)
        super().__init__(task, inputs, (*hidden, self.codes.width), encoder.sparse, training)
        self.smoothness = float(smoothness)
        self.random = Random(task.seeds)
        self.usual_slope = 0.0
        self.pairs = task.batch(rows)
        self.pairs.allowed[:] = True
        self.squashed, self.slopes = (
            aligned_zeros(rows, self.codes.width),
            aligned_zeros(rows, self.codes.width),
        )
        self.own_values = np.zeros(rows, np.float32)
        self.own_flags, self.rival_flags = np.zeros((2, rows), np.int64)

    @compiled
    def choose(self, mlp: Mlp, states: Doubles) -> Floats:
        """A row for each state, for `codes.decode`."""
        for i in range(len(states)):
            self.encoder.encode(states[i], mlp.inputs[i])
        outputs, squashed = mlp.forward_rows(len(states)).reshape(-1), self.squashed.reshape(-1)
        for k in range(len(outputs)):
            squashed[k] = tanh(outputs[k])
        for i in range(len(states) if self.codes.quantities < self.codes.width else 0):
            copy(
                self.squashed[i, self.codes.quantities :], mlp.layers[-1].outputs[i, self.codes.quantities :]
            )
        return self.squashed[: len(states)]

    @compiled
    def split(self, one: Doubles, other: Doubles, allowed: Flags, deviation: float) -> None:
        """Moves two copies of an action apart: in every quantity, and now and then in a discrete column."""
        codes, groups = self.codes, len(self.codes.flag_starts) - 1
        for k in range(codes.quantities):
            amount = deviation * self.random.normal()
            codes.shift(one, k, amount)
            codes.shift(other, k, -amount)
        if groups and (codes.quantities == 0 or self.random.below(2)):
            group = self.random.below(groups)
            start = codes.flag_starts[group]
            column, first = codes.columns[codes.quantities + start], codes.centres[codes.quantities + start]
            codes.take(other, self.rival(allowed, group, start + int(one[column] - first)))

    @compiled
    def improve(self, steps: Steps, critic: MlpCritic) -> None:
        """One update, at the two ends of each step in the batch's first half."""
        pairs, half = self.pairs, len(self.own_values) // 2
        for i in range(half):
            copy(pairs.states[i], steps.states[i])
            copy(pairs.states[half + i], steps.successors[i])
            copy(pairs.allowed[half + i], steps.allowed[i])
        chosen = self.choose(self.mlp, pairs.states)
        for i in range(2 * half):
            self.codes.decode(chosen[i], pairs.allowed[i], pairs.actions[i])
        copy(self.own_values, critic.chosen(pairs.states, pairs.choices, pairs.actions))
        self.mlp.errors[:] = 0
        if self.codes.quantities:
            critic.fill_slopes(self.slopes)
            self.climb(half)
        if self.codes.quantities < self.codes.width:
            self.compare(critic, half)
        self.reduce_errors()

    @compiled
    def climb(self, half: int) -> None:
        """Slopes count relative to their usual size, so that the costs weigh the same in every task."""
        slopes, chosen, outputs = self.slopes, self.squashed, self.mlp.layers[-1].outputs
        quantities, squares = self.codes.quantities, 0.0
        for i in range(2 * half):
            for k in range(quantities):
                squares += slopes[i, k] ** 2
        rate = max(0.01, 1 / (1 + self.optimiser.updates))
        self.usual_slope += rate * (math.sqrt(squares / (2 * half * quantities)) - self.usual_slope)
        gain = 1 / (self.usual_slope + 1e-20)
        for i in range(2 * half):
            other = (i + half) % (2 * half)
            for k in range(quantities):
                pull = gain * slopes[i, k] + self.smoothness * (chosen[other, k] - chosen[i, k])
                error = pull * (1 - chosen[i, k] ** 2) - SATURATION_COST * outputs[i, k]
                self.mlp.errors[i, k] = error / (2 * half)

    @compiled
    def compare(self, critic: MlpCritic, half: int) -> None:
        """Tries another value of one discrete column, at each state whose mask is known."""
        pairs, codes, chosen, errors = self.pairs, self.codes, self.squashed, self.mlp.errors
        for i in range(half, 2 * half):
            group = self.random.below(len(codes.flag_starts) - 1)
            self.own_flags[i] = codes.best_flag(chosen[i], pairs.allowed[i], group)
            self.rival_flags[i] = self.rival(pairs.allowed[i], group, self.own_flags[i])
            codes.take(pairs.actions[i], self.rival_flags[i])
        values = critic.chosen(pairs.states[half:], pairs.choices[half:], pairs.actions[half:])
        for i in range(half, 2 * half):
            own, rival = codes.quantities + self.own_flags[i], codes.quantities + self.rival_flags[i]
            # Only the sign of a gap decides, and the gaps of one task differ by powers of ten.
            gap = np.arcsinh(100 * (self.own_values[i] - values[i - half]))
            error = (gap - (chosen[i, own] - chosen[i, rival])) / half
            errors[i, own] += error
            errors[i, rival] -= error

    @compiled
    def rival(self, allowed: Flags, group: int, own: int) -> int:
        """Another allowed flag of the group, or `own` if there is none."""
        start, count = (
            self.codes.flag_starts[group],
            self.codes.flag_starts[group + 1] - self.codes.flag_starts[group],
        )
        first = self.random.below(count)
        for k in range(count):
            flag = start + (first + k) % count
            if allowed[flag] and flag != own:
                return int(flag)
        return own
