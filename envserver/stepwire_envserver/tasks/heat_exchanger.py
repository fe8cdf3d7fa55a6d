"""A plant with all that makes a real one hard, and the PI that runs it."""

import math
from collections import deque
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from stepwire_envserver.tasks.base import Frame, Task

DEAD_STEPS, SHELL_STEPS, OUTLET_STEPS = 6, 4.0, 20.0
INLET, HEATING, LIMIT = 20.0, 0.9, 85.0
SET_POINTS, SET_POINT_STEPS = (55.0, 82.0), 125
FLOWS, LOAD_STEPS = (0.94, 1.06), 100
NOISE = 0.05


class PI:
    """Its gains are those that earned the most reward on a grid."""

    def __init__(self, gain: float = 1.5, integral_steps: float = 24.0) -> None:
        self.gain, self.integral_steps = gain, integral_steps
        self.integral: float | None = None

    def __call__(self, observation: Any) -> NDArray[np.float32]:
        temperature, set_point, _ = map(float, observation)
        integral = (temperature - INLET) / HEATING if self.integral is None else self.integral
        error = set_point - temperature
        self.integral = min(max(integral + self.gain * error / self.integral_steps, 0), 100)
        return np.array([min(max(self.integral + self.gain * error, 0), 100)], np.float32)


class HeatExchanger(Task[NDArray[np.float32]]):
    """Steam heats a flow of water, late. From step `change_at` of its life, its gain is times `change`."""

    def __init__(
        self,
        max_episode_steps: int = 2000,
        render_mode: str | None = None,
        change_at: float = math.inf,
        change: float = 1.0,
    ) -> None:
        self.metadata = {
            "sensor_names": ["temp", "setpoint", "flow"],
            "tracks": ["temp=setpoint"],
            "limits": [f"temp<{LIMIT:g}"],
            "baseline": True,
        }
        super().__init__(max_episode_steps, render_mode, spaces.Box(0, 100, (1,)))
        self.observation_space = spaces.Box(0, np.array([200, 100, 2], np.float32))
        self._change_at, self._change, self._life = change_at, change, 0
        self.begin()

    def begin(self) -> None:
        self.set_point = self.shell = self.outlet = self.reading = self.np_random.uniform(*SET_POINTS)
        self.valve, self.flow, self.error = (self.outlet - INLET) / HEATING, 1.0, 0.0
        self._pipe, self._pi = deque([self.valve] * DEAD_STEPS), PI()

    def advance(self, action: Any) -> tuple[float, bool]:
        chance, valve = self.np_random, min(max(float(action[0]), 0), 100)
        travel, self.valve, self._life = abs(valve - self.valve), valve, self._life + 1
        self._pipe.append(valve)
        # The gain changes about mid-travel, so that the set points stay within reach.
        heat = HEATING * (
            50 + (self._change if self._life > self._change_at else 1) * (self._pipe.popleft() - 50)
        )
        self.shell += (INLET + heat / self.flow - self.shell) / SHELL_STEPS
        self.outlet += (self.shell - self.outlet) / OUTLET_STEPS
        self.reading = self.outlet + NOISE * chance.standard_normal()
        self.error = abs(self.outlet - self.set_point)
        load, flow, set_point = chance.uniform(), chance.uniform(*FLOWS), chance.uniform(*SET_POINTS)
        self.flow = flow if load < 1 / LOAD_STEPS else self.flow
        self.set_point = set_point if (self._steps + 1) % SET_POINT_STEPS == 0 else self.set_point
        return -self.error - travel, False

    def observe(self) -> NDArray[np.float32]:
        return np.array((self.reading, self.set_point, self.flow), np.float32)

    def hidden(self) -> dict[str, Any]:
        return {"baseline_action": self._pi(self.observe()), "error": self.error}

    def draw(self) -> Frame:
        from stepwire_envserver.tasks.drawing import draw_gauges

        return draw_gauges(
            {"temp": self.outlet / 100, "setpoint": self.set_point / 100, "valve": self.valve / 100}
        )
