"""Several simulators forked from one process, which imports our server once and none of the user's code.

They start sooner and share memory. And their code lies at the same addresses, so that a core which
switches between them keeps what it has learned of its branches.
"""

import contextlib
import errno
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from typing import IO

import msgpack

from stepwire.client.interpreter import interpreter
from stepwire_envserver.forking import FORKING

CAN_FORK = sys.platform == "linux"  # The libraries of macOS do not survive a fork.
UNKNOWN_STATUS = 255


class Forked:
    """As much of `subprocess.Popen` as a child needs."""

    def __init__(self, pid: int, report: socket.socket) -> None:
        self.pid, self._report = pid, report
        self.returncode: int | None = None

    def wait(self, timeout: float | None = None) -> None:
        if self.returncode is None:
            ended = select.poll()
            ended.register(self._report, select.POLLIN)
            if ended.poll(None if timeout is None else 1e3 * timeout):
                with self._report:
                    self.returncode = int(self._report.recv(16) or UNKNOWN_STATUS)

    def kill(self) -> None:
        self.wait(0)
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


class Nursery:
    """Close it when all are started. Its process ends with the last of them."""

    def __init__(self) -> None:
        command, variables, _ = interpreter(None)
        self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [*command, FORKING],
                stdin=theirs.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=variables,
                process_group=0,  # Ctrl-C is for the agent.
            )

    def fork(self, endpoint: str, group: int, order: IO[bytes], output: int) -> Forked:
        """A simulator that has joined the process group, and will read its order and dial the endpoint."""
        report, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with contextlib.ExitStack() as on_error:
            on_error.enter_context(report)
            with theirs:
                files = [order.fileno(), output, theirs.fileno()]
                socket.send_fds(self._requests, [msgpack.packb([endpoint, group])], files)
            if not (pid := report.recv(16)):
                raise OSError(errno.ECHILD, "it ended before it had started the simulator")
            on_error.pop_all()
        return Forked(int(pid), report)

    def close(self) -> None:
        self._requests.close()
        threading.Thread(target=self._process.communicate, daemon=True).start()
