"""What an agent thinks each state is worth, and what it would do there."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from stepwire.learners.learner import Learner
from stepwire.pictures.canvas import COLOURS, INK, colour, label
from stepwire.pictures.experience import Env, action_labels, choose_sensors, play, sensor_labels
from stepwire_envserver.tasks.drawing import CELL_COLOURS
from stepwire_envserver.tasks.grid import MOVES, Grid
from stepwire_protocol.errors import UsageError

Numbers = NDArray[Any]
RESOLUTION = 120
VISITS = 2000
MAX_SENSORS = 1000
MAX_ARROWS = 2500
MOST_ACTUATORS = 3


def draw_grid_map(figure: Figure, agent: Learner, grid: Grid) -> None:
    """Each floor cell's value as a colour, and its greedy move as an arrow."""
    values = np.array([agent.values(np.array(cell)) for cell in grid.starts])
    rows, columns = np.transpose(grid.starts)
    worth = np.full((grid.height, grid.width), np.nan)
    worth[rows, columns] = values.max(axis=1)
    figure.set_size_inches(6, np.clip(5 * grid.height / grid.width, 1.5, 8) + 0.5)
    axes = figure.add_subplot(title="Value and greedy move", xlabel="column", ylabel="row")
    draw_walls(axes, grid)
    figure.colorbar(axes.imshow(worth, cmap="Blues", alpha=0.6), label="value")
    if len(values) <= MAX_ARROWS:
        moves = agent.actions.table[values.argmax(axis=1), 0].astype(int)
        draw_moves(axes, grid, np.array(grid.starts), moves, "middle")


def draw_walls(axes: Axes, grid: Grid) -> None:
    marks = [[list(CELL_COLOURS).index(mark) for mark in row] for row in grid.rows]
    axes.imshow(marks, cmap=ListedColormap(list(CELL_COLOURS.values())), vmin=0, vmax=len(CELL_COLOURS))
    _whole_ticks(axes, x=True, y=True)


def draw_moves(axes: Axes, grid: Grid, cells: Numbers, moves: Numbers, pivot: str) -> None:
    """An arrow for each cell and move, and the payoffs."""
    down, right = np.array(list(MOVES.values()))[moves].T
    arrows: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 2.2, "units": "xy", "width": 0.05}
    axes.quiver(cells[:, 1], cells[:, 0], right, down, color=INK, pivot=pivot, **arrows)
    for row, column in itertools.product(range(grid.height), range(grid.width)):
        if payoff := {"+": "+1", "-": "−1"}.get(grid.rows[row][column]):
            axes.text(column, row, payoff, ha="center", va="center", size=min(14, 120 / grid.width))


def draw_map(figure: Figure, agent: Learner, env: Env | None, sensors: list[str], seed: int) -> None:
    """A map over two sensors, or curves over one. With an environment, it covers where the agent goes."""
    layout, names = agent.layout, sensor_labels(agent)
    if layout.size > MAX_SENSORS:
        raise UsageError(
            f"A map is drawn for up to {MAX_SENSORS:,} sensors, and this agent has {layout.size:,}."
        )
    columns = choose_sensors(agent, sensors, most=2)
    visited, low, high = np.empty((0, layout.size)), layout.low, layout.high
    if env is not None:
        episodes = [*play(agent, env, VISITS, 0.0, seed), *play(agent, env, VISITS, 0.5, seed)]
        visited = np.array([layout.row(seen) for episode in episodes for seen in episode.observations])
        # Without the outliers, since the last steps of a fall lie far from where the choices matter.
        low, high = np.where(layout.categories > 0, [low, high], np.percentile(visited, (8, 92), axis=0))
    if not (np.abs([low, high]) < 1e30).all():
        raise UsageError("The sensors have no bounds to draw between. Name the environment with --env.")
    centre = np.median(visited, axis=0) if len(visited) else (low + high) / 2
    centre = np.where(layout.whole, centre.round(), centre)
    ticks = [_ticks(low[column], high[column], layout.whole[column]) for column in columns]
    states = np.tile(centre, (math.prod(map(len, ticks)), 1))
    states[:, columns] = list(itertools.product(*ticks))

    if held := [
        f"{names[other]} = {centre[other]:.3g}" for other in range(layout.size) if other not in columns
    ]:
        figure.supxlabel("Held: " + ", ".join(held[:4]) + (", …" if len(held) > 4 else ""), size=9)
    observations, shape = [layout.value(state) for state in states], [len(each) for each in ticks]
    if len(agent.actions):
        numbers, labels = np.array([agent.values(each) for each in observations]), action_labels(agent, env)
    else:
        numbers, labels = _values_and_actions(agent, observations)
    if len(columns) == 1:
        title = "Value of each action" if len(agent.actions) else "Greedy action"
        curves = slice(0 if len(agent.actions) else 1, None)
        _draw_curves(figure, ticks[0], numbers[:, curves], names[columns[0]], labels[curves], title)
        return
    count = 2 if len(agent.actions) else min(len(labels), 1 + MOST_ACTUATORS)
    figure.set_size_inches(5 * count, 4.2)
    panels = figure.subplots(1, count, sharex=True, sharey=True)
    draw = _draw_panels if len(agent.actions) else _draw_fields
    draw(panels, ticks, numbers.reshape(*shape, -1).swapaxes(0, 1), labels)
    panels[0].set_ylabel(names[columns[1]])
    for axes in panels:
        axes.set_xlabel(names[columns[0]])
        _whole_ticks(axes, *layout.whole[columns])
    if len(visited) and not layout.whole[columns].all():
        panels[1].set(xlim=panels[1].get_xlim(), ylim=panels[1].get_ylim())
        panels[1].plot(*visited[:, columns].T, ".", color=INK, markersize=1.5, alpha=0.3, rasterized=True)
        panels[1].set_title(
            f"{panels[1].get_title('left') or panels[1].get_title()} (dots: states met in play)"
        )


