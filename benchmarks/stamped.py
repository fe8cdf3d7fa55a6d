"""A simulator that notes when it is stepped, so that an agent is timed from outside."""

import time
from typing import Any

import gymnasium
import numpy as np


class Stamped(gymnasium.Wrapper[Any, Any, Any, Any]):
    """CartPole, which leaves the times of its steps in a file."""

    def __init__(self, path: str) -> None:
        super().__init__(gymnasium.make("CartPole-v1", disable_env_checker=True))
        self.path, self.stamps = path, list[float]()

    def step(self, action: Any) -> Any:
        self.stamps.append(time.monotonic())
        return self.env.step(action)

    def close(self) -> None:
        np.save(self.path, self.stamps)
