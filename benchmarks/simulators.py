"""Simulators for timing an agent."""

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


class Slow(gymnasium.Wrapper[Any, Any, Any, Any]):
    """CartPole that computes for `busy` seconds a step, and then waits for `idle`."""

    def __init__(self, busy: float = 0.0, idle: float = 0.0) -> None:
        super().__init__(gymnasium.make("CartPole-v1", disable_env_checker=True))
        self.busy, self.idle = busy, idle

    def step(self, action: Any) -> Any:
        until = time.perf_counter() + self.busy
        while time.perf_counter() < until:
            pass
        if self.idle:
            time.sleep(self.idle)
        return self.env.step(action)
