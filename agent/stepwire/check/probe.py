"""A conversation with a server in raw messages, which hides none of the server's mistakes."""

import secrets
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Unpack

import numpy as np
from gymnasium.spaces import Dict, Discrete, flatten

from stepwire.check.values import require_text_keys, shown
from stepwire.client import Channel, LinkOptions
from stepwire.client.options import RESET_SECONDS, seconds
from stepwire.client.replies import ReplyReader
from stepwire.core.actions import Actions, ActionSet
from stepwire.core.ranges import ActionRanges, needs_ranges
from stepwire_protocol.codec import decoder, encoder
from stepwire_protocol.errors import ProtocolError, SimulatorLost, StepwireError
from stepwire_protocol.fields import text
from stepwire_protocol.messages import Hello, Message, pack, unpack

STEP_TIMEOUT = 10.0


class Broken(Exception):
    """The server breaks the rule. The text says what happened, and what to change."""


class Doubtful(Exception):
    """What the server did is allowed, but is usually a mistake."""


class Skipped(Exception):
    """The rule does not apply, or nothing happened that would test it."""


@dataclass
class Episode:
    """`replies` starts with the reset's, so it has one more entry than `actions`."""

    replies: list[Message]
    actions: list[Any] = field(default_factory=list)

    @property
    def over(self) -> bool:
        return any(flag(self.replies[-1], name) for name in ("terminated", "truncated"))


class Probe:
    hello: Hello

    def __init__(self, spec: str, steps: int, **link: Unpack[LinkOptions]) -> None:
        self.steps = steps
        self.client = secrets.token_hex(8)
        self.seq = 0
        self.episodes: list[Episode] = []
        self.latencies: list[float] = []
        self.latency = 0.0
        self.bytes_received = 0
        self.passed: set[str] = set()
        self._spec, self._link = spec, link
        self._step_timeout = seconds(link, "step_timeout", STEP_TIMEOUT)
        self._reset_timeout = seconds(link, "reset_timeout", RESET_SECONDS)
        self._unanswered: list[Any] = []
        self._channel: Channel | None = None

    def _connect(self) -> Channel:
        """A channel that fails to connect ends the check, whose end closes it."""
        if self._channel is None:
            self._channel = Channel(self._spec, **self._link)
            self._channel.wait_connected()
        return self._channel

    def close(self) -> None:
        if self._channel is not None:
            self._channel.close()
            self._channel = None

    def exchange(self, frame: bytes, what: str, seq: Any = None, slow: bool = False) -> Message:
        """Sends any bytes. A launched server that hangs or dies is started afresh for the next rule."""
        channel, timeout = self._connect(), self._reset_timeout if slow else self._step_timeout
        try:
            sent = time.perf_counter()
            channel.send(frame)
            while (answer := channel.receive(timeout)) is not None:
                self.latency = time.perf_counter() - sent
                self.bytes_received += len(answer)
                reply = _read(answer, what)
                if reply.get("seq") not in self._unanswered:
                    return reply
                self._unanswered.remove(reply.get("seq"))
            problem = f"No reply to {what} in {timeout:g} s. Answer every request, if only with an error."
        except SimulatorLost as error:
            if not self.bytes_received:
                raise channel.failed_start(error) from None
            problem = f"The server was lost after {what}; it must answer and live on. {error}"
        if channel.launched:
            self.close()
        elif seq is not None:
            self._unanswered.append(seq)
        raise Broken(problem)

    def ask(self, op: str, **fields: Any) -> Message:
        """Sends a request, with the next `seq` unless one is given. The reply may be an error."""
        self.seq += 1
        request = {"op": op, "client": self.client, "seq": self.seq} | fields
        reply = self.exchange(pack(request), op, request["seq"], slow=op != "step")
        if isinstance(reply.get("client"), bytes):
            text(reply["client"], f"In the reply to {op}, client")
        for name in ("client", "seq"):
            if reply.get(name) != request[name]:
                raise Broken(
                    f"The reply to {op} has {name} {shown(reply.get(name))}, not {request[name]!r}. "
                    "Copy client and seq from each request to its reply; seq may be as large as 2^53."
                )
        return reply

    def do(self, op: str, **fields: Any) -> Message:
        """Sends a request that the server must carry out."""
        reply = self.ask(op, **fields)
        if reply.get("error") is not None:
            raise Broken(f"A valid {op} with {shown(fields)} got the error {shown(reply['error'])}.")
        return reply

    def begin(self, seed: int | None = None) -> Episode:
        return Episode([self.do("reset") if seed is None else self.do("reset", seed=seed)])

    def advance(self, episode: Episode, action: Any = None, **fields: Any) -> Message:
        action = self.action(episode) if action is None else action
        episode.replies.append(self.do("step", action=action, **fields))
        episode.actions.append(action)
        return episode.replies[-1]

    @cached_property
    def _actions(self) -> Actions:
        space = self.hello.action_space
        return ActionRanges(space) if needs_ranges(space) else ActionSet(space)

    def mask_of(self, reply: Message) -> Any:
        """The mask in `info`, or else in the observation. An ill-formed observation has a rule of its own."""
        info, space = reply.get("info"), self.hello.observation_space
        mask = info.get("action_mask") if isinstance(info, dict) else None
        if mask is None and isinstance(space, Dict) and "action_mask" in space.spaces:
            with suppress(ProtocolError):
                observed = decoder(space, "observation")(reply.get("observation"))["action_mask"]
                return [bool(allowed) for allowed in flatten(space["action_mask"], observed)]
        return mask

    def allowed_action(self, mask: Any) -> Any:
        """A random one that a mask allows, read as the agent reads it, or None."""
        flags, space = ReplyReader(self.hello).mask(mask), self.hello.action_space
        # A discrete space needs no list of its actions, and may be larger than a learner can take.
        if isinstance(space, Discrete):
            return int(space.start + space.np_random.choice(np.flatnonzero(flags))) if flags.any() else None
        return self._actions.random(self._actions.allowed(flags), space.np_random)

    def action(self, episode: Episode) -> Any:
        """A random action that the last mask allows, as it goes on the wire."""
        space = self.hello.action_space
        action, mask = space.sample(), self.mask_of(episode.replies[-1])
        # An ill-formed mask is for the rule on masks to report.
        with suppress(StepwireError):
            if mask is not None and (allowed := self.allowed_action(mask)) is not None:
                action = allowed
        return encoder(space, "action", lists=True)(action)


def _read(frame: bytes, what: str) -> Message:
    try:
        reply = unpack(frame)
        require_text_keys(reply)
    except ProtocolError as error:
        raise Broken(f"The reply to {what} cannot be read: {error}.") from None
    return reply


def flag(reply: Message, name: str) -> bool:
    return reply.get(name) in (True, [True])


def expect_error(reply: Message, code: str, what: str, remedy: str = "") -> None:
    error = reply.get("error")
    for name in ("code", "message"):
        if isinstance(error, dict) and isinstance(error.get(name), bytes):
            text(error[name], f"The error's {name}")
    if isinstance(error, dict) and error.get("code") == code and isinstance(error.get("message"), str):
        return
    happened = "was carried out" if error is None else f"got the error {shown(error)}"
    raise Broken(f"{what} {happened}. Answer with error: {{code: {code!r}, message: TEXT}}. {remedy}".strip())
