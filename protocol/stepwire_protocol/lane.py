"""The local lane: a Unix socket for small messages, and shared memory for large arrays. See SPEC.md."""

import mmap
import os
import re
import secrets
import socket
import struct
import sys
import weakref
from typing import Any

import msgpack
import numpy as np

from stepwire_protocol import messages
from stepwire_protocol.errors import ProtocolError
from stepwire_protocol.fields import Array
from stepwire_protocol.limits import MAX_BYTES
from stepwire_protocol.messages import Message

AVAILABLE = sys.platform == "linux"
PACKET_BYTES = 16384
AGENT_AREA, COPIED_AREA, LENT_AREAS = 0, 1, (2, 3, 4)
CHOICE = 5 * MAX_BYTES  # Where the agent names the area that the server writes to next.
BIN, WHOLE = 1, 2
SPAN = struct.Struct("<QQ")
WHOLE_PREFIX = bytes([0xD8, WHOLE])  # msgpack's fixext 16.
NO_SIGNAL = int(socket.MSG_NOSIGNAL)


class Lane:
    """One end. The socket orders the two processes' use of the memory, so that needs no lock."""

    def __init__(self, name: str, connection: socket.socket, memory_file: int, for_agent: bool) -> None:
        connection.setblocking(False)
        self.name = name
        self.descriptor = connection.fileno()
        self.closed = False
        self._connection = connection
        self._memory = mmap.mmap(memory_file, CHOICE + 1)
        self._for_agent = for_agent
        self._used = 0
        self._loans: dict[int, list[weakref.ref[Array]]] = {}
        self._pack = messages.packer(self._place_array)

    def pack(self, message: Message) -> bytes:
        self._used = 0
        frame = self._pack(message)
        return frame if len(frame) <= PACKET_BYTES else WHOLE_PREFIX + self._place(frame)

    def send(self, frame: bytes) -> None:
        """A peer that is gone shows in `receive`."""
        if self._loans:
            self._memory[CHOICE] = self._free_area()
        try:
            self._connection.send(frame, NO_SIGNAL)
        except OSError:
            return

    def receive(self) -> bytes:
        """The packet that is waiting, or no bytes if the peer is gone."""
        try:
            return self._connection.recv(PACKET_BYTES)
        except OSError:
            return b""

    def unpack(self, frame: bytes) -> Message:
        if frame[:2] == WHOLE_PREFIX:
            start, length = self._span(frame[2:])
            frame = self._memory[start : start + length]
        return messages.unpack(frame, self._take_array)

    def alive(self) -> bool:
        return not self.closed

    def close(self) -> None:
        """The memory is not unmapped here: it goes with the last array that was lent from it."""
        self.closed = True
        self._connection.close()
        self._pack = messages.pack  # Drops the cycle through the packer, which would keep the memory.

    def _place_array(self, array: Array) -> Any:
        return msgpack.ExtType(BIN, self._place(array))

    def _place(self, data: Any) -> bytes:
        length = len(data)
        if self._used + length > MAX_BYTES:
            raise ProtocolError(f"the message is above the limit of {MAX_BYTES:,} bytes")
        chosen = self._memory[CHOICE]
        area = AGENT_AREA if self._for_agent else chosen if chosen in LENT_AREAS else COPIED_AREA
        start = area * MAX_BYTES + self._used
        self._memory[start : start + length] = data
        self._used += length + -length % 64
        return SPAN.pack(start, length)

    def _span(self, data: bytes) -> tuple[int, int]:
        start, length = SPAN.unpack(data) if len(data) == SPAN.size else (CHOICE, 1)
        if start + length > CHOICE or length > MAX_BYTES:
            raise ProtocolError("the message points outside the lane's memory")
        return start, length

    def _take_array(self, code: int, data: bytes) -> Array:
        """The agent uses an array in place, and keeps its area from the server until it is dropped."""
        start, length = self._span(data)
        array = np.frombuffer(self._memory, np.uint8, length, start)
        loans = self._loans.setdefault(start // MAX_BYTES, []) if self._for_agent else None
        if loans is None or start // MAX_BYTES not in LENT_AREAS:
            return array.copy()
        loans.append(weakref.ref(array))  # Every view of the array keeps it alive as its base.
        return array

    def _free_area(self) -> int:
        for area in LENT_AREAS:
            loans = self._loans.get(area, [])
            if all(loan() is None for loan in loans):
                loans.clear()
                return area
        return COPIED_AREA


def _socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)


def _address(name: str) -> str:
    return f"\0stepwire-lane-{name}"


def _same_user(connection: socket.socket) -> bool:
    _, user, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user == os.geteuid())


class Offer:
    """The agent's side of setting up a lane: listen, send `name` in hello, and accept after the reply."""

    def __init__(self) -> None:
        self.name = secrets.token_hex(16)
        self._listener = _socket()
        self._listener.bind(_address(self.name))
        self._listener.listen()

    def accept(self) -> Lane | None:
        try:
            connection, _ = self._listener.accept()
        except OSError:
            return None
        files: list[int] = []
        try:
            connection.setblocking(False)
            if _same_user(connection):
                files = socket.recv_fds(connection, 1, 1)[1]
            return Lane(self.name, connection, files[0], for_agent=True)
        except (OSError, ValueError, IndexError):
            connection.close()
            return None
        finally:
            for file in files:
                os.close(file)

    def close(self) -> None:
        self._listener.close()


def join(name: str) -> Lane | None:
    """The server's side. None if the agent is on another host or is another user."""
    if not AVAILABLE or not re.fullmatch("[0-9a-f]{32}", name):
        return None
    connection = _socket()
    try:
        connection.connect(_address(name))
        if not _same_user(connection):
            raise PermissionError
        with os.fdopen(os.memfd_create("stepwire-lane"), "r+b") as memory:
            memory.truncate(CHOICE + 1)
            socket.send_fds(connection, [b"\0"], [memory.fileno()])
            return Lane(name, connection, memory.fileno(), for_agent=False)
    except OSError:
        connection.close()
        return None
