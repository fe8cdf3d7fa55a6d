"""Reads a grid world's map from a text file."""

import re
import unicodedata
from itertools import dropwhile
from pathlib import Path

from stepwire_envserver.files import read_text
from stepwire_protocol.errors import UsageError, printable

MAX_MAP_BYTES = 4 * 2**20
LEGEND = "A map has . for floor, # for a wall, + for a goal and - for a pit."
_SEPARATORS = re.compile(r"""[\s,;|"']+""")
_NOT_A_CELL = re.compile(r"[^.#+-]")
_DASHES = str.maketrans("−–", "--")


def read_map(path: Path) -> tuple[str, ...]:
    """The map's rows. Titles above it, empty lines and separators between cells are skipped."""
    # Word processors turn three dots into an ellipsis and a hyphen into a dash.
    text = unicodedata.normalize("NFKC", read_text(path, MAX_MAP_BYTES)).translate(_DASHES)
    lines = ((number, _SEPARATORS.sub("", line)) for number, line in enumerate(text.splitlines(), 1))
    rows = list(dropwhile(lambda line: _is_title(line[1]), (line for line in lines if line[1])))
    name = printable(str(path))
    for number, row in rows:
        if stray := _NOT_A_CELL.search(row):
            raise UsageError(f"{name}, line {number}: {stray[0]!r} is not a cell. {LEGEND}")
        if len(row) != len(rows[0][1]):
            raise UsageError(
                f"{name}, line {number} has {len(row)} cells, but line {rows[0][0]} has {len(rows[0][1])}. "
                f"Make all rows equally long. {LEGEND}"
            )
    if not any("." in row for _, row in rows):
        raise UsageError(f"{name} has no floor to start on. {LEGEND}")
    return tuple(row for _, row in rows)


def _is_title(line: str) -> bool:
    """Mostly words. A row with a stray letter, such as `S....`, is a mistake and not a title."""
    return 2 * len(_NOT_A_CELL.findall(line)) > len(line)
