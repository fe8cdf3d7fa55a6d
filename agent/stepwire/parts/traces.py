"""Traces: what a learner remembers of one environment's episode."""

import numpy as np

from stepwire.compiled.arrays import aligned_zeros, copy, flushed
from stepwire.compiled.struct import Floats, Struct, check_indices, compiled
from stepwire.core.checkpoint import Arrays
from stepwire.parts.steps import Steps


class Trace(Struct):
    """Each environment has its own. This one remembers nothing."""

    @compiled
    def clear(self) -> None:
        """An episode begins, or goes on after a gap."""
        self.cut()

    @compiled
    def cut(self) -> None:
        """Another action was applied than the one that the last target counted on."""

    @compiled
    def note(self, step: Steps) -> None:
        """Each step comes here before the next choice, whether or not it is learned from."""


class RecentPairs(Trace):
    """The rows of the present batch, then up to N − 1 earlier pairs of the episode, newest first."""

    saved = ("states", "choices", "actions", "earlier")

    def __init__(self, length: int, batch: Steps) -> None:
        self.first_earlier = len(batch.choices)
        self.action_count = len(batch.table) or 1
        self.states = np.zeros((self.first_earlier + length - 1, batch.states.shape[1]))
        self.choices = np.zeros(len(self.states), np.int64)
        self.actions = np.zeros((len(self.states), batch.next_actions.shape[1]))
        self.weights = np.zeros(len(self.states), np.float32)
        self.earlier = 0

    @compiled
    def cut(self) -> None:
        self.earlier = 0

    @compiled
    def share(self, batch: Steps, errors: Floats, decay: float) -> int:
        """Weighs the batch by its errors and the pair k steps back by δ(γλ)ᵏ. Returns the number of rows."""
        for i in range(len(errors)):
            copy(self.states[i], batch.states[i])
            copy(self.actions[i], batch.actions[i, : self.actions.shape[1]])
            self.choices[i], self.weights[i] = batch.choices[i], errors[i]
        weight = errors[0]
        for k in range(self.earlier):
            weight *= decay
            self.weights[self.first_earlier + k] = weight
        return self.first_earlier + self.earlier

    @compiled
    def age(self) -> None:
        """The real step becomes the newest of the earlier pairs."""
        self.earlier = min(self.earlier + 1, len(self.choices) - self.first_earlier)
        for k in range(self.earlier - 1, -1, -1):
            row = self.first_earlier + k
            newer = row - 1 if k else 0
            copy(self.states[row], self.states[newer])
            copy(self.actions[row], self.actions[newer])
            self.choices[row] = self.choices[newer]

    def restore(self, arrays: Arrays) -> None:
        check_indices(
            "the trace's length", int(arrays["earlier"]), len(self.choices) - self.first_earlier + 1
        )
        check_indices("a traced action", arrays["choices"].astype(np.int64), self.action_count)
        super().restore(arrays)


class ParameterTrace(Trace):
    saved = ("z",)

    def __init__(self, parameters: int) -> None:
        self.z = aligned_zeros(parameters)
        self.direction = aligned_zeros(parameters)

    @compiled
    def cut(self) -> None:
        self.z[:] = 0

    @compiled
    def accumulate(self, gradient: Floats, decay: float, error: float) -> Floats:
        """z ← γλz + ∇Q. Returns δz."""
        z, direction = self.z, self.direction
        for i in range(len(z)):
            z[i] = flushed(np.float32(decay) * z[i]) + gradient[i]
            direction[i] = np.float32(error) * z[i]
        return direction
