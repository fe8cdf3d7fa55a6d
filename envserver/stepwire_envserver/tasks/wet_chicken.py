"""Wet-Chicken: a canoe earns more the nearer it is to a waterfall, and starts again when it goes over."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from stepwire_envserver.tasks.base import Frame, Task

RIVER_LENGTH = 20.0
MAX_TURBULENCE = 3.0
TURBULENCE_STEP = 0.5
STROKES = {"drift": 1.0, "hold": 0.0, "row back": -2.0}

RIVER_CELLS = 5
STROKES_2D = {"drift": (0, 0), "hold": (-1, 0), "row back": (-2, 0), "left": (0, -1), "right": (0, 1)}


class WetChicken(Task[NDArray[np.float32]]):
    """The one-dimensional river of Schneegaß, Udluft and Martinetz, whose turbulence is a random walk."""

    sensors: tuple[str, ...] = ("position", "turbulence")

    def __init__(self, max_episode_steps: int = 1000, render_mode: str | None = None) -> None:
        self.metadata = {"gamma": 0.95, "sensor_names": list(self.sensors), "action_names": list(STROKES)}
        super().__init__(max_episode_steps, render_mode)
        bounds = np.array([(0, RIVER_LENGTH), (-MAX_TURBULENCE, MAX_TURBULENCE)], np.float32)
        self.observation_space = spaces.Box(*bounds[: len(self.sensors)].T)
        self._strokes = list(STROKES.values())
        self.begin()

    def begin(self) -> None:
        self.position = self.turbulence = 0.0

    def advance(self, action: int) -> tuple[float, bool]:
        turbulence = self.turbulence + TURBULENCE_STEP * self.np_random.standard_normal()
        self.turbulence = max(-MAX_TURBULENCE, min(MAX_TURBULENCE, turbulence))
        self.position = max(0.0, self.position + self._strokes[action] + self.turbulence)
        if self.position > RIVER_LENGTH:
            self.begin()
        return self.position / RIVER_LENGTH, False

    def observe(self) -> NDArray[np.float32]:
        return np.array((self.position, self.turbulence), np.float32)

    def draw(self) -> Frame:
        from stepwire_envserver.tasks.drawing import draw_river

        return draw_river(self.position / RIVER_LENGTH, 0.5, [self.turbulence])


class WetChickenHidden(WetChicken):
    sensors = ("position",)

    def observe(self) -> NDArray[np.float32]:
        return np.array((self.position,), np.float32)

    def hidden(self) -> dict[str, Any]:
        return {"turbulence": self.turbulence}


class WetChicken2D(Task[NDArray[np.int64]]):
    """The river of Hans and Udluft (2009): x runs downstream; the water is faster and calmer at high y."""

    def __init__(self, max_episode_steps: int = 1000, render_mode: str | None = None) -> None:
        self.metadata = {"gamma": 0.95, "sensor_names": ["x", "y"], "action_names": list(STROKES_2D)}
        super().__init__(max_episode_steps, render_mode)
        self.observation_space = spaces.MultiDiscrete([RIVER_CELLS, RIVER_CELLS])
        self._strokes = list(STROKES_2D.values())
        self.begin()

    def begin(self) -> None:
        self.x = self.y = 0

    def advance(self, action: int) -> tuple[float, bool]:
        self.x, self.y = self.successor(self.x, self.y, action, 2 * self.np_random.random() - 1)
        return float(self.x), False

    def successor(self, x: int, y: int, action: int, eddy: float) -> tuple[int, int]:
        """Where a stroke leads, given the step's draw from U(-1, 1)."""
        along, across = self._strokes[action]
        current = _current(y)
        x = max(0, round(x + along + current + (3.5 - current) * eddy))
        return (0, 0) if x >= RIVER_CELLS else (x, max(0, min(RIVER_CELLS - 1, y + across)))

    def observe(self) -> NDArray[np.int64]:
        return np.array((self.x, self.y), np.int64)

    def draw(self) -> Frame:
        from stepwire_envserver.tasks.drawing import draw_river

        currents = [_current(y) for y in range(RIVER_CELLS)]
        return draw_river((self.x + 0.5) / RIVER_CELLS, (self.y + 0.5) / RIVER_CELLS, currents)


def _current(y: int) -> float:
    return 3 * y / RIVER_CELLS
