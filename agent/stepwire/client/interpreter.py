"""Which Python runs a launched simulator, and what it is shown of ours."""

import os
import shutil
import site
import sys
from pathlib import Path
from typing import NamedTuple

import stepwire_envserver
import stepwire_protocol
from stepwire_protocol.errors import UsageError, printable

SCRIPT = [str(Path(stepwire_envserver.__path__[0], "launched.py"))]
for package in (stepwire_envserver, stepwire_protocol):
    SCRIPT += [package.__name__, str(Path(package.__path__[0]).parent)]
IN_AN_ENVIRONMENT = ("bin/python", "Scripts/python.exe", "python.exe")


class Interpreter(NamedTuple):
    command: list[str]
    variables: dict[str, str]
    search_path: list[str]
    """Folders to add to its own."""


def find_python(named: str | os.PathLike[str]) -> str:
    """From a path, a command or an environment's folder. Links stay unresolved: a venv's Python is one."""
    path = os.path.expanduser(named)  # noqa: PTH111  (Path.expanduser raises on an unknown user)
    for candidate in (path, *(str(Path(path, inside).absolute()) for inside in IN_AN_ENVIRONMENT)):
        if found := shutil.which(candidate):
            return str(Path(found).absolute())
    raise UsageError(
        f"--python {printable(path)} is not a program that can be run. "
        "Name the simulator's interpreter, as in venv/bin/python, or the folder of its environment."
    )


def interpreter(python: str | None) -> Interpreter:
    """The agent's own finds all that the agent finds. Another gets none of the agent's libraries."""
    variables = {**os.environ, "PYTHONUNBUFFERED": "1"}
    if python is None:
        return Interpreter([sys.executable, "-P", *SCRIPT], variables, sys.path)
    ours = [*site.getsitepackages(), site.getusersitepackages(), str(Path(__file__).parents[2])]
    hidden = {Path(folder).resolve() for folder in ours}
    folders = variables.pop("PYTHONPATH", "").split(os.pathsep)
    if kept := [folder for folder in folders if folder and Path(folder).resolve() not in hidden]:
        variables["PYTHONPATH"] = os.pathsep.join(kept)
    variables.pop("PYTHONHOME", None)
    return Interpreter([python, *SCRIPT], variables, [])
