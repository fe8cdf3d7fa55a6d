"""`trials.jsonl`: each outcome is appended as it arrives, so that an interrupted sweep loses none."""

import fcntl
import json
import os
from contextlib import suppress
from pathlib import Path

from stepwire.run.errors import FolderError
from stepwire.sweep.trial import Outcome, Trial

FORMAT_VERSION = 1
NAME = "trials.jsonl"


class Ledger:
    def __init__(self, folder: Path) -> None:
        path = folder / NAME
        folder.mkdir(parents=True, exist_ok=True)
        if not path.exists() and any(folder.iterdir()):
            raise FolderError(f"{folder} holds other files and no sweep. Choose another --out.")
        self._file = path.open("a+b")
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise FolderError(f"{folder} is locked by a sweep that is still going.") from None
        self._outcomes: dict[str, Outcome] = {}
        self._file.seek(0)
        line = b"\n"
        for line in self._file:
            # A line that a crash cut short costs only its own trial.
            with suppress(ValueError, LookupError, TypeError, RecursionError):
                entry = json.loads(line)
                if entry["format_version"] > FORMAT_VERSION:
                    self.close()
                    raise FolderError(f"{path} has a newer format. Upgrade Stepwire to open it.")
                self._outcomes[entry["key"]] = dict(entry["outcome"])
        if not line.endswith(b"\n"):
            self._file.write(b"\n")

    def __getitem__(self, trial: Trial) -> Outcome:
        return self._outcomes[trial.key]

    def is_done(self, trial: Trial) -> bool:
        """One that failed is tried again."""
        return trial.key in self._outcomes and "error" not in self[trial]

    def add(self, trial: Trial, outcome: Outcome) -> None:
        entry = {"format_version": FORMAT_VERSION, "key": trial.key, **trial.labels, "seed": trial.seed}
        line = json.dumps(entry | {"outcome": outcome}, default=str)
        self._file.write(f"{line}\n".encode())
        self._file.flush()
        os.fsync(self._file.fileno())
        self._outcomes[trial.key] = json.loads(line)["outcome"]

    def close(self) -> None:
        self._file.close()
