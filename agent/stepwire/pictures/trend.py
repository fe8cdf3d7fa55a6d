"""Sensors, set points and actuators against time, beside the baseline's."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from stepwire.guard.aims import Aims
from stepwire.guard.controller import Controller
from stepwire.learners.learner import Learner
from stepwire.pictures.canvas import COLOURS, INK, label
from stepwire.pictures.experience import Env, choose_sensors, play

STEPS, MOST_SENSORS, MOST_ACTUATORS = 600, 4, 3
STYLES: dict[str, dict[str, Any]] = {
    "baseline": {"color": "#90a4ae", "linewidth": 2.4},
    "policy": {"color": COLOURS[0], "linewidth": 1.3},
}


def draw_trend(
    figure: Figure, agent: Learner, baseline: Any, aims: Aims, env: Env, sensors: list[str], seed: int
) -> None:
    """Both play the start of the same episode. By default it shows the sensors with a track or a limit."""
    players = {"baseline": baseline and Controller(agent.observation_space, agent.action_space, baseline)}
    aimed = np.flatnonzero((aims.error_map > 0).any(axis=1) | aims.excess_map.any(axis=1))[
        :MOST_SENSORS
    ].tolist()
    columns = aimed if aimed and not sensors else choose_sensors(agent, sensors, MOST_SENSORS)
    titles = [*(aims.names[column] for column in columns), *agent.actions.names()[:MOST_ACTUATORS]]
    figure.set_size_inches(9, 1.9 * len(titles) + 0.7)
    panels = figure.subplots(len(titles), sharex=True)
    for name, player in (players | {"policy": agent}).items():
        if player:
            episode = play(player, env, STEPS, 0.0, seed)[0]
            rows = np.array([agent.layout.row(each) for each in episode.observations])
            actions = np.array([agent.actions.row(each) for each in episode.actions])
            for axes, series in zip(panels, [*rows[:, columns].T, *actions.T], strict=False):
                axes.plot(series, label=name, **STYLES[name])
    for axes, column in zip(panels, columns, strict=False):
        for track in np.flatnonzero(aims.error_map[column] > 0):
            goal = rows[:, column] - (rows @ aims.error_map - aims.goals)[:, track]
            axes.plot(goal, "--", color=INK, linewidth=1, drawstyle="steps-post", label="set point")
        for limit in np.flatnonzero(aims.excess_map[column]):
            axes.axhline(
                aims.bounds[limit] * aims.excess_map[column, limit],
                color=COLOURS[4],
                linewidth=1,
                label="limit",
            )
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title(label(title), size=10, pad=2)
        axes.grid()
    panels[-1].set_xlabel("step")
    lines = {line.get_label(): line for axes in panels for line in axes.lines}
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=len(lines))
