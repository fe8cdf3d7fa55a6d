"""One piece of work, as plain data that any process on any machine can carry out."""

import contextlib
import hashlib
import json
import pkgutil
import sys
import time
from collections.abc import Generator
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from typing import Any

from stepwire_protocol.errors import StepwireError

Outcome = dict[str, Any]
"""What a job returned, or else `error`; and `seconds`."""

VERSION = version("stepwire")


@dataclass(frozen=True)
class Trial:
    labels: dict[str, Any]
    """Trials with the same labels form a cell, and differ only in their seed."""
    seed: int
    job: str
    """`module:function`, called with `seed` and `arguments`."""
    arguments: dict[str, Any]
    file_digests: list[str] = field(default_factory=list)
    version: str = VERSION

    @cached_property
    def key(self) -> str:
        """Changes with all that the outcome depends on, so that a stale one is never reused."""
        causes = [self.seed, self.job, self.arguments, self.file_digests, self.version]
        return hashlib.sha256(json.dumps(causes, sort_keys=True, default=str).encode()).hexdigest()[:24]


Arrivals = Generator[tuple[Trial, Outcome], None, None]


def attempt(trial: Trial, folder: str) -> Outcome:
    """Runs the trial in `folder`, which its paths are relative to."""
    began = time.perf_counter()
    try:
        if trial.version != VERSION:
            raise StepwireError(f"This node has Stepwire {VERSION}. Install {trial.version} on it.")
        job = pkgutil.resolve_name(trial.job)
        with contextlib.chdir(folder), contextlib.redirect_stdout(sys.stderr):
            outcome: Outcome = job(seed=trial.seed, **trial.arguments)
    except StepwireError as error:
        outcome = {"error": str(error)}
    except Exception as error:
        outcome = {"error": f"{type(error).__name__}: {error}"}
    return outcome | {"seconds": round(time.perf_counter() - began, 3)}
