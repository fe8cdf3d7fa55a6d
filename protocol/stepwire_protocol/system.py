"""All that the wire does differently on Linux, macOS and Windows."""

import contextlib
import ctypes
import mmap
import os
import select
import socket
import struct
import sys
from pathlib import Path
from typing import Any

import zmq

HAS_IPC = sys.platform != "win32"
# When TCP gives up on what it has sent. 0 leaves it to Windows: under Wine, any other value stops ZeroMQ.
UNANSWERED_MILLISECONDS = 0 if sys.platform == "win32" else 30_000
# Ctrl-C does not end a wait for sockets on Windows.
LONGEST_WAIT = 0.25 if sys.platform == "win32" else 3600.0
# Windows and some builds for macOS have no poll. ZeroMQ's takes the same calls, and the same POLLIN.
Poller: Any = getattr(select, "poll", zmq.Poller)
libc: Any = ctypes.PyDLL(None) if sys.platform == "linux" else None
Address = tuple[str, int]

if sys.platform == "win32":
    _kernel, _security = ctypes.WinDLL("kernel32"), ctypes.WinDLL("advapi32")
    _kernel.OpenProcess.restype = ctypes.c_void_p
    ESTABLISHED, CONNECTIONS_WITH_PROCESSES, QUERY_PROCESS, QUERY_TOKEN, TOKEN_USER = 5, 4, 0x1000, 8, 1

    def yield_core() -> None:
        _kernel.SwitchToThread()

    def sharpen_timers() -> None:
        """Otherwise a wait lasts a multiple of 16 ms."""
        ctypes.WinDLL("winmm").timeBeginPeriod(1)

    def is_our_socket(local: Address, remote: Address) -> bool:
        """Whether this end of an open TCP connection belongs to our user."""
        six = ":" in local[0]
        family, layout = (
            (socket.AF_INET6, "<16s4x2s2x16s4x2s2xII") if six else (socket.AF_INET, "<I4s2s2x4s2s2xI")
        )
        wanted = [part for host, port in (local, remote) for part in (_packed(host), port.to_bytes(2, "big"))]
        table, size = ctypes.create_string_buffer(2**22), ctypes.c_ulong(2**22)
        ctypes.WinDLL("iphlpapi").GetExtendedTcpTable(
            table, ctypes.byref(size), False, family, CONNECTIONS_WITH_PROCESSES, 0
        )
        (count,) = struct.unpack_from("<I", table)
        for *row, process in struct.iter_unpack(layout, table.raw[4 : 4 + count * struct.calcsize(layout)]):
            if row.pop(-1 if six else 0) == ESTABLISHED and row == wanted:
                # Only Wine lists an open connection with no process: one of its host's.
                return not process or _user_of(process) == _user_of(os.getpid())
        return False

    def _user_of(process: int) -> bytes | None:
        handle, token = ctypes.c_void_p(_kernel.OpenProcess(QUERY_PROCESS, False, process)), ctypes.c_void_p()
        user, size = ctypes.create_string_buffer(256), ctypes.c_ulong()
        _security.OpenProcessToken(handle, QUERY_TOKEN, ctypes.byref(token))
        known = _security.GetTokenInformation(token, TOKEN_USER, user, len(user), ctypes.byref(size))
        for each in (token, handle):
            _kernel.CloseHandle(each)
        identifier = ctypes.c_void_p.from_buffer(user)
        return ctypes.string_at(identifier, _security.GetLengthSid(identifier)) if known else None

else:
    yield_core = os.sched_yield

    def sharpen_timers() -> None:
        """They are sharp already."""

    def is_our_socket(local: Address, remote: Address) -> bool:
        """Whether this end of an open TCP connection belongs to our user, or to root, who forwards ports."""
        for table, prefix in (("tcp", ""), ("tcp6", "" if ":" in local[0] else "::ffff:")):
            wanted = " ".join(f"{_in_words(prefix + host)}:{port:04X}" for host, port in (local, remote))
            with contextlib.suppress(OSError), Path("/proc/net", table).open() as rows:
                for row in rows:
                    if f" {wanted} 01 " in row:  # 01 is open. A closed one is listed as root's.
                        user, _, inode = row.split()[7:10]
                        return inode != "0" and int(user) in (os.geteuid(), 0)
        return False

    def _in_words(host: str) -> str:
        return "".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", _packed(host)))


def _packed(host: str) -> bytes:
    return socket.inet_pton(socket.AF_INET6 if ":" in host else socket.AF_INET, host)


def bytes_received(connection: socket.socket) -> int:
    """All that a TCP connection has brought, or 0 where the system does not count it for us."""
    if sys.platform == "linux":
        counters = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 136)
        return int.from_bytes(counters[128:136], sys.byteorder)
    else:  # noqa: RET505  (as type checkers need it)
        return 0


def resident_bytes() -> int:
    """The memory that this process takes, or 0 where there is no /proc."""
    try:
        with open("/proc/self/statm", "rb", buffering=0) as counts:  # noqa: PTH123
            return int(counts.read(256).split()[1]) * mmap.PAGESIZE
    except OSError:
        return 0
