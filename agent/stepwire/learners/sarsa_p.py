"""Sarsa-P (Zuters, Fig. 6 and Eqs. 2–4): an n-step return without the wait, from rolling a model forward."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from stepwire.compiled.struct import Doubles, compiled
from stepwire.learners.model_based import ModelAgent, ModelRule
from stepwire.learners.rule import Parts, Rule, Trace
from stepwire.learners.settings import PAPER, PAPER_MODEL, STREAMING, ModelSettings
from stepwire.learners.steps import Steps
from stepwire.settings import setting


@dataclass(frozen=True, kw_only=True)
class SarsaPSettings(ModelSettings):
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "streaming": STREAMING,
        "paper": {**PAPER, **PAPER_MODEL, "horizon": 3, "horizon_schedule": "episodes"},
    }

    horizon: int = setting(5, "The most steps in a target: one real, the rest modelled.", low=1, high=1000)
    horizon_schedule: str = setting(
        "accuracy", "What the horizon grows with.", choices=("accuracy", "episodes", "fixed")
    )
    horizon_growth: float = setting(1e-4, "g, for the schedule by episodes.", high=1)
    error_budget: float = setting(1.0, "The model error that may add up, for the schedule by accuracy.")


class SarsaPRule(ModelRule):
    def __init__(self, settings: SarsaPSettings, parts: Parts) -> None:
        super().__init__(settings, parts)
        self.longest = settings.horizon
        self.by_accuracy = settings.horizon_schedule == "accuracy"
        self.growth = settings.horizon_growth if settings.horizon_schedule == "episodes" else 1.0
        self.error_budget = settings.error_budget
        self.weights = np.zeros(1 + settings.replay)

    def diagnostics(self) -> dict[str, float]:
        return super().diagnostics() | {"horizon": self.horizon()}

    @compiled
    def horizon(self) -> int:
        if self.by_accuracy:
            reach = self.error_budget / (self.model.error + 1e-9)
        else:
            reach = self.longest * (1 - (1 - self.growth) ** float(self.episodes + 1))  # Eq. 4, solved
        return math.ceil(min(reach, self.longest)) if reach > 1 else 1

    @compiled
    def update(self, batch: Steps, trace: Trace) -> None:
        self.q.move_toward(batch, self.look_ahead(batch, self.horizon()))
        self.model.fit(batch)

    @compiled
    def look_ahead(self, steps: Steps, horizon: int) -> Doubles:
        """Eq. 2. All that follows a modelled step is weighed by its chance of not being terminal."""
        returns, weights = self.returns, self.weights
        returns[:], weights[:] = 0, 1
        for depth in range(horizon):
            if depth > 0:
                self.imagined.continue_from(steps)
                steps = self.imagined
                self.model.predict(steps)
            ahead = self.q.successor_values(steps, self.policy)
            for i in range(len(returns)):
                returns[i] += weights[i] * steps.rewards[i]
                weights[i] *= self.gamma * float(steps.going_on[i])
                if depth == horizon - 1:
                    returns[i] += weights[i] * ahead[i]
        return returns


class SarsaP(ModelAgent):
    """Sarsa whose target looks ahead through learned transition, reward and termination networks."""

    algo = "sarsa-p"
    settings_class = SarsaPSettings
    settings: SarsaPSettings

    def _new_rule(self, parts: Parts) -> Rule:
        return SarsaPRule(self.settings, parts)
