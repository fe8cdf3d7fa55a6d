"""A bad network and bad peers: python -m benchmarks.wire_faults [proxy|fuzz-server|fuzz-agent]...

The tests run the same functions with smaller counts.
"""

import contextlib
import heapq
import math
import random
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import msgpack
import numpy as np
import zmq
from gymnasium import spaces

from stepwire.client import Channel, connect
from stepwire_envserver import Server
from stepwire_protocol.errors import StepwireError
from stepwire_protocol.messages import Hello, Message, pack, unpack

ANY_PORT = "tcp://127.0.0.1:0"
MODULUS = 2**31 - 1
ODD_VALUES: list[Any] = [
    *(None, True, -1, 0, 3.0, 0.5, 2**53 + 1, 2**64 - 1, -(2**63), math.nan, math.inf, 1e300),
    *("", "step", "\x1b[2J", "x" * 100, b"", b"\xff" * 8, [], {}, [[]], [1, [2]], [None], {"a": {}}, {1: 2}),
    *(msgpack.ExtType(1, bytes(16)), msgpack.Timestamp(0)),
]


class Medley(gymnasium.Env[Any, Any]):
    """Has most kinds of space, so that fuzzing reaches most of the codec."""

    observation_space = action_space = spaces.Dict(
        grid=spaces.Box(-1, 1, (2, 3)),
        rest=spaces.Tuple(
            [spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 4]), spaces.MultiBinary(2)]
        ),
        either=spaces.OneOf([spaces.Text(3), spaces.Box(0, 9, (1,), np.uint64)]),
    )
    example: Any = {"grid": [[0.5] * 3] * 2, "rest": [-1, [1, 3], [0, 1]], "either": [1, [7]]}  # noqa: RUF012

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.example, {}

    def step(self, action: Any) -> Any:
        return action, 1.0, False, False, {}


@contextlib.contextmanager
def repeated(turn: Callable[[], None]) -> Iterator[None]:
    """Call a function that waits only briefly, again and again, on another thread."""
    stop = threading.Event()

    def work() -> None:
        while not stop.is_set():
            turn()

    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextlib.contextmanager
def plain_socket(kind: int, connect_to: str | None = None) -> Iterator[zmq.Socket[bytes]]:
    with zmq.Context() as context, context.socket(kind) as socket:
        socket.linger = 0
        socket.connect(connect_to) if connect_to else socket.bind(ANY_PORT)
        yield socket


@contextlib.contextmanager
def bad_network(server: str, rate: float, harm: Counter[str]) -> Iterator[str]:
    """An endpoint in front of the server. Each way, it drops, delays and repeats at the rate."""
    chance = random.Random(0)
    late: list[tuple[float, int, list[bytes]]] = []
    with plain_socket(zmq.ROUTER) as front, plain_socket(zmq.DEALER, server) as back:
        sides = [front, back]

        def forward() -> None:
            for source in zmq.select(sides, [], [], 0.002)[0]:
                frames, target = source.recv_multipart(), 1 - sides.index(source)
                fate = chance.choices(
                    ["passed", "dropped", "delayed", "repeated"], [1 - 3 * rate] + [rate] * 3
                )[0]
                harm[fate] += 1
                if fate in ("passed", "repeated"):
                    sides[target].send_multipart(frames)
                if fate in ("delayed", "repeated"):
                    heapq.heappush(late, (time.monotonic() + chance.uniform(0, 0.02), target, frames))
            while late and late[0][0] < time.monotonic():
                _, target, frames = heapq.heappop(late)
                sides[target].send_multipart(frames)

        with repeated(forward):
            yield front.get_string(zmq.LAST_ENDPOINT)


def through_proxy(steps: int, rate: float = 0.01) -> Counter[str]:
    """The simulator chains a checksum over all it executes. The agent checks it against all it sent."""
    counts: Counter[str] = Counter()
    executed = expected = 0
    with Server(spaces.Discrete(MODULUS), spaces.Discrete(100), bind=ANY_PORT) as server:

        def simulate() -> None:
            nonlocal executed
            if request := server.receive(0.05):
                counts[f"{request.op}s executed"] += 1
                executed = (31 * executed + (request.action if request.op == "step" else 100)) % MODULUS
                server.send(executed, truncated=request.action == 0)

        network = bad_network(server.endpoint, rate, counts)
        with repeated(simulate), network as endpoint, connect(endpoint, lane=False) as env:
            over = True
            for action in np.random.default_rng(0).integers(100, size=steps).tolist():
                if over:
                    expected = (31 * expected + 100) % MODULUS
                    counts["mismatches"] += env.reset()[0] != expected
                expected = (31 * expected + action) % MODULUS
                observed, _, _, over, _ = env.step(action)
                counts["mismatches"] += observed != expected
    return counts


