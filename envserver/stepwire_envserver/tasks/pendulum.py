"""The inverted pendulum of Lagoudakis and Parr (2003), which both papers call Cart-Pole."""

from math import cos, pi, sin
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from stepwire_envserver.tasks.base import Frame, Task
from stepwire_protocol.errors import UsageError

GRAVITY = 9.8
POLE_MASS = 2.0
CART_MASS = 8.0
LENGTH = 0.5
TIME_STEP = 0.1
FORCES = {"left": -50.0, "none": 0.0, "right": 50.0}
NOISE = 10.0
MAX_NOISE = 50.0
# Above what the last step of a fall can reach under the greatest noise.
BOUNDS = np.array([pi, 20.0], np.float32)

_ALPHA = 1 / (POLE_MASS + CART_MASS)
_COUPLING = _ALPHA * POLE_MASS * LENGTH


def acceleration(angle: float, velocity: float, force: float) -> float:
    sine, cosine = sin(angle), cos(angle)
    torque = GRAVITY * sine - _COUPLING * velocity * velocity * sine * cosine - _ALPHA * force * cosine
    return torque / (4 * LENGTH / 3 - _COUPLING * cosine * cosine)


def runge_kutta(angle: float, velocity: float, force: float) -> tuple[float, float]:
    """The angle and angular velocity one time step later."""
    half = TIME_STEP / 2
    a1 = acceleration(angle, velocity, force)
    v2 = velocity + half * a1
    a2 = acceleration(angle + half * velocity, v2, force)
    v3 = velocity + half * a2
    a3 = acceleration(angle + half * v2, v3, force)
    v4 = velocity + TIME_STEP * a3
    a4 = acceleration(angle + TIME_STEP * v3, v4, force)
    return (
        angle + TIME_STEP / 6 * (velocity + 2 * (v2 + v3) + v4),
        velocity + TIME_STEP / 6 * (a1 + 2 * (a2 + a3) + a4),
    )


class Pendulum(Task[NDArray[np.float32]]):
    """`noise` is the half-width, in newtons, of the uniform noise on each push; true means the usual 10."""

    sensors: tuple[str, ...] = ("angle", "angular_velocity")

    def __init__(
        self, noise: float = NOISE, max_episode_steps: int = 3000, render_mode: str | None = None
    ) -> None:
        if not isinstance(noise, int | float) or not 0 <= noise <= MAX_NOISE:
            raise UsageError(f"noise must be true, false or from 0 to {MAX_NOISE:g} newtons, not {noise!r}.")
        self.metadata = {"gamma": 0.95, "sensor_names": list(self.sensors), "action_names": list(FORCES)}
        super().__init__(max_episode_steps, render_mode)
        bounds = BOUNDS[: len(self.sensors)]
        self.observation_space = spaces.Box(-bounds, bounds)
        self.noise = NOISE if noise is True else float(noise)
        self._forces = list(FORCES.values())
        self.angle = self.velocity = self.push = 0.0

    def begin(self) -> None:
        self.angle, self.velocity = self.np_random.uniform(-0.2, 0.2, 2).tolist()
        self.push = 0.0

    def advance(self, action: int) -> tuple[float, bool]:
        self.push = self._forces[action]
        force = self.push + self.noise * (2 * self.np_random.random() - 1)
        self.angle, self.velocity = runge_kutta(self.angle, self.velocity, force)
        lean = abs(self.angle)
        return (-1.0, True) if lean > pi / 2 else (-lean / pi, False)

    def observe(self) -> NDArray[np.float32]:
        return np.array((self.angle, self.velocity), np.float32)

    def draw(self) -> Frame:
        from stepwire_envserver.tasks.drawing import draw_pendulum

        return draw_pendulum(self.angle, self.push)


class PendulumAngle(Pendulum):
    sensors = ("angle",)

    def observe(self) -> NDArray[np.float32]:
        return np.array((self.angle,), np.float32)

    def hidden(self) -> dict[str, Any]:
        return {"angular_velocity": self.velocity}
