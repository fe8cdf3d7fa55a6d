"""A launched simulator: its process group, its last output, and a guard that outlives a killed agent."""

import contextlib
import logging
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgpack

from stepwire_protocol.errors import UsageError, printable
from stepwire_protocol.messages import ENDPOINT_VARIABLE

GRACE_SECONDS = 2
TAIL_BYTES, TAIL_LINES, TAIL_CHARACTERS = 8192, 5, 600
# The guard leads the child's process group, and starts first, so that the child is never without it.
# `read` returns when the agent's end of the pipe closes, which even SIGKILL brings about. Unlike Linux's
# parent-death signal, this reaches grandchildren, and does not fire when the launching thread ends.
GUARD = f'trap "" TERM HUP; read _; rm -rf -- "$1"; kill -TERM 0; sleep {GRACE_SECONDS}; kill -KILL 0'
log = logging.getLogger("stepwire.simulator")


class Child:
    """One run of the simulator's process. It dials `endpoint`, whose file is in the private `folder`."""

    def __init__(
        self, spec: str, env_args: Mapping[str, Any], copies: int, endpoint: str, folder: Path
    ) -> None:
        self.ours = not spec.startswith("exec:")
        self._tail = b""
        command = [sys.executable, "-P", "-m", "stepwire_envserver"] if self.ours else _command(spec)
        with tempfile.TemporaryFile(dir=folder) as order:
            if self.ours:
                wishes = {"env": spec, "env_args": dict(env_args), "copies": copies, "path": sys.path}
                order.write(msgpack.packb(wishes, default=_plain))
                order.seek(0)
            self._guard = subprocess.Popen(
                ["/bin/sh", "-c", GUARD, "stepwire-guard", str(folder)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,  # Ctrl-C is for the agent, which saves before it closes the simulator.
            )
            try:
                self._process = subprocess.Popen(
                    command,
                    stdin=order,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    env={**os.environ, ENDPOINT_VARIABLE: endpoint, "PYTHONUNBUFFERED": "1"},
                    process_group=self._guard.pid,
                )
            except OSError as error:
                self._guard.kill()
                self._guard.communicate()
                raise UsageError(
                    f"Cannot run {command[0]}: {error.strerror}. exec: takes a program and its arguments; "
                    "for a shell, write exec:sh -c '...'."
                ) from None
        self.pid = self._process.pid
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()

    def status(self, patience: float = 0) -> int | None:
        """The exit status, negative for a signal, or None while it runs."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        return self._process.returncode

    def fate(self) -> str:
        """How it ended, as the rest of a sentence about it."""
        status = self.status(patience=0.5)
        if status is None:
            return "closed its connection"
        self._reader.join(0.2)
        if status >= 0:
            return f"exited with status {status}"
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"

    def last_lines(self) -> list[str]:
        lines = [line.strip() for line in self._tail.decode(errors="replace").splitlines()]
        return [printable(line) for line in lines if line.strip("^~")][-TAIL_LINES:]

    def last_words(self) -> str:
        """A sentence with a space before it, or nothing."""
        words = " | ".join(self.last_lines())[-TAIL_CHARACTERS:]
        return f" Its last output: {words}" if words else ""

    def stop(self, grace: float = GRACE_SECONDS) -> None:
        self._signal(signal.SIGTERM)
        self.status(patience=grace)
        self._signal(signal.SIGKILL)
        self._process.kill()  # It may have left the group.
        self._process.wait()
        self._guard.communicate()

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._guard.pid, number)

    def _read_output(self) -> None:
        assert self._process.stdout
        with self._process.stdout as output:
            while chunk := os.read(output.fileno(), 65536):
                self._tail = (self._tail + chunk)[-TAIL_BYTES:]
                if log.isEnabledFor(logging.DEBUG):
                    for line in chunk.decode(errors="replace").splitlines():
                        log.debug("%s", printable(line))


def _command(spec: str) -> list[str]:
    try:
        words = shlex.split(spec.removeprefix("exec:"))
    except ValueError as error:
        raise UsageError(f"Cannot split {spec} into words: {error}.") from None
    if not words:
        raise UsageError("exec: needs a command after it, as in exec:./simulator.")
    return words


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise UsageError(
        f"An environment argument of type {type(value).__name__} cannot be passed to another process. "
        "Use numbers, strings, lists and dicts, or write a factory and name it as file.py:factory."
    )
