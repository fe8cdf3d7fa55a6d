"""Writes steps as a log, so that whatever kills the process leaves a readable one."""

import csv
import io
import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gymnasium import spaces

from stepwire.core.agent import Info
from stepwire.core.rows import RowLayout
from stepwire_protocol.errors import UsageError

FIRST_COLUMN = "episode"
LAST_COLUMNS = ["reward", "terminated", "truncated"]


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def journal_of(path: Path) -> Path:
    """Where a Parquet log's rows are kept while it is being recorded."""
    return path.with_name(f"{path.name}.journal.csv")


class Recorder:
    """A row a step: episode, sensors, action, reward, terminated, truncated.

    An episode that is cut off, for any reason, ends in a `truncated` row with only the last observation.
    Each row is one write to the system, so a killed process loses none.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        sensor_names: Sequence[str] | None = None,
    ) -> None:
        path = Path(path)
        self.check_free(path)
        self._sensors, self._actions = RowLayout(observation_space), RowLayout(action_space)
        actions = self._actions.names("action")
        sensors = _column_names(sensor_names, self._sensors, taken=[FIRST_COLUMN, *actions, *LAST_COLUMNS])
        names = [FIRST_COLUMN, *sensors, *actions, *LAST_COLUMNS]
        self._episode_numbers = itertools.count()
        self._open: dict[int, tuple[int, str]] = {}
        """For each stream, its episode and the observation that awaits an action."""
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = (journal_of(path) if is_parquet(path) else path).open("xb", buffering=0)
        header = io.StringIO()
        csv.writer(header, lineterminator="\n").writerow(names)
        self._file.write(header.getvalue().encode())
        self.rows = 0
        self._mirror = None
        if is_parquet(path):
            from stepwire.logs.parquet import ParquetMirror

            whole = [True, *self._sensors.whole, *self._actions.whole, False, True, True]
            self._mirror = ParquetMirror(
                journal_of(path), path, dict(zip(names, whole, strict=True)), lambda: self.rows
            )

    @staticmethod
    def check_free(path: Path) -> None:
        if path.suffix.lower() != ".csv" and not is_parquet(path):
            raise UsageError(f"A log's name must end in .csv or .parquet, unlike {path}.")
        for each in (path, journal_of(path)):
            if each.exists():
                raise UsageError(f"{each} exists, and a log is never overwritten. Choose another name.")

    def start(self, stream: int, observation: Any) -> None:
        self._cut_off(stream)
        self._open[stream] = next(self._episode_numbers), _cells(self._sensors, observation)

    def step(
        self,
        stream: int,
        action: Any,
        observation: Any,
        reward: float,
        terminated: bool,
        truncated: bool,
        info: Info = None,
    ) -> None:
        """`observation` and `reward` are what followed `action`. A gap in real time splits the episode."""
        info = info or {}
        if info.get("ticks", 1) != 1:
            self._cut_off(stream)
            if not (terminated or truncated):
                self.start(stream, observation)
            return
        episode, before = self._open.pop(stream)
        applied = _cells(self._actions, info.get("applied_action", action))
        self._write(f"{episode},{before},{applied},{float(reward)!r},{int(bool(terminated))},0\n")
        if not terminated:
            self._open[stream] = episode, _cells(self._sensors, observation)
        if truncated:
            self._cut_off(stream)

    def close(self) -> None:
        if self._file.closed:
            return
        try:
            for stream in list(self._open):
                self._cut_off(stream)
        finally:
            self._file.close()
            if self._mirror:
                self._mirror.finish()

    def _cut_off(self, stream: int) -> None:
        if stream in self._open:
            episode, last = self._open.pop(stream)
            self._write(f"{episode},{last},{',' * self._actions.size},0,1\n")

    def _write(self, line: str) -> None:
        content = line.encode()
        written = self._file.write(content)
        if written < len(content):
            self._file.seek(-written, os.SEEK_CUR)
            self._file.truncate()
            self._open.clear()
            raise OSError(0, "The disk is full", self._file.name)
        self.rows += 1


def _cells(layout: RowLayout, value: Any) -> str:
    """The shortest digits that give the same number back."""
    return ",".join([str(number).removesuffix(".0") for number in layout.row(value).astype(layout.dtype)])


def _column_names(given: Sequence[str] | None, layout: RowLayout, taken: list[str]) -> list[str]:
    """A simulator's names are used if all are distinct, and none is a formula to a spreadsheet."""
    names = list(given or ())
    plain = all(name.isprintable() and (name[:1].isalnum() or name[:1] == "_") for name in names)
    distinct = len({name.strip().casefold() for name in names + taken}) == layout.size + len(taken)
    return names if plain and distinct and len(names) == layout.size else layout.names()
