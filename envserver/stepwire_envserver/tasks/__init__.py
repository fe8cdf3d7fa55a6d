"""The built-in tasks: those of the papers on Sarsa-P and Neural Rewards Regression, and a plant."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from stepwire_envserver.tasks.base import Task
from stepwire_envserver.tasks.grid import GRID_5X6, GRID_7X8, Grid
from stepwire_envserver.tasks.heat_exchanger import HeatExchanger
from stepwire_envserver.tasks.pendulum import Pendulum, PendulumAngle
from stepwire_envserver.tasks.wet_chicken import WetChicken, WetChicken2D, WetChickenHidden


class BuiltIn(NamedTuple):
    make: Callable[..., Task[Any]]
    summary: str


TASKS = {
    "grid-5x6": BuiltIn(partial(Grid, GRID_5X6), "Walk round walls and a pit to the goal"),
    "grid-7x8": BuiltIn(partial(Grid, GRID_7X8), "The same on a larger map"),
    "heat-exchanger": BuiltIn(HeatExchanger, "Follow a set point better than its PI, within a limit"),
    "pendulum": BuiltIn(Pendulum, "Balance a pole with noisy pushes on its cart"),
    "pendulum-angle": BuiltIn(PendulumAngle, "The same, seeing only the angle"),
    "wet-chicken": BuiltIn(WetChicken, "Keep a canoe near a waterfall without going over"),
    "wet-chicken-hidden": BuiltIn(WetChickenHidden, "The same, without seeing the turbulence"),
    "wet-chicken-2d": BuiltIn(WetChicken2D, "The same on a 5 by 5 river, calm where it is fast"),
}
