"""Frames to and from any ENV: the socket, the lane, and the child if there is one. It reads no messages."""

import contextlib
import logging
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Self, Unpack

import zmq

from stepwire.client.child import Child, Family
from stepwire.client.interpreter import find_python
from stepwire.client.nursery import Nursery
from stepwire.client.options import DIAL_SECONDS, LAUNCH_SECONDS, LinkOptions, require_known, seconds
from stepwire_envserver.spec import EnvSpec, Kind
from stepwire_protocol import messages
from stepwire_protocol.errors import LinkError, SimulatorLost, StepwireError, UsageError
from stepwire_protocol.lane import Lane
from stepwire_protocol.link import Link
from stepwire_protocol.waiting import Waiter

SLICE_SECONDS = 0.1  # No wait is longer, so that a child that died before it dialled is noticed.
DELIMITER = [b""]
log = logging.getLogger("stepwire.link")


class Channel:
    """Launches, dials or listens, as the spec says. `send` and `receive` move frames exactly as given."""

    def __init__(
        self, spec: str, copies: int = 1, nursery: Nursery | None = None, /, **options: Unpack[LinkOptions]
    ) -> None:
        require_known(options)
        self.spec, self.options, self._copies = spec, options, copies
        parsed = EnvSpec.parse(spec)
        self.launched, self.listening = not parsed.is_endpoint, parsed.kind is Kind.LISTEN
        if options.get("env_args") and not parsed.takes_arguments:
            raise UsageError(f"--env-arg cannot reach {spec}. Give the arguments where the simulator starts.")
        if (python := options.get("python")) and not parsed.takes_arguments:
            raise UsageError(
                f"--python cannot reach {spec}. It is for a Python simulator that Stepwire launches."
            )
        self._python = find_python(python) if python else None
        patience = LAUNCH_SECONDS if self.launched else math.inf if self.listening else DIAL_SECONDS
        self.connect_timeout = seconds(options, "connect_timeout", patience)
        self.endpoint = parsed.target
        self.child: Child | None = None
        self.lane: Lane | None = None
        self.waiter = Waiter()
        self._cleanup = contextlib.ExitStack()
        self.open(nursery)
        if self.listening:
            log.info("Waiting for a simulator to dial %s", self.endpoint)

    def open(self, nursery: Nursery | None = None) -> None:
        """Start afresh, with a new socket, so that nothing old is left in any queue."""
        self.close()
        options = self.options
        with contextlib.ExitStack() as cleanup:
            if self.launched:
                endpoint, folder = cleanup.enter_context(Family.meeting_place())
                self.link = Link(zmq.DEALER, endpoint, True, None, options.get("insecure", False))
            else:
                keys, insecure = options.get("keys"), options.get("insecure", False)
                self.link = Link(zmq.DEALER, self.endpoint, self.listening, keys, insecure)
            cleanup.callback(self.link.close)
            self.endpoint = self.link.endpoint
            if self.launched:
                env_args = options.get("env_args") or {}
                self.child = Child(
                    self.spec, env_args, self._copies, self._python, self.endpoint, folder, nursery
                )
            self._cleanup = cleanup.pop_all()
        self._next_look = 0.0
        self._unresponsive = False
        self.use(None)

    def use(self, lane: Lane | None) -> None:
        """Carry all further frames over the lane, or with None over ZeroMQ."""
        self.lane = lane
        self.send: Callable[[bytes], None] = lane.send if lane else partial(self.link.send, DELIMITER)
        self.pack = lane.pack if lane else messages.packer()
        self.unpack = lane.unpack if lane else messages.unpack
        # A lane ends when its simulator does, so it is all that needs watching.
        self.descriptors = [] if lane else self.link.descriptors
        self.waiter.watch(self.descriptors, [lane] if lane else [])
        if lane:
            self._cleanup.callback(lane.close)

    def poll(self, timeout: float) -> bytes | None:
        """A frame, or None when anything else happens or the time is up. Raises SimulatorLost."""
        if timeout > SLICE_SECONDS:
            timeout = SLICE_SECONDS
        if not (lane := self.lane):
            return self._poll_link(timeout)
        if not (lane.has_mail() or self.waiter.wait(timeout)):
            self._look_at_child()
            return None
        frame = lane.receive()
        if frame is None and lane.ended:
            raise self.loss()
        return frame

    def receive(self, timeout: float) -> bytes | None:
        """The next frame, or None if the time is up."""
        until = time.monotonic() + timeout
        while (frame := self.poll(until - time.monotonic())) is None and time.monotonic() < until:
            pass
        self._unresponsive = frame is None
        return frame

    def wait_connected(self) -> None:
        """Wait until a frame can be sent, or raise the error that says why none can."""
        until = time.monotonic() + self.connect_timeout
        while not self.connected():
            if time.monotonic() > until:
                raise self.silence()
            try:
                self.await_peer(SLICE_SECONDS)
            except SimulatorLost as loss:
                raise self.failed_start(loss) from None

    def await_peer(self, timeout: float) -> None:
        """Wait for news. `poll` alone would sleep through a connection that it has just taken note of."""
        self.poll(0)
        if not self.connected():
            self.waiter.wait(timeout)

    def connected(self) -> bool:
        if self.link.refusal and not self.link.bound:
            raise LinkError(f"The simulator at {self.endpoint} refused the connection: {self.link.refusal}.")
        connected = self.link.can_send()
        if connected and self.child:
            self.child.allow_time(ample=True)
        return connected

    def end_child(self, timeout: float) -> bool:
        """Whether no child is left, after waiting at most so long for it to close."""
        if self.child:
            link = self.link
            link.read_news()
            # One that has hung up is on its way out, even if it seemed stuck before.
            hung_up = link.departures > 0 and not link.peers
            if hung_up or self._unresponsive or link.peers:
                self.child.allow_time(ample=hung_up or not self._unresponsive)
            if self.child.end(timeout):
                self.child = None
        return self.child is None

    def close(self) -> None:
        if self.lane:
            self.use(None)  # Lets go of its memory.
        with self._cleanup:
            try:
                while not self.end_child(SLICE_SECONDS):
                    pass
            finally:
                self.abandon_child()

    def abandon_child(self) -> None:
        """Ctrl-C ends our wait for a child, but not the child's time to close."""
        if child := self.child:
            self.child = None
            child.abandon()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def loss(self, what: str | None = None) -> SimulatorLost:
        self._unresponsive = True
        self.link.read_news()
        if self.link.peers > 1:
            what = "is not alone: a second one has dialled in. Give each an endpoint of its own"
        if self.child:
            what = what or self.child.fate()
            return SimulatorLost(f"The simulator {self.spec} {what}.{self.child.last_words()}")
        return SimulatorLost(f"The simulator at {self.endpoint} {what or 'closed its connection'}.")

    def failed_start(self, loss: SimulatorLost) -> StepwireError:
        child = self.child
        if child and child.ours and child.status() == UsageError.exit_code and child.last_lines():
            return UsageError(child.last_lines()[-1])
        return LinkError(f"No answer to hello. {loss}")

    def silence(self) -> LinkError:
        """The error for a simulator that has not answered within the time to connect."""
        self._unresponsive = True
        within = f"within {self.connect_timeout:g} s"
        if self.link.peers:
            problem = f"The simulator at {self.spec} is connected, but did not answer hello {within}"
            remedy = "Check that it is not stuck"
        elif self.launched:
            problem = f"The simulator {self.spec} did not dial in {within}"
            remedy = f"It must connect to ${messages.ENDPOINT_VARIABLE}"
        elif self.listening:
            problem = f"No simulator dialled {self.endpoint} {within}"
            remedy = self.link.refusal or "Start one with `stepwire serve ENV --connect ENDPOINT`"
        else:
            problem = f"Nothing answered at {self.endpoint} {within}"
            remedy = f"Start a simulator there, as with `stepwire serve ENV --bind {self.endpoint}`"
        output = self.child.last_words() if self.child else ""
        return LinkError(f"{problem}. {remedy}, or raise --connect-timeout.{output}")

    def _poll_link(self, timeout: float) -> bytes | None:
        link = self.link
        frames = link.receive() if link.stirred else None
        if frames is None:
            events = self.waiter.wait(0 if link.departures else timeout)
            if link.news_descriptor in events:
                link.read_news()
            frames = link.receive() if events else None
        if link.peers > 1:  # A DEALER would share the requests out between them.
            raise self.loss()
        if frames is None:
            if link.departures:
                raise self.loss()
            self._look_at_child()
            return None
        return frames[1] if len(frames) == 2 and not frames[0] else None

    def _look_at_child(self) -> None:
        if self.child and (now := time.monotonic()) > self._next_look:
            self._next_look = now + SLICE_SECONDS / 2
            if self.child.status() is not None:
                raise self.loss()
