"""Grid worlds after Zuters: `#` is a wall, and entering `+` or `-` pays +1 or -1 and ends the episode."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from stepwire_envserver.tasks.base import Frame, Task

GRID_5X6 = (
    "......",
    ".##..+",
    ".#....",
    "...-..",
    "......",
)
GRID_7X8 = (
    "........",
    "..###..+",
    "........",
    "..#..-..",
    "..#.....",
    "........",
    "........",
)
MOVES = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}
PAYOFFS = {"+": 1.0, "-": -1.0}
Cell = tuple[int, int]


class Grid(Task[NDArray[np.int64]]):
    """The agent sees its row and column, counted from the top left."""

    def __init__(
        self, rows: Sequence[str], max_episode_steps: int = 200, render_mode: str | None = None
    ) -> None:
        self.metadata = {"gamma": 0.9, "sensor_names": ["row", "column"], "action_names": list(MOVES)}
        super().__init__(max_episode_steps, render_mode)
        self.rows = tuple(rows)
        self.height, self.width = len(rows), len(rows[0])
        self.starts = [(y, x) for y, marks in enumerate(rows) for x, mark in enumerate(marks) if mark == "."]
        self.observation_space = spaces.MultiDiscrete([self.height, self.width])
        self._moves = list(MOVES.values())
        self.cell = self.starts[0]

    def successor(self, cell: Cell, action: int) -> Cell:
        """Where a move leads. One that a wall or the edge blocks stays put."""
        down, right = self._moves[action]
        row, column = cell[0] + down, cell[1] + right
        if 0 <= row < self.height and 0 <= column < self.width and self.rows[row][column] != "#":
            return row, column
        return cell

    def begin(self) -> None:
        self.cell = self.starts[int(self.np_random.random() * len(self.starts))]

    def advance(self, action: int) -> tuple[float, bool]:
        row, column = self.cell = self.successor(self.cell, action)
        mark = self.rows[row][column]
        return PAYOFFS.get(mark, 0.0), mark in PAYOFFS

    def observe(self) -> NDArray[np.int64]:
        return np.array(self.cell, np.int64)

    def draw(self) -> Frame:
        from stepwire_envserver.tasks.drawing import draw_grid

        return draw_grid(self.rows, *self.cell)