def _values_and_actions(agent: Learner, observations: list[Any]) -> tuple[Numbers, list[str]]:
    """A column for the greedy action's value, and one for each of its numbers."""
    policy = agent.frozen(replay=False)
    actions = [policy.start(each) for each in observations]
    rows = [
        [*policy.values(seen, [action]), *agent.actions.row(action)]
        for seen, action in zip(observations, actions, strict=True)
    ]
    return np.array(rows), ["Value", *(label(name) for name in agent.actions.names())]


def _draw_fields(panels: Sequence[Axes], ticks: list[Numbers], fields: Numbers, titles: list[str]) -> None:
    for k, axes in enumerate(panels):
        mesh = axes.pcolormesh(*ticks, fields[..., k], cmap="coolwarm" if k else None, rasterized=True)
        axes.figure.colorbar(mesh, ax=axes)
        axes.set_title(f"Greedy {titles[k]}" if k else titles[k])


def _ticks(low: float, high: float, whole: bool) -> Numbers:
    if low == high:
        low, high = (low, high) if whole else (low - 0.5, high + 0.5)
    ticks = np.linspace(low, high, RESOLUTION)
    return np.unique(ticks.round()) if whole else ticks


def _draw_panels(panels: Sequence[Axes], ticks: list[Numbers], values: Numbers, actions: list[str]) -> None:
    worth, policy = panels
    worth.figure.colorbar(worth.pcolormesh(*ticks, values.max(axis=2), rasterized=True), ax=worth)
    worth.set_title("Value")
    choice = values.argmax(axis=2)
    used, shade = np.unique(choice, return_inverse=True)
    policy.set_title("Greedy action")
    if len(used) > len(COLOURS):
        worth.figure.colorbar(
            policy.pcolormesh(*ticks, choice, cmap="turbo", rasterized=True),
            ax=policy,
            label="number of the action",
        )
        return
    colours = [colour(number) for number in range(len(used))]
    policy.pcolormesh(*ticks, shade.reshape(choice.shape), cmap=ListedColormap(colours), rasterized=True)
    patches = [Patch(color=each) for each in colours]
    policy.legend(patches, [actions[index] for index in used], loc="upper left", bbox_to_anchor=(1, 1))


def _draw_curves(
    figure: Figure, ticks: Numbers, values: Numbers, sensor: str, actions: list[str], title: str
) -> None:
    figure.set_size_inches(7, 3.8)
    axes = figure.add_subplot(title=title, xlabel=sensor)
    axes.set_prop_cycle(color=COLOURS)
    lines = axes.plot(ticks, values, marker="o" if len(ticks) < RESOLUTION else None, markersize=3)
    axes.grid()
    if len(lines) <= len(COLOURS):
        axes.legend(lines, actions, loc="upper left", bbox_to_anchor=(1, 1))


def _whole_ticks(axes: Axes, x: bool, y: bool) -> None:
    for axis, whole in ((axes.xaxis, x), (axes.yaxis, y)):
        if whole:
            axis.set_major_locator(MaxNLocator(integer=True))
