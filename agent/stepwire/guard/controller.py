"""A user's controller as an agent, so that the run loop can play it."""

import math
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from stepwire.core.agent import Agent, Info
from stepwire.core.checkpoint import Arrays
from stepwire.guard.baseline import Baseline, loaded


class Controller(Agent):
    """It is its own only stream."""

    algo = "controller"

    def __init__(
        self, observation_space: spaces.Space[Any], action_space: spaces.Space[Any], controller: Any
    ) -> None:
        super().__init__(observation_space, action_space, seed=0, action_bins=None)
        self._baseline = Baseline(loaded(controller), action_space)
        self.row = np.zeros(self.layout.size)
        self.freeze()

    @classmethod
    def takes_ranges(cls) -> bool:
        return True

    def frozen(self, replay: bool = True) -> Self:
        return self

    def stream(self, declared: spaces.Space[Any] | None = None) -> Any:
        return self

    def start(self, observation: Any, info: Info = None) -> Any:
        self._baseline.begin()
        return self.act(observation, 0.0, False, False, info)

    def act(
        self, observation: Any, reward: float, terminated: bool, truncated: bool, info: Info = None
    ) -> Any:
        return None if terminated or truncated else self.actions.value(self._baseline.row(observation, info))

    def learn(self, until: float = math.inf) -> None:
        pass

    def abandon(self) -> None:
        pass

    def state(self) -> Arrays:
        return {}

    def take_state(self, state: Arrays) -> None:
        pass
