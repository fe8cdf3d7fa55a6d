"""The local lane: messages in shared memory, with a Unix socket to wake a sleeper and to show a death."""

import contextlib
import ctypes
import mmap
import os
import re
import secrets
import socket
import struct
import sys
import sysconfig
import weakref
from typing import IO, Any

import msgpack
import numpy as np

from stepwire_protocol import messages
from stepwire_protocol.errors import ProtocolError
from stepwire_protocol.fields import Array
from stepwire_protocol.limits import MAX_BYTES
from stepwire_protocol.messages import Message
from stepwire_protocol.system import libc

# The memory holds five areas of MAX_BYTES, and then a mailbox for each end.
AGENT_AREA, COPIED_AREA, LENT_AREAS = 0, 1, (2, 3, 4)
AGENT_BOX, SERVER_BOX, SIZE = (5 * MAX_BYTES + offset for offset in (0, 128, 256))
FULL, NOTE, ASLEEP = 0, 32, 64  # Offsets in a mailbox. The first two share a cache line.
SPAN = struct.Struct("<QQ")  # Start and length, of an array.
# Start and length of a message, and the area for its reply. Then, for the reply's first large arrays, a
# number of rows on the agent's shelf, their length and their start.
LETTER = struct.Struct("<QQBxHIQ")
NO_ROWS = (0, 0, 0)
IN_AREA, ON_SHELF = 1, 2  # The types of msgpack extension that point to an array.
MFD_CLOEXEC = 1
NOTHING = np.empty(0, np.uint8)

# A Python that was built for old systems, as conda's is, has no os.memfd_create even where the C library has.
AVAILABLE = hasattr(libc, "memfd_create")
if AVAILABLE:
    # Semaphores order the two processes' reads and writes, and need no system call while nobody waits.
    _post, _try_wait = libc.sem_post, libc.sem_trywait
    ONE_FILE = socket.CMSG_LEN(4)


