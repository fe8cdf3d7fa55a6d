"""Grid worlds after Zuters: `#` is a wall, and entering `+` or `-` pays +1 or -1 and ends the episode."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from stepwire_envserver.tasks.base import Frame, Task
from stepwire_protocol.errors import UsageError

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


class Grid(Task[Any]):
    """Cells are numbered row by row from the top left.

    The agent sees its column and row, each scaled to [0, 1], or with `observation="cell"` the cell's number.
    """

    def __init__(
        self,
        rows: Sequence[str],
        observation: str = "position",
        max_episode_steps: int = 200,
        render_mode: str | None = None,
    ) -> None:
        if observation not in ("position", "cell"):
            raise UsageError(f"A grid's observation is position or cell, not {observation!r}.")
        self._numbered = observation == "cell"
        sensors = ["cell"] if self._numbered else ["column", "row"]
        self.metadata = {"gamma": 0.9, "sensor_names": sensors, "action_names": list(MOVES)}
        super().__init__(max_episode_steps, render_mode)
        self.rows = tuple(rows)
        self.height, self.width = len(rows), len(rows[0])
        self.marks = "".join(rows)
        self.starts = [cell for cell, mark in enumerate(self.marks) if mark == "."]
        self.observation_space = (
            spaces.Discrete(len(self.marks)) if self._numbered else spaces.Box(0, 1, (2,), np.float32)
        )
        self._moves = list(MOVES.values())
        self.cell = self.starts[0]

    def successor(self, cell: int, action: int) -> int:
        """Where a move leads. One that a wall or the edge blocks stays put."""
        down, right = self._moves[action]
        row, column = cell // self.width + down, cell % self.width + right
        if 0 <= row < self.height and 0 <= column < self.width and self.rows[row][column] != "#":
            return row * self.width + column
        return cell

    def observation_of(self, cell: int) -> Any:
        if self._numbered:
            return cell
        row, column = divmod(cell, self.width)
        return np.array((column / (self.width - 1 or 1), row / (self.height - 1 or 1)), np.float32)

    def begin(self) -> None:
        self.cell = self.starts[int(self.np_random.random() * len(self.starts))]

    def advance(self, action: int) -> tuple[float, bool]:
        self.cell = self.successor(self.cell, action)
        mark = self.marks[self.cell]
        return PAYOFFS.get(mark, 0.0), mark in PAYOFFS

    def observe(self) -> Any:
        return self.observation_of(self.cell)

    def draw(self) -> Frame:
        from stepwire_envserver.tasks.drawing import draw_grid

        return draw_grid(self.rows, *divmod(self.cell, self.width))
