"""What the built-in tasks share: a time limit, named discrete actions or a Box, and pictures on request."""

from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

import gymnasium
import numpy as np
from numpy.typing import NDArray

from stepwire_protocol.errors import UsageError

Observation = TypeVar("Observation")
Frame = NDArray[np.uint8]


class Task(gymnasium.Env[Observation, Any], ABC, Generic[Observation]):
    """A subclass gives `begin`, `advance`, `observe` and `draw`."""

    def __init__(
        self, max_episode_steps: int, render_mode: str | None, actuators: gymnasium.spaces.Box | None = None
    ) -> None:
        if type(max_episode_steps) is not int or max_episode_steps < 1:
            raise UsageError(f"max_episode_steps must be a whole number above 0, not {max_episode_steps!r}.")
        if render_mode not in (None, "rgb_array"):
            raise UsageError(f"The built-in tasks render only as rgb_array, not as {render_mode!r}.")
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 10, **self.metadata}
        self._action_count = len(self.metadata.get("action_names", ()))
        self.action_space = actuators or gymnasium.spaces.Discrete(self._action_count)
        self.max_episode_steps = max_episode_steps
        self.render_mode = render_mode
        self._steps = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        self.begin()
        return self.observe(), self.hidden()

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if self._action_count and not 0 <= action < self._action_count:
            raise ValueError(f"The action must be from 0 to {self._action_count - 1}, not {action}.")
        reward, terminated = self.advance(action)
        self._steps += 1
        truncated = not terminated and self._steps >= self.max_episode_steps
        return self.observe(), reward, terminated, truncated, self.hidden()

    def render(self) -> Any:
        return self.draw() if self.render_mode else None

    def hidden(self) -> dict[str, Any]:
        """The `info`: what the observation leaves out."""
        return {}

    @abstractmethod
    def begin(self) -> None:
        """Move to a start state."""

    @abstractmethod
    def advance(self, action: int) -> tuple[float, bool]:
        """Take one step; return its reward and whether the new state is terminal."""

    @abstractmethod
    def observe(self) -> Observation:
        """What the agent sees of the state, in an object of its own."""

    @abstractmethod
    def draw(self) -> Frame:
        """A picture of the state."""
