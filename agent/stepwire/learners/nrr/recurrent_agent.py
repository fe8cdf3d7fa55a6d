"""RNRR as a learner."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stepwire.core.transitions import Transitions
from stepwire.learners.nrr.agent import NRR
from stepwire.learners.nrr.arrays import transitions_from
from stepwire.learners.nrr.recurrent import RecurrentRewardsNetwork
from stepwire.learners.nrr.regression import sample_rows
from stepwire.learners.nrr.settings import RNRRSettings
from stepwire.parts.steps import Steps
from stepwire.parts.traces import Trace
from stepwire_protocol.errors import UsageError

CORRELATION_SAMPLE = 50_000


class Window(Trace):
    """The last τ steps, as `RecurrentRewardsNetwork` takes them."""

    saved = ("window",)

    def __init__(self, size: int) -> None:
        self.window = np.zeros(size)

    def clear(self) -> None:
        self.window[:] = 0

    def note(self, step: Steps) -> None:
        newest = np.append(step.states[0], np.arange(len(step.table)) == step.choices[0])
        self.window[:] = np.append(self.window[len(newest) :], newest)


class RNRR(NRR):
    """NRR on a state built from the last τ steps. `values` takes its observation for an episode's first."""

    algo = "rnrr"
    settings_class: ClassVar[type[RNRRSettings]] = RNRRSettings
    model_class = RecurrentRewardsNetwork
    settings: RNRRSettings
    model: RecurrentRewardsNetwork

    @property
    def state_size(self) -> int:
        """The numbers in the window that the policy carries from step to step."""
        return self.settings.past * (self.layout.size + len(self.actions))

    def new_trace(self) -> Trace:
        return Window(self.state_size)

    def choose(self, step: Steps, trace: Window, learning: bool) -> int:
        return self.exploration.best(self._outputs(step.successors[0], trace.window), step.allowed[0], False)

    def correlations(self, steps: Transitions, variables: Sequence[NDArray[Any]]) -> list[float]:
        """Of each variable (a value a step) with the best linear combination of the internal state."""
        rows = sample_rows(steps, CORRELATION_SAMPLE)
        states, truth = self.model.states(steps, rows).numpy(), np.column_stack(variables)[rows]
        states, truth = (each - each.mean(axis=0, dtype=np.float64) for each in (states, truth))
        explained = np.linalg.norm(states @ np.linalg.lstsq(states, truth)[0], axis=0)
        return [
            float(part / whole) if whole else 1.0
            for part, whole in zip(explained, np.linalg.norm(truth, axis=0), strict=True)
        ]

    def reconstruction(
        self,
        hidden: ArrayLike,
        observations: ArrayLike,
        actions: ArrayLike,
        *,
        terminated: ArrayLike | None = None,
        episodes: ArrayLike | None = None,
    ) -> list[float]:
        """`correlations` for each column of `hidden`. The other arrays are a log, as `fit` takes it."""
        size = len(np.atleast_1d(observations))
        truth = np.atleast_1d(np.asarray(hidden, np.float64))
        if len(truth) != size or not np.isfinite(truth).all():
            raise UsageError(f"hidden must have {size} rows of finite numbers.")
        arrays = observations, actions, np.zeros(size), None, terminated, episodes
        steps, rows = transitions_from(self.layout, self.actions.listed, *arrays)
        return self.correlations(steps, list(truth.reshape(size, -1)[rows].T))
