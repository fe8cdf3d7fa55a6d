"""Requests and replies over a channel: hello, numbering, resends, time-outs, and coming back from a loss."""

import contextlib
import math
import os
import secrets
import time

from stepwire.client.channel import SLICE_SECONDS, Channel
from stepwire.client.options import seconds
from stepwire_protocol import fields, lane, messages
from stepwire_protocol.errors import (
    LinkError,
    ProtocolError,
    SimulatorChanged,
    SimulatorLost,
    StepFault,
    StepwireError,
    UsageError,
    printable,
)
from stepwire_protocol.limits import MAX_BYTES, MAX_SEQ
from stepwire_protocol.messages import Hello, Message
from stepwire_protocol.waiting import spin_for_period

FIRST_RESEND, LAST_RESEND = 0.005, 2.0
FIRST_HELLO_RETRY = 0.5
CLOSE_SECONDS = 0.5
MAX_FRUITLESS_RESTARTS = 6
RESTART_GAP = 0.05  # Between starts. It doubles with each restart that brings no step.
LASTING = ("observation_space", "action_space", "sensor_names")
clock = time.perf_counter


class Session:
    """One request is open at a time. `ready` waits for its outcome, and `take` returns or raises it."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.hello: Hello | None = None
        self.op: str | None = None
        self.loss: SimulatorLost | None = None
        self.restarts = 0
        self.fruitless_restarts = 0
        self.cancelled = False
        self._client = secrets.token_hex(4)
        self._process = os.getpid()
        self._seq = 0
        self._frame = b""
        self._outcome: Message | StepwireError | None = None
        self._timeout = self._sent_at = self._deadline = self._round_trip = 0.0
        self._resend_at = math.inf
        self._resends = False
        self._max_bytes = MAX_BYTES
        self._offer: lane.Offer | None = None
        self._opened_at = clock()
        self._give_up_at = math.inf
        self._rejoining = False

    def send(self, message: Message, timeout: float) -> None:
        message["client"] = self._client
        message["seq"] = self._seq = self._seq + 1
        channel = self.channel
        self._frame = frame = messages.require_size(channel.pack(message), self._max_bytes)
        channel.send(frame)
        self.op, self._outcome, self._timeout = message["op"], None, timeout
        self._sent_at = now = clock()
        self._deadline = now + timeout
        self._resend_at = now + FIRST_RESEND + 3 * self._round_trip if self._resends else math.inf

    def ready(self, timeout: float) -> bool:
        """Whether the open request has an outcome, after waiting at most so long."""
        if self._outcome is not None:
            return True
        now = clock()
        until = now + timeout
        try:
            while True:
                frame = self.channel.poll(min(until, self._deadline, self._resend_at) - now)
                if frame is not None and self._accept(frame):
                    return True
                now = clock()
                self._attend(now)
                if now >= until:
                    return False
        except SimulatorLost as loss:
            self._outcome = loss
            return True

    def take(self) -> Message:
        outcome, op = self._outcome, self.op
        self._outcome = self.op = None
        if type(outcome) is dict and outcome.get("error") is None:
            return outcome
        assert outcome is not None
        error = self._refusal(outcome["error"], op) if isinstance(outcome, dict) else outcome
        if isinstance(error, SimulatorLost):
            self.loss = error
        raise error

    def next_duty(self) -> float:
        """Seconds until `ready` has something to do, even if nothing arrives."""
        channel = self.channel
        return (
            0 if channel.link.stirred and not channel.lane else min(self._deadline, self._resend_at) - clock()
        )

    def greet(self) -> Hello:
        """The first hello."""
        if self.hello is None:
            self._give_up_at = clock() + self.channel.connect_timeout
            try:
                while (hello := self._try_hello(SLICE_SECONDS)) is None:
                    self._require_patience()
            except SimulatorLost as loss:
                raise self.channel.failed_start(loss) from None
            self.hello = hello
        return self.hello

    def recover(self, timeout: float) -> bool:
        until = clock() + timeout
        while self.loss:
            if self._rejoining:
                self._rejoin(until - clock())
            else:
                self._reopen(until - clock())
            if clock() >= until:
                break
        return self.loss is None

    def close(self) -> None:
        if os.getpid() != self._process:  # A forked copy must not end its parent's simulator.
            return
        try:
            if self.hello and not self.loss and not (self.op and self.channel.lane):
                self.send({"op": "close"}, CLOSE_SECONDS)
                self.cancelled = False
                self.ready(CLOSE_SECONDS)
        finally:
            self.cancelled = True
            self._withdraw_offer()
            self.channel.close()

    def _accept(self, frame: bytes) -> bool:
        try:
            reply = self.channel.unpack(frame)
            seq = reply.get("seq")
            if seq != self._seq or reply.get("client") != self._client:
                if seq is None and reply.get("error") is not None:
                    pass  # The server could not read the request far enough to echo it.
                elif fields.integer(seq, "its echo of seq", 0, MAX_SEQ) != self._seq:
                    return False  # The answer to an earlier request, or a copy of it.
                elif fields.text(reply.get("client"), "its echo of client") != self._client:
                    return False
            self._outcome = reply
            if self._resends:
                self._round_trip += (
                    min(clock() - self._sent_at, 2 * self._round_trip + 1e-3) - self._round_trip
                ) / 8
        except ProtocolError as error:
            self._outcome = ill_formed(self.op, error)
        return True

    def _attend(self, now: float) -> None:
        if self.cancelled:
            raise LinkError("The wait for the simulator was cancelled.")
        if now >= self._deadline:
            option = "--step-timeout" if self.op == "step" else "--reset-timeout"
            raise self.channel.loss(
                f"did not answer {self.op} within {self._timeout:g} s (for a slow or paused one, "
                f"raise {option} or set it to off)"
            )
        if now >= self._resend_at:
            self.channel.send(self._frame)
            self._resend_at = now + min(now - self._sent_at, LAST_RESEND)

    def _refusal(self, error: object, op: str | None) -> StepwireError:
        given = error if isinstance(error, dict) else {"message": error}
        code, text = given.get("code"), given.get("message")
        text = printable(text[:2000]) if isinstance(text, str) else "it gave no reason"
        if code == "busy":
            return LinkError(
                f"Another agent holds the simulator at {self.channel.endpoint}. "
                "Stop that agent, or serve a second simulator."
            )
        if code == "no_episode":
            return self.channel.loss("has forgotten the episode, as after a restart")
        if code == "unsupported":
            return UsageError(f"The simulator does not support {op}: {text}")
        return StepFault(f"The simulator's {op} failed: {text}")

    def _try_hello(self, timeout: float) -> Hello | None:
        """One bounded stretch of the wait for hello."""
        channel = self.channel
        # Not a resend but a new request, so it is safe with any server.
        overdue = clock() - self._sent_at > FIRST_HELLO_RETRY + (self._sent_at - self._opened_at)
        if channel.connected() and (self.op is None or overdue):
            if self._offer is None and lane.AVAILABLE and channel.options.get("lane", True):
                self._offer = lane.Offer()
            if self.op is None:
                self._opened_at = clock()
            self._resends, self._max_bytes = False, MAX_BYTES
            offer = {"lane": self._offer.name} if self._offer else {}
            self.send({"op": "hello", "version": messages.VERSION, **offer}, math.inf)
        if self.op is None:
            channel.poll(0)
            if not channel.connected():
                channel.waiter.wait(min(timeout, SLICE_SECONDS))
            return None
        if not self.ready(min(timeout, SLICE_SECONDS)):
            return None
        try:
            hello = Hello.from_message(self.take())
        except ProtocolError as error:
            raise LinkError(str(ill_formed("hello", error))) from None
        except StepFault as fault:
            raise LinkError(str(fault)) from None
        if self._offer and hello.lane:
            channel.use(self._offer.accept())
        self._withdraw_offer()
        self._resends, self._max_bytes = hello.repeats and not channel.lane, hello.max_bytes
        channel.waiter.spin_seconds = spin_for_period(hello.period)
        return hello

    def _withdraw_offer(self) -> None:
        if self._offer:
            self._offer.close()
            self._offer = None

    def _require_patience(self) -> None:
        if self.cancelled:
            raise LinkError("The wait for the simulator was cancelled.")
        if clock() > self._give_up_at:
            raise self.channel.silence()

    def _reopen(self, timeout: float) -> None:
        channel = self.channel
        if channel.launched and self.fruitless_restarts >= MAX_FRUITLESS_RESTARTS:
            self.fruitless_restarts -= 1  # A caller who insists gets one more start, after the longest gap.
            raise LinkError(f"Gave up after {MAX_FRUITLESS_RESTARTS} restarts without a step. {self.loss}")
        if self.cancelled:
            raise LinkError("The wait for the simulator was cancelled.")
        rest = self._opened_at + RESTART_GAP * 2 ** min(self.fruitless_restarts, 5) - clock()
        if rest > 0:
            time.sleep(max(0, min(rest, timeout, SLICE_SECONDS)))
            return
        self._withdraw_offer()
        channel.close(grace=SLICE_SECONDS)
        channel.open()
        self.op = self._outcome = None
        self._opened_at, self._rejoining = clock(), True
        self.fruitless_restarts += 1
        patience = channel.connect_timeout if channel.launched else math.inf
        self._give_up_at = clock() + seconds(channel.options, "connect_timeout", patience)

    def _rejoin(self, timeout: float) -> None:
        assert self.hello
        self._rejoining = False  # Whatever is raised, the next attempt starts afresh.
        with contextlib.suppress(_TryAgain):
            hello = self._hello_again(timeout)
            if hello is None:
                self._require_patience()
                self._rejoining = True
                return
            before, after = self.hello.to_message(), hello.to_message()
            if changed := [name for name in LASTING if before.get(name) != after.get(name)]:
                raise SimulatorChanged(
                    f"The simulator {self.channel.spec} came back with another {changed[0]}. "
                    "Start the earlier simulator again, or start a new run."
                )
            self.hello, self.loss = hello, None
            self.restarts += 1

    def _hello_again(self, timeout: float) -> Hello | None:
        try:
            return self._try_hello(timeout)
        except SimulatorLost as loss:
            self.loss = loss
        except LinkError:
            link = self.channel.link
            if not link.refusal or link.refused_for_good:  # A tunnel hangs up so while its far end is down.
                raise
        raise _TryAgain


class _TryAgain(Exception):
    pass


def ill_formed(op: str | None, error: ProtocolError) -> StepFault:
    return StepFault(f"The simulator's reply to {op} is ill-formed: {printable(str(error))}.")
