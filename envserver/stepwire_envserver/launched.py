"""The script that an agent launches, with its own Python or with the simulator's.

It lends that Python our two light packages and nothing that lies beside them. It needs only the standard
library, and runs on Python 3.6, so that it can say what is missing.
"""

import importlib.machinery
import importlib.util
import sys
from pathlib import Path

HERE = Path(__file__).parent
OLDEST_PYTHON = (3, 10)
NEEDED = ("zmq", "msgpack", "gymnasium")


class Lender:
    """Finds each of our packages where the agent has it. The arguments are a name and a folder for each."""

    def __init__(self, arguments: "list[str]") -> None:
        self._folders = {arguments[at - 1]: arguments[at] for at in range(1, len(arguments), 2)}

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> "importlib.machinery.ModuleSpec | None":
        folder = self._folders.get(name)
        return importlib.machinery.PathFinder.find_spec(name, [folder]) if folder else None


def what_is_missing() -> str:
    if sys.version_info < OLDEST_PYTHON:
        return (
            f"{sys.executable} is Python {sys.version.split()[0]}, but Stepwire's server needs 3.10. "
            "With an older one, let the simulator speak the protocol itself, and name it as exec:COMMAND."
        )
    from stepwire_envserver.system import lacking

    missing = [module for module in NEEDED if not importlib.util.find_spec(module)]
    return lacking(missing) if missing else ""


# Not only as __main__: a process that the simulator spawns runs this file again, under another name.
if __name__ in ("__main__", "__mp_main__"):
    sys.path[:] = [folder for folder in sys.path if Path(folder).resolve() != HERE.resolve()]
    sys.meta_path.insert(0, Lender(sys.argv[1:]))
if __name__ == "__main__":
    problem = what_is_missing()
    if problem:
        print(problem, file=sys.stderr)
        sys.exit(2)
    from stepwire_envserver.__main__ import serve_order
    from stepwire_envserver.forking import FORKING, fork_simulators

    if sys.argv[-1] == FORKING:
        fork_simulators()
    serve_order()
