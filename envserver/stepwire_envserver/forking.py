"""The parent of several launched simulators, on Linux. `stepwire.client.nursery` is the agent's side."""

import contextlib
import gc
import os
import socket

import msgpack
import numpy as np

from stepwire_protocol.messages import ENDPOINT_VARIABLE

FORKING = "--fork"


def fork_simulators() -> None:
    """Forks once for each request on standard input. Returns only in a child, which is then as if launched.

    A request has an endpoint and a process group, and three files: the child's input, its output, and a
    socket that is to carry its process id and then its exit status.
    """
    gc.freeze()  # A collection would write to every page that the children share.
    reports: dict[int, int] = {}
    with socket.socket(fileno=os.dup(0)) as requests:
        while (request := socket.recv_fds(requests, 4096, 3))[0]:
            order, output, report = request[1]
            if not (child := os.fork()):
                for sibling in reports.values():
                    os.close(sibling)
                _settle(*msgpack.unpackb(request[0]), order=order, output=output, report=report)
                return
            reports[child] = report
            os.close(order)
            os.close(output)
    while reports:
        child, status = os.wait()
        with contextlib.suppress(OSError):  # The agent is gone.
            os.write(reports.pop(child), b"%d" % os.waitstatus_to_exitcode(status))
    os._exit(0)


def _settle(endpoint: str, group: int, *, order: int, output: int, report: int) -> None:
    os.setpgid(0, group)
    # This raises if the agent has died, since its guard may have signalled the group before we joined.
    # The socket stays open, so that the agent does not take our parent's death for ours.
    os.write(report, b"%d" % os.getpid())
    os.set_inheritable(report, False)
    for source, standard in ((order, 0), (output, 1), (output, 2)):
        os.dup2(source, standard)
    os.close(order)
    os.environ[ENDPOINT_VARIABLE] = endpoint
    np.random.seed()  # Or all copies that use numpy's own generator would draw alike.
