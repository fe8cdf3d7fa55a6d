"""What `record` plays with."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from stepwire.core.actions import Actions
from stepwire.core.ranges import ActionRanges
from stepwire.core.rows import RowLayout
from stepwire.core.settings import Settings
from stepwire.learners.learner import Learner
from stepwire.parts.exploration import EpsilonGreedy
from stepwire.parts.steps import Steps
from stepwire_protocol.errors import UsageError


class RandomPlayer(Learner):
    algo = "random"

    @classmethod
    def resolve(
        cls,
        layout: RowLayout,
        space: spaces.Space[Any],
        preset: str | None,
        listed: Sequence[Any] | None,
        given: Mapping[str, Any],
    ) -> tuple[Settings, Actions]:
        """A list where there can be one, since that is what `fit` takes."""
        try:
            return super().resolve(layout, space, preset, listed, given)
        except UsageError:
            if listed is not None:
                raise
            return Settings(), ActionRanges(space)

    def build(self) -> None:
        listed = bool(len(self.actions))
        self.exploration = EpsilonGreedy(
            self.task, epsilon=float(listed), exploration_steps=0, longest_hold=1
        )
        self.random = np.random.default_rng(self.seed)
        self.learning = False

    def choose(self, step: Steps, trace: Any, learning: bool) -> int:
        if (action := self.actions.random(step.allowed[0], self.random)) is not None:
            step.next_actions[0] = self.actions.row(action)
        return 0

    def learn(self, step: Steps, trace: Any) -> None:
        pass
