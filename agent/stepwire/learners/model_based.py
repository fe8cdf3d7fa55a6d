"""What Dyna-Sarsa and Sarsa-P share: a learned model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stepwire.compiled.struct import Doubles, Floats, check_indices
from stepwire.learners.model import Model
from stepwire.learners.online import OnlineAgent
from stepwire.learners.rule import Parts, Rule
from stepwire.learners.settings import ModelSettings
from stepwire.learners.steps import Steps


class ModelRule(Rule):
    saved = (*Rule.saved, "model")

    def __init__(self, settings: ModelSettings, parts: Parts, remembers: bool = False) -> None:
        super().__init__(settings, parts, remembers)
        self.model = Model(settings, parts.layout, parts.actions, parts.seeds)
        self.imagined = parts.steps(1 + settings.replay)

    def diagnostics(self) -> dict[str, float]:
        return super().diagnostics() | {"model_error": self.model.error}


class ModelAgent(OnlineAgent):
    rule: ModelRule

    def imagine(self, observation: Any, actions: Sequence[int]) -> tuple[Floats, Doubles, Floats]:
        """What the model expects after each of these action numbers in turn.

        Returns the observations as `layout` rows, the rewards, and each step's chance of not being terminal.
        """
        check_indices("An action number", actions, len(self.actions))
        model, step = self.rule.model, Steps(1, self.layout.size, len(self.actions))
        rows = np.zeros((len(actions), self.layout.size), np.float32)
        rewards, going_on = np.zeros(len(actions)), np.zeros(len(actions), np.float32)
        step.states[0] = self.layout.row(observation)
        random_state = model.random.state()
        for t, action in enumerate(actions):
            step.actions[0] = action
            model.predict(step)
            step.states[0] = rows[t] = step.successors[0]
            rewards[t], going_on[t] = step.rewards[0], step.going_on[0]
        # Looking must not change the course of the run.
        model.random.restore(random_state)
        return rows, rewards, going_on