class Lane:
    """One end. Each mailbox holds one message, so the two ends must take turns."""

    def __init__(self, name: str, connection: socket.socket, memory: int, for_agent: bool) -> None:
        connection.setblocking(False)
        self.name = name
        self.descriptor = connection.fileno()
        self.ended = False
        self._connection = connection
        self._memory = mmap.mmap(memory, SIZE)
        self._for_agent = for_agent
        self._mail = False
        self._area = AGENT_AREA if for_agent else COPIED_AREA
        self._used = 0
        self._loans: dict[int, list[weakref.ref[Array]]] = {}
        self._shelf: mmap.mmap | None = None  # At the server's end.
        self._shelf_sent = False
        self._rows = NO_ROWS  # At the agent's end, for the next request. At the server's, from the last.
        self._rows_used = 0
        self._assigned: dict[int, Array] = {}
        self._pack = messages.packer(self._place_array)
        inbox, outbox = (AGENT_BOX, SERVER_BOX) if for_agent else (SERVER_BOX, AGENT_BOX)
        self._note_in, self._note_out = inbox + NOTE, outbox + NOTE
        semaphores = [
            ctypes.byref(ctypes.c_char.from_buffer(self._memory, box + offset))
            for box in (inbox, outbox)
            for offset in (FULL, ASLEEP)
        ]
        self._full, self._asleep, self._peer_full, self._peer_asleep = semaphores
        for semaphore in [] if for_agent else semaphores:
            libc.sem_init(semaphore, 1, 0)

    def assign(self, shelf: IO[bytes], start: int, place: Array, count: int) -> None:
        """Have the next reply's first `count` large arrays written to `place`, at `start` of this file."""
        if not self._shelf_sent:
            with contextlib.suppress(OSError):  # A peer that is gone shows in `receive`.
                socket.send_fds(self._connection, [b"!"], [shelf.fileno()], socket.MSG_NOSIGNAL)
            self._shelf_sent = True
        length = len(place) // count
        self._rows = (count, length, start)
        self._assigned = {start + at: place[at : at + length] for at in range(0, len(place), length)}

    def pack(self, message: Message) -> bytes:
        """Large arrays go straight into the memory, and the frame points to them."""
        self._used = self._rows_used = 0
        frame = self._pack(message)
        if self._used + len(frame) > MAX_BYTES:
            raise messages.too_large(self._used + len(frame))
        return frame

    def send(self, frame: bytes) -> None:
        """Send what was last packed. A peer that is gone shows in `receive`."""
        start, length = self._area * MAX_BYTES + self._used, len(frame)
        self._memory[start : start + length] = frame
        reply_area = self._free_area() if self._loans else LENT_AREAS[0]
        LETTER.pack_into(self._memory, self._note_out, start, length, reply_area, *self._rows)
        self._rows = NO_ROWS
        _post(self._peer_full)
        if _try_wait(self._peer_asleep) == 0:
            with contextlib.suppress(OSError):
                self._connection.send(b"!", socket.MSG_NOSIGNAL)

    def has_mail(self) -> bool:
        self._mail = mail = self._mail or _try_wait(self._full) == 0
        return mail

    def receive(self) -> bytes | None:
        """The message that is waiting. If there is none, `ended` tells whether the peer is gone."""
        if not (self._mail or self.has_mail()):
            self._read_bell()
            return None
        self._mail = False
        letter = LETTER.unpack_from(self._memory, self._note_in)
        start, length, reply_area = letter[:3]
        if not self._for_agent:
            self._rows = letter[3:]
            self._area = reply_area if reply_area in LENT_AREAS else COPIED_AREA
        return self._memory[start : start + length]

    def unpack(self, frame: bytes) -> Message:
        return messages.unpack(frame, self._take_array)

    def doze(self) -> None:
        """Ask to be woken through `descriptor`. Look for mail once more after this, and only then block."""
        _post(self._asleep)

    def wake(self) -> None:
        if _try_wait(self._asleep) != 0:
            self._read_bell()

    def alive(self) -> bool:
        return not self.ended

    def close(self) -> None:
        """The memory is not unmapped here: it goes with the last array that was lent from it."""
        self.ended = True
        self._connection.close()
        self._pack = messages.pack  # Drops the cycle through the packer, which would keep the memory.
        self._shelf, self._assigned = None, {}

    def _read_bell(self) -> bool:
        """Whether it had rung. The agent sends its shelf with a ring."""
        try:
            ring, files, _, _ = self._connection.recvmsg(16, ONE_FILE)
        except OSError as error:
            self.ended = not isinstance(error, BlockingIOError)
            return False
        self.ended = not ring
        for _, _, number in files:
            with os.fdopen(int.from_bytes(number, sys.byteorder), "r+b") as shelf:
                self._shelf = mmap.mmap(shelf.fileno(), 0)
        return not self.ended

    def _place_array(self, array: Array) -> Any:
        count, length, start = self._rows
        if not self._for_agent and self._rows_used < count and len(array) == length:
            while self._shelf is None and self._read_bell():
                pass
            if self._shelf is not None:
                start += self._rows_used * length
                self._rows_used += 1
                self._shelf[start : start + length] = array.data
                return msgpack.ExtType(ON_SHELF, SPAN.pack(start, length))
        start, length = self._area * MAX_BYTES + self._used, len(array)
        if self._used + length > MAX_BYTES:
            raise messages.too_large(self._used + length)
        self._memory[start : start + length] = array.data
        self._used += length + -length % 64
        return msgpack.ExtType(IN_AREA, SPAN.pack(start, length))

    def _take_array(self, code: int, data: bytes) -> Array:
        """The agent uses an array in place, and keeps its area from the server until it is dropped."""
        if code not in (IN_AREA, ON_SHELF) or len(data) != SPAN.size:
            raise ProtocolError("it has an unknown extension type")
        start, length = SPAN.unpack(data)
        if code == ON_SHELF:  # A row that is no longer assigned answers a request that was abandoned.
            return self._assigned.get(start, NOTHING)
        array = np.frombuffer(self._memory, np.uint8, length, start)
        if not self._for_agent or start // MAX_BYTES not in LENT_AREAS:
            return array.copy()
        # Every view of the array keeps it alive as its base.
        self._loans.setdefault(start // MAX_BYTES, []).append(weakref.ref(array))
        return array

    def _free_area(self) -> int:
        for area in LENT_AREAS:
            loans = self._loans.get(area, [])
            while loans and loans[-1]() is None:
                loans.pop()
            if not loans:
                return area
        return COPIED_AREA


def _socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)


def memory_file(size: int) -> IO[bytes]:
    descriptor: int = libc.memfd_create(b"stepwire-lane", MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError("memfd_create failed")
    memory = os.fdopen(descriptor, "r+b")
    memory.truncate(size)
    return memory


def _address(name: str) -> str:
    """It names the platform, since another C library lays its semaphores out differently."""
    return f"\0stepwire-lane-1-{sysconfig.get_config_var('MULTIARCH')}-{name}"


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
    """The server's side. None if no memory can be shared, as with an agent of another host or user."""
    if not AVAILABLE or not re.fullmatch("[0-9a-f]{32}", name):
        return None
    connection = _socket()
    try:
        connection.connect(_address(name))
        if not _same_user(connection):
            raise PermissionError
        with memory_file(SIZE) as memory:
            lane = Lane(name, connection, memory.fileno(), for_agent=False)
            socket.send_fds(connection, [b"\0"], [memory.fileno()])
            return lane
    except OSError:
        connection.close()
        return None
