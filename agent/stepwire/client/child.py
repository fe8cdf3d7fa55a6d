"""A launched simulator: its process, its last output, and a guard that outlives a killed agent."""

import contextlib
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgpack

from stepwire.client.interpreter import interpreter
from stepwire.client.nursery import Forked, Nursery
from stepwire_envserver.spec import EnvSpec
from stepwire_protocol.errors import UsageError, printable
from stepwire_protocol.messages import ENDPOINT_VARIABLE

if sys.platform == "win32":
    from stepwire.client.windows_family import Family as Family
else:
    from stepwire.client.posix_family import Family as Family

# How long it may take to end. It may be parking a plant, unless it hangs or has never dialled in.
AMPLE_SECONDS, BRIEF_SECONDS = 60, 1
QUIET_SECONDS = 1  # A longer wait is announced.
CLEAN_ENDS = (0, UsageError.exit_code, *Family.CLEAN_ENDS)
EXEC_REMEDY = "exec: takes a program and its arguments; for a shell, write exec:sh -c '...'."
TAIL_BYTES, TAIL_LINES, TAIL_CHARACTERS = 8192, 5, 600
log = logging.getLogger("stepwire.simulator")


class Child:
    """One run of the simulator's process. It dials `endpoint`, which may have a private `folder`."""

    def __init__(
        self,
        spec: str,
        env_args: Mapping[str, Any],
        copies: int,
        python: str | None,
        endpoint: str,
        folder: Path | None,
        nursery: Nursery | None,
    ) -> None:
        program = EnvSpec.parse(spec).command
        self.ours = not program
        self._name = printable(spec)
        self._ample = AMPLE_SECONDS * copies  # Copies close one after another.
        self._patience = self._ample if self.ours else BRIEF_SECONDS
        self._guard_signal = "TERM"
        self._terminated_at: float | None = None
        self._announced = self._was_running = False
        self._tail = b""
        self._output_ended = threading.Event()
        script, variables, search_path = interpreter(python)
        command = program or script
        with tempfile.TemporaryFile(dir=folder) as order, contextlib.ExitStack() as on_error:
            if self.ours:
                wishes = {"env": spec, "env_args": dict(env_args), "copies": copies, "path": search_path}
                order.write(msgpack.packb(wishes, default=_plain))
                order.seek(0)
            self._output, writing_end = os.pipe()
            on_error.callback(os.close, self._output)
            with os.fdopen(writing_end, "wb"):
                self._family = Family(folder, self._patience, self._output)
                variables |= {ENDPOINT_VARIABLE: endpoint}
                try:
                    self._process: Forked | subprocess.Popen[bytes] = (
                        nursery.fork(endpoint, self._family.guard.pid, order, writing_end)
                        if nursery and self.ours
                        else self._family.start(command, writing_end, stdin=order, env=variables)
                    )
                except OSError as error:
                    self._family.kill()
                    remedy = "Check --python." if self.ours else EXEC_REMEDY
                    raise UsageError(f"Cannot run {command[0]}: {error.strerror}. {remedy}") from None
            on_error.pop_all()
        self.pid = self._process.pid
        threading.Thread(target=self._read_output, daemon=True).start()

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
        self._output_ended.wait(0.2)
        if status >= 0:
            return (
                f"exited with status {status if status < 2**16 else hex(status)}"  # As Windows names crashes.
            )
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"

    def last_lines(self) -> list[str]:
        lines = [line.strip() for line in self._tail.decode(errors="replace").splitlines()]
        return [printable(line) for line in lines if line.strip("^~")][-TAIL_LINES:]

    def last_words(self) -> str:
        """A sentence with a space before it, or nothing."""
        words = " | ".join(self.last_lines())[-TAIL_CHARACTERS:]
        return f" Its last output: {words}" if words else ""

    def allow_time(self, ample: bool) -> None:
        """Choose how long it may take to end."""
        self._tell_guard(self._ample if ample else BRIEF_SECONDS, self._guard_signal)

    def await_farewell(self, answered: Callable[[float], bool]) -> None:
        """Wait for its answer to close. It may tidy up first, and SIGTERM could cut that short."""
        self._tell_guard(self._patience, "0")
        if not answered(QUIET_SECONDS):
            self._announce()
            answered(self._patience - QUIET_SECONDS)

    def end(self, timeout: float) -> bool:
        """Send SIGTERM once, and SIGKILL when its time is up. False if `timeout` came first: call again."""
        if self._terminated_at is None:
            self._was_running = self.status() is None
            self._family.terminate()
            self._terminated_at = time.monotonic()
            self._tell_guard(self._patience, "0")  # A second SIGTERM could interrupt the first one's handler.
        if not self._has_ended(timeout):
            waited = time.monotonic() - self._terminated_at
            if waited < self._patience:
                if waited > QUIET_SECONDS:
                    self._announce()
                return False
            log.warning("The simulator %s did not close within %d s, and was killed.", self._name, waited)
        elif self.ours and self._was_running and self.status() not in CLEAN_ENDS:
            log.warning("The simulator %s %s while closing.%s", self._name, self.fate(), self.last_words())
        self._process.kill()  # It may have left the family.
        self._family.kill()
        self._process.wait()
        return True

    def abandon(self) -> None:
        """Leave the rest of the wait to the guard."""
        assert self._family.guard.stdin
        self._family.guard.stdin.close()

    def _has_ended(self, timeout: float) -> bool:
        """A program may be only a wrapper, which SIGTERM ends long before the simulator that it started."""
        if self.status(timeout) is None:
            return False
        return self.ours or self._output_ended.wait(timeout) or not self._family.has_members()

    def _announce(self) -> None:
        if not self._announced:
            self._announced = True
            log.warning("Waiting up to %d s for the simulator %s to close.", self._patience, self._name)

    def _tell_guard(self, patience: int, signal_name: str) -> None:
        if (patience, signal_name) != (self._patience, self._guard_signal):
            self._patience, self._guard_signal = patience, signal_name
            assert self._family.guard.stdin
            with contextlib.suppress(OSError):
                self._family.guard.stdin.write(f"{patience} {signal_name}\n".encode())

    def _read_output(self) -> None:
        with os.fdopen(self._output, "rb", buffering=0) as output:
            while chunk := output.read(65536):
                self._tail = (self._tail + chunk)[-TAIL_BYTES:]
                if log.isEnabledFor(logging.DEBUG):
                    for line in chunk.decode(errors="replace").splitlines():
                        log.debug("%s", printable(line))
        self._output_ended.set()


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise UsageError(
        f"An environment argument of type {type(value).__name__} cannot be passed to another process. "
        "Use numbers, strings, lists and dicts, or write a factory and name it as file.py:factory."
    )
