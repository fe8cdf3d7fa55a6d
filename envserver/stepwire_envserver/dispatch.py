"""The server's rules: whose requests count, which are repeats, and what gets an error. No sockets here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from stepwire_protocol import codec, fields, plain
from stepwire_protocol.errors import ProtocolError
from stepwire_protocol.info import pruned
from stepwire_protocol.lane import Lane
from stepwire_protocol.limits import MAX_CLIENT_LENGTH, MAX_SEQ
from stepwire_protocol.messages import OPERATIONS, Hello, Message, error_reply, is_exposed


class Route(Protocol):
    """The way that a request came, and that its reply goes."""

    def pack(self, message: Message) -> bytes: ...
    def unpack(self, frame: bytes) -> Message: ...
    def send(self, frame: bytes) -> None: ...
    def alive(self) -> bool: ...


@dataclass(slots=True)
class Request:
    """What the simulator must do: "reset" with a seed and options, "step" with an action, or "render".

    Only one that exposes attributes gets "call", with the `name` of one and the arguments for it.
    Without `args`, the attribute is only to be read, even if it is a method.
    """

    op: str
    action: Any = None
    seed: int | None = None
    options: dict[str, Any] | None = None
    name: str = ""
    args: Sequence[Any] | None = None
    kwargs: Mapping[str, Any] | None = None


class Refusal(Exception):
    """Its arguments are the code and the message of an error reply."""


class Dispatch:
    """Answers what it can itself, and passes on only the requests that the simulator must execute."""

    def __init__(self, hello: Hello, join_lane: Callable[[Any], bool]) -> None:
        self.pending: str | None = None
        self._hello = hello.to_message()
        self._rendering = hello.rendering or hello.rendering_text
        self._exposed = hello.exposed
        self._join_lane = join_lane
        self._decode_action = codec.decoder(hello.action_space, "action")
        self._running = False
        # The last client is remembered after it has left, so that its delayed requests stay stale.
        self._client: str | None = None
        self._holding = False
        self._seq = -1
        self._route: Route | None = None
        self._reply: bytes | None = None
        self._observation: Any = None

    def admit(self, frame: bytes, route: Route) -> Request | None:
        client = seq = None
        try:
            message = route.unpack(frame)
            client = message.get("client")
            if type(client) is not str or not 0 < len(client) <= MAX_CLIENT_LENGTH:
                given, client = client, None
                fields.require_text_keys(message, "the request")
                raise fields.misfit("client", f"a string of 1 to {MAX_CLIENT_LENGTH} characters", given)
            seq = fields.integer(message.get("seq"), "seq", 0, MAX_SEQ)
            if self._running and client == self._client and seq > self._seq and message.get("op") == "step":
                request = Request("step", self._decode_action(message.get("action")))
                self._seq, self._route, self._reply, self.pending = seq, route, None, "step"
                return request
            return self._admit(message, client, seq, route)
        except ProtocolError as error:
            reply = error_reply(client, seq, "bad_request", str(error))
        except Refusal as refusal:
            reply = error_reply(client, seq, *refusal.args)
        route.send(route.pack(reply))
        return None

    def answer(self, reply: Message, running: bool | None = None) -> None:
        """Reply to the pending request, and keep the reply for a repeat. `running` is the episode's state."""
        if self.pending and self._route:
            reply["client"], reply["seq"] = self._client, self._seq
            self._reply = frame = self._route.pack(reply)
            self._route.send(frame)
            self.pending = None
            if running is not None:
                self._running, self._observation = running, reply.get("observation")

    def _admit(self, message: Message, client: str, seq: int, route: Route) -> Request | None:
        """Everything but the next step of the running episode."""
        op = message.get("op")
        if op == "recall" and isinstance(route, Lane) and client == self._client:
            route.send(route.pack({"client": client, "seq": seq, "observation": self._observation}))
            return None
        if op not in OPERATIONS:
            raise fields.misfit("op", f"one of {', '.join(OPERATIONS)}", op)
        if op == "hello":
            lane = self._join_lane(message.get("lane"))
            route.send(route.pack({"client": client, "seq": seq, **self._hello, "lane": lane}))
            return None
        known = client == self._client
        if known and seq <= self._seq:
            self._repeat(seq, route)
            return None
        if op == "close" and not known:
            route.send(route.pack({"client": client, "seq": seq}))
            return None
        request = self._read(op, message, known)
        self._client, self._seq, self._route, self._reply, self.pending = client, seq, route, None, op
        self._holding = op != "close"
        self._running = self._running and known  # Another client's episode is not this one's to step.
        if op == "close":
            self.answer({}, running=False)
            return None
        return request

    def _read(self, op: str, message: Message, known: bool) -> Request:
        if op == "step":
            raise Refusal("no_episode", "this client has no episode running; send reset first")
        if op == "render" and not self._rendering:
            raise Refusal("unsupported", "this simulator does not render")
        if op == "render" and not (known and self._holding):
            raise Refusal("no_episode", "this client has nothing to render; send reset first")
        if op not in ("reset", "call"):
            return Request(op)
        request = self._read_call(message) if op == "call" else _read_reset(message)
        if not known and self._holding and self._route and self._route.alive():
            raise Refusal("busy", "another agent holds this simulator")
        return request

    def _read_call(self, message: Message) -> Request:
        if not is_exposed(name := fields.text(message.get("name"), "name"), self._exposed):
            raise Refusal("no_attribute", f"this simulator does not expose {name[:200]!r}")
        if message.get("args") is None:
            return Request("call", name=name)
        given = fields.items(message["args"]), fields.mapping(message.get("kwargs"), "kwargs")
        fields.require_text_keys(given[1], "kwargs")
        args, values = plain.decode([given[0], list(given[1].values())], "an argument")
        return Request("call", name=name, args=args, kwargs=dict(zip(given[1], values, strict=True)))

    def _repeat(self, seq: int, route: Route) -> None:
        if seq < self._seq:
            raise Refusal("stale", f"seq {seq} is below the last one, {self._seq}")
        if isinstance(route, Lane) or isinstance(self._route, Lane):
            return  # A lane loses no reply, and one sent over it may point into memory that has changed.
        self._route = route
        if self._reply is not None:  # Otherwise the first copy awaits its tick, and is answered then.
            route.send(self._reply)


def _read_reset(message: Message) -> Request:
    seed = message.get("seed")
    seed = None if seed is None else fields.integer(seed, "seed", 0, 2**64 - 1)
    return Request(
        "reset", seed=seed, options=pruned(fields.mapping(message.get("options"), "options")) or None
    )