def mangled(message: Message, chance: random.Random) -> bytes:
    """The message with one value replaced, or with its bytes changed, or else noise."""

    def replace(value: Any) -> Any:
        if not isinstance(value, dict | list) or not value or chance.random() < 0.1:
            return chance.choice(ODD_VALUES)
        copy: Any = value.copy()
        key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        copy[key] = replace(copy[key])
        return copy

    frame = bytearray(pack(message))
    place = chance.randrange(len(frame))
    match chance.randrange(10):
        case 0:
            return chance.randbytes(chance.randrange(40))
        case 1:
            return bytes(frame[:place])
        case 2:
            frame[place:place] = b"\x91" * chance.choice([1, 40, 1000, 2000])
        case 3 | 4:
            frame[place] = chance.randrange(256)
        case _:
            return pack(replace(message))
    return bytes(frame)


def fuzz_server(frames: int) -> Counter[str]:
    """Each frame must get exactly one reply, and the server must still work at the end."""
    chance, counts = random.Random(0), Counter[str]()
    requests: list[Message] = [
        *[{"op": "step", "action": Medley.example}] * 4,
        {"op": "reset", "seed": 0, "options": {"a": [1]}},
        {"op": "hello", "version": 1, "lane": "0" * 32},
        {"op": "render"},
    ]
    with Channel("benchmarks.wire_faults:Medley") as channel:
        channel.wait_connected()

        def ask(frame: bytes) -> Message:
            channel.send(frame)
            return unpack(channel.receive(30) or b"no reply")

        def echo(reply: Message) -> Message:
            return {"client": reply["client"], "seq": min(reply["seq"] + 1, 2**53)}

        holder: Message = {"client": "start", "seq": 0}
        for number in range(frames + 1):
            if number % 10 == 0 or number == frames:  # A mangled request may have changed who holds it.
                ask(pack({"op": "close", **holder}))
                holder = echo(ask(pack({"op": "reset", "client": f"fuzzer {number}", "seq": 0})))
            request = {**chance.choice(requests), **holder}
            reply = ask(mangled(request, chance) if number < frames else pack({**holder, **requests[0]}))
            if "observation" in reply:
                holder = echo(reply)
            counts[reply["error"]["code"] if "error" in reply else "answered"] += number < frames
        counts["works afterwards"] = "reward" in reply
    return counts


def fuzz_agent(frames: int) -> Counter[str]:
    """Each reply is preceded by a mangled copy. The agent may raise only its own errors, and must go on."""
    chance, counts = random.Random(0), Counter[str]()
    timing = {"ticks": 2, "missed": 1, "latency": 0.1, "applied_action": Medley.example}
    step = {"observation": Medley.example, "reward": 1.0, "terminated": False, "truncated": False, **timing}
    hello = Hello(Medley.observation_space, Medley.action_space).to_message()
    with plain_socket(zmq.ROUTER) as socket:

        def answer() -> None:
            if socket.poll(50):
                *envelope, frame = socket.recv_multipart()
                request = unpack(frame)
                reply = {"client": request["client"], "seq": request["seq"], "info": {"a": [1]}}
                reply.update(hello if request["op"] == "hello" else step)
                counts["frames"] += 1
                socket.send_multipart([*envelope, mangled(reply, chance)])
                socket.send_multipart([*envelope, pack(reply)])

        def attempt(call: Callable[..., Any], *arguments: Any) -> Any:
            try:
                result = call(*arguments)
            except StepwireError as error:
                counts[type(error).__name__] += 1
                return None
            counts["accepted"] += 1
            return result

        with repeated(answer):
            while counts["frames"] < frames:
                if env := attempt(connect, socket.get_string(zmq.LAST_ENDPOINT)):
                    with env:
                        for _ in range(20):
                            result = attempt(env.reset)
                            while result and not any(result[2:4]):
                                result = attempt(env.step, Medley.example)
    return counts


if __name__ == "__main__":
    trials: dict[str, Any] = {"proxy": through_proxy, "fuzz-server": fuzz_server, "fuzz-agent": fuzz_agent}
    for name in sys.argv[1:] or trials:
        began = time.monotonic()
        print(name, dict(trials[name](100_000)), f"in {time.monotonic() - began:.0f} s")
