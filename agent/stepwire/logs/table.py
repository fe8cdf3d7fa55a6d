"""A CSV or Parquet file as named columns of text, in DuckDB."""

import csv
import itertools
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import duckdb
import numpy as np
from numpy.typing import NDArray

from stepwire.logs.database import connect, file_pattern, first_line
from stepwire.logs.recorder import is_parquet
from stepwire_protocol.errors import UsageError, did_you_mean

SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 100
MAX_LINE = 1_000_000
MAX_CELLS = 200_000_000


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


class Table:
    """Cells are read as text, so that a wrong one can be named. Rows count from 0, without the empty ones."""

    def __init__(self, path: Path, expected: Sequence[str]) -> None:
        """The header is the line that holds most of the `expected` names."""
        self.path = path
        self._database = connect()
        self._header_line, self._separator = 0, ","
        with self._reading():
            if is_parquet(path):
                path.open("rb").close()
                self._source = "read_parquet($path, hive_partitioning=false)"
                found = self._database.execute(f"FROM {self._source} LIMIT 0", {"path": file_pattern(path)})
                self.names = [column[0] for column in found.description]
            else:
                self._find_header({folded(name) for name in expected})

    def _find_header(self, expected: set[str]) -> None:
        """DuckDB's own guess skips rows of data, or picks another separator, when lines differ in length."""
        with self.path.open(encoding="utf-8-sig") as file:
            lines = [file.readline(MAX_LINE) for _ in range(MAX_TITLE_LINES)]
        candidates = [
            (number, separator, [cell.strip() for cell in cells])
            for number, line in enumerate(lines)
            for separator in SEPARATORS
            for cells in csv.reader([line], delimiter=separator, skipinitialspace=True)
        ]
        self._header_line, self._separator, self.names = max(
            candidates, key=lambda each: (len(expected & set(map(folded, each[2]))), sum(map(bool, each[2])))
        )
        if not any(self.names):
            raise UsageError(f"{self.path} is empty. A log has a header, and then a row for each time step.")
        # One column more than the header has catches the rows that are too long.
        columns = ", ".join(f"c{number}: 'VARCHAR'" for number in range(len(self.names) + 1))
        self._source = (
            f"read_csv($path, columns={{{columns}}}, delim='{self._separator}', quote='\"', escape='\"', "
            f"skip={self._header_line + 1}, header=false, auto_detect=false, null_padding=true, "
            "strict_mode=false, parallel=false, compression='none', hive_partitioning=false)"
        )

    def has(self, name: str) -> bool:
        return folded(name) in map(folded, self.names)

    def find(self, name: str, remedy: str) -> int:
        found = [number for number, each in enumerate(self.names) if folded(each) == folded(name)]
        exact = [number for number in found if self.names[number] == name]
        if len(found) == 1 or len(exact) == 1:
            return (exact or found)[0]
        if found:
            raise UsageError(f"{self.path} has {len(found)} columns called {name!r}. Rename all but one.")
        raise UsageError(
            f"{self.path} has no column {name!r}; it has {listed(self.names)}."
            f"{did_you_mean(name, self.names)} {remedy}"
        )

    def load(self, columns: Sequence[int]) -> None:
        """Makes each of `columns` available to queries as cN. A blank cell is NULL."""
        surplus = [] if is_parquet(self.path) else [len(self.names)]
        every = [f"c{number}" for number in range(len(self.names) + len(surplus))]
        kept = ", ".join(
            f"nullif(trim(c{n}::VARCHAR, ' \t\r\xa0'), '') AS c{n}" for n in {*columns, *surplus}
        )
        filled = " OR ".join(f"trim({name}::VARCHAR, ' \t\r') <> ''" for name in every)
        most = MAX_CELLS // len(columns)
        with self._reading():
            self._database.execute(
                f"CREATE TABLE log AS SELECT {kept} FROM {self._source} AS file({', '.join(every)}) "
                f"WHERE {filled} LIMIT {most + 1}",
                {"path": file_pattern(self.path)},
            )
        self.size: int = self._database.execute("SELECT count(*) FROM log").fetchall()[0][0]
        if self.size > most:
            raise UsageError(
                f"{self.path} is over the limit of {MAX_CELLS:,} cells in use. Fit a part of it."
            )
        if not self.size:
            raise UsageError(f"{self.path} has no rows under its header.")
        if surplus and (row := self.first(f"c{surplus[0]} IS NOT NULL")) is not None:
            raise UsageError(
                f"{self.place(row)} has more cells than the header's {len(self.names)}. If its numbers have "
                "decimal commas, save the log with semicolons between the cells."
            )

    def values(self, expression: str, missing: Any = np.nan) -> NDArray[Any]:
        found = self._database.execute(f"SELECT {expression} AS value FROM log").fetchnumpy()["value"]
        return np.asarray(np.ma.filled(np.ma.asarray(found), missing))

    def first(self, condition: str) -> int | None:
        """The first row that meets an SQL condition."""
        found = self._database.execute(f"SELECT rowid FROM log WHERE {condition} LIMIT 1").fetchall()
        return int(found[0][0]) if found else None

    def cell(self, row: int, column: int) -> str | None:
        text: str | None = self._database.execute(
            f"SELECT c{column} FROM log WHERE rowid = {row}"
        ).fetchall()[0][0]
        return text

    def refuse(self, row: int, column: int, problem: str) -> NoReturn:
        text = self.cell(row, column)
        content = "is empty" if text is None else f"holds {text[:40]!r}"
        raise UsageError(f"{self.place(row)}, column {self.names[column]!r}, {content}: {problem}")

    def place(self, row: int) -> str:
        if is_parquet(self.path):
            return f"{self.path}, row {row + 1}"
        with self._reading(), self.path.open(encoding="utf-8-sig", newline="") as file:
            records = csv.reader(
                itertools.islice(file, self._header_line + 1, None), delimiter=self._separator
            )
            lines = (records.line_num for cells in records if "".join(cells).strip(" \t\r"))
            line = next(itertools.islice(lines, row, None), row + 1)
        return f"{self.path}, line {self._header_line + 1 + line}"

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UsageError(f"Cannot read {self.path}: {error.strerror}.") from error
        except (UnicodeDecodeError, csv.Error, duckdb.Error) as error:
            raise UsageError(
                f"Cannot read {self.path} ({first_line(error)[:200]}). Save it as CSV in UTF-8, or as "
                "Parquet with a name that ends in .parquet."
            ) from error


def listed(names: Sequence[object], most: int = 20) -> str:
    return ", ".join(str(name)[:40] for name in names[:most]) + (", …" if len(names) > most else "")
