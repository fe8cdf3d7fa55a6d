"""A simulator in another process, as a Gymnasium environment."""

import contextlib
import logging
import math
import threading
import time
import weakref
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Unpack

import numpy as np
from gymnasium import Env, Space
from gymnasium.envs.registration import EnvSpec
from gymnasium.error import Error as GymnasiumError

from stepwire.client.channel import SLICE_SECONDS, Channel
from stepwire.client.contact import Contact
from stepwire.client.nursery import Nursery
from stepwire.client.options import RESET_SECONDS, STEP_SECONDS, LinkOptions, seconds
from stepwire.client.replies import ReplyReader
from stepwire.client.requests import Requests, ill_formed
from stepwire.client.states import StateMachine
from stepwire_envserver.adapting import announce
from stepwire_protocol import codec, fields, plain
from stepwire_protocol.errors import (
    CallError,
    OutOfReach,
    ProtocolError,
    SimulatorLost,
    StepFault,
    UsageError,
)
from stepwire_protocol.info import packable
from stepwire_protocol.lane import Lane
from stepwire_protocol.messages import METADATA, Hello, Message, is_exposed
from stepwire_protocol.waiting import Waiter

ABANDON_SECONDS = 1.0
log = logging.getLogger("stepwire.link")
# What the open simulators leave out. The user is told once, however many copies a run has.
_left_out: weakref.WeakKeyDictionary["RemoteEnv", list[str]] = weakref.WeakKeyDictionary()


class RemoteEnv(Env[Any, Any]):
    """Making one starts the simulator; the first use of a space or of `reset` waits for it.

    `reset` and `step` block. Their halves, `send_reset` or `send_step` and then `receive`, let the caller
    work while the simulator does. After StepFault, reset. After SimulatorLost, `recover` and reset;
    `reset` alone does both.
    """

    def __init__(
        self, spec: str, copies: int = 1, nursery: Nursery | None = None, /, **options: Unpack[LinkOptions]
    ) -> None:
        self._channel = Channel(spec, copies, nursery, **options)
        self._requests = Requests(self._channel)
        self._machine = StateMachine()
        self._contact = Contact(self._requests, self._machine)
        self._close_once = weakref.finalize(self, self._contact.close)
        self._reset_timeout = seconds(options, "reset_timeout", RESET_SECONDS)
        self._step_timeout = seconds(options, "step_timeout", STEP_SECONDS)
        self._warned_of_seed = False
        self.source, self.options = spec, options
        self.launched = self._channel.launched

    @property
    def hello(self) -> Hello:
        """What the simulator says about itself."""
        return self._contact.hello or self.wait_ready()

    @cached_property
    def observation_space(self) -> Space[Any]:  # type: ignore[override]
        return self.hello.observation_space

    @cached_property
    def action_space(self) -> Space[Any]:  # type: ignore[override]
        return self.hello.action_space

    @cached_property
    def render_mode(self) -> str | None:  # type: ignore[override]
        return "rgb_array" if self.hello.rendering else "ansi" if self.hello.rendering_text else None

    @cached_property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """That of a simulator which Gymnasium has made. Its `make` launches or dials once more."""
        given = self.hello.spec
        with contextlib.suppress(GymnasiumError):  # The id is ill-formed.
            again = partial(_opened_again, self.source, self.options, self.render_mode)
            return EnvSpec(**given, entry_point=again, disable_env_checker=True) if given else None
        return None

    @cached_property
    def metadata(self) -> dict[str, Any]:  # type: ignore[override]
        given = {n: getattr(self.hello, n) for n in METADATA}
        modes = [self.render_mode] if self.render_mode else []
        return {"render_modes": modes, **{name: value for name, value in given.items() if value is not None}}

    @property
    def endpoint(self) -> str:
        return self._channel.endpoint

    @property
    def pid(self) -> int | None:
        """The process of a launched simulator."""
        return self._channel.child.pid if self._channel.child else None

    @property
    def lane(self) -> Lane | None:
        return self._channel.lane

    @property
    def lost(self) -> bool:
        return self._machine.lost

    @property
    def restarts(self) -> int:
        """How often the simulator was restarted or rejoined."""
        return self._contact.restarts

    def wait_ready(self) -> Hello:
        """Wait for the simulator's hello. If that fails, nothing is left running."""
        try:
            hello = self._contact.greet()
        except BaseException:
            self.close()
            raise
        if hello.left_out and self not in _left_out:
            if hello.left_out not in _left_out.values():
                announce(hello.left_out)
            _left_out[self] = hello.left_out
        return hello

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.recover()
        self.send_reset(seed, options)
        return self.receive()

    def step(self, action: Any) -> Any:
        self.send_step(action)
        return self.receive()

    def render(self) -> Any:
        if not self.render_mode:
            return None
        self._ask({"op": "render"}, self._reset_timeout)
        return self.receive()

    def recall(self) -> Any:
        """The last observation once more, from a simulator that has put it on a shelf."""
        self._ask({"op": "recall"}, self._step_timeout)
        return self.receive()

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """The result of the simulator's method, or the value of any other attribute. Both are plain data."""
        return self.reach(name, args, kwargs)

    def reach(self, name: str, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None) -> Any:
        """As `call`. Without `args` the attribute is only read, and a method is not called."""
        if not is_exposed(name, True):
            raise OutOfReach(f"No agent may reach {name!r}: it is private, or has a request of its own.")
        if not is_exposed(name, self.hello.exposed):
            raise OutOfReach(f'The simulator does not expose {name!r}. List it in its metadata["exposed"].')
        request: Message = {"op": "call", "name": name}
        try:
            if args is not None:
                named = kwargs or {}
                request["args"], values = plain.encode([list(args), list(named.values())], "An argument")
                request["kwargs"] = dict(zip(named, values, strict=True))
            self._ask(request, self._reset_timeout)
        except ProtocolError as error:
            raise UsageError(f"Cannot call {name}. {error}.") from None
        return self.receive()

    def send_reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        """Ask for a new episode. A request that is still open is abandoned."""
        request: Message = {"op": "reset"}
        if seed is not None:
            request["seed"] = self._take_seed(seed)
        if options:
            request["options"] = packable(options)
        self.wait_ready()
        # The wait is bounded because a KeyboardInterrupt may have struck after the reply was read.
        if self.ready(ABANDON_SECONDS):
            with contextlib.suppress(StepFault, CallError, OutOfReach):
                self.receive()
        if self._machine.state == "running":  # No step may follow, even if the sending is interrupted.
            self._machine.move("end")
        self._ask(request, self._reset_timeout)

    def send_step(self, action: Any) -> None:
        following = self._machine.after("step")
        try:
            self._requests.send({"op": "step", "action": self._encode_action(action)}, self._step_timeout)
        except ProtocolError as error:
            raise UsageError(f"That is not an action of {self.action_space}: {error}.") from None
        self._machine.state = following

    def ready(self, timeout: float = 0.0) -> bool:
        """Whether `receive` would return or raise without blocking, after waiting at most so long."""
        return self._machine.awaits_reply and self._requests.ready(timeout)

    def receive(self) -> Any:
        """The result of the open request, as `reset`, `step`, `render` or `call` gives it."""
        machine, requests = self._machine, self._requests
        machine.after("reply")
        requests.ready(math.inf)
        outcome = "end"  # Unless the reply proves sound.
        try:
            reply, reader = requests.take(), self._reader
            if requests.op == "step":
                step = reader.step(reply)
                self._contact.fruitless_restarts = 0
                outcome = "end" if step[2] or step[3] else "reply"
                return step
            result = getattr(reader, requests.op)(reply)
            outcome = "reply"
            return result
        except ProtocolError as error:
            raise ill_formed(requests.op, error) from None
        except (CallError, OutOfReach):
            outcome = "reply"
            raise
        except SimulatorLost as loss:
            outcome, machine.last_loss = "loss", loss
            raise
        finally:
            machine.move(outcome)

    def recover(self, timeout: float | None = None) -> bool:
        """Restart a lost simulator, or await its return. False if the time ran out first: call again."""
        return self._contact.recover(math.inf if timeout is None else timeout)

    def close(self) -> None:
        _left_out.pop(self, None)
        self._close_once()

    def __str__(self) -> str:
        return f"<RemoteEnv {self.source}>"

    @cached_property
    def _reader(self) -> ReplyReader:
        return ReplyReader(self.hello)

    @cached_property
    def _encode_action(self) -> codec.Convert:
        return codec.encoder(self.hello.action_space, "action", lists=True)

    def _ask(self, request: Message, timeout: float) -> None:
        following = self._machine.after("call" if request["op"] == "recall" else request["op"])
        self._requests.send(request, timeout)
        self._machine.state = following

    def _take_seed(self, seed: Any) -> int:
        if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**64:
            raise UsageError(f"{fields.misfit('The seed', 'an integer from 0 to 2**64 - 1', seed)}.")
        if not self.hello.seeding and not self._warned_of_seed:
            self._warned_of_seed = True
            log.warning("The simulator does not promise to use a seed, so runs with one may differ.")
        super().reset(seed=int(seed))
        return int(seed)


def _opened_again(source: str, options: LinkOptions, mode: str | None, /, **env_args: Any) -> RemoteEnv:
    if env_args.get("render_mode", mode) == mode:  # A simulator that someone else starts takes no arguments.
        env_args.pop("render_mode", None)
    changed: LinkOptions = {**options, "env_args": {**(options.get("env_args") or {}), **env_args}}
    return RemoteEnv(source, **changed)


class _Waiters(threading.local):
    """What a wait has learned about spinning must last from one call to the next."""

    def __init__(self) -> None:
        self.waiter = Waiter()


_waiters = _Waiters()


def wait_any(envs: Sequence[RemoteEnv], timeout: float | None = None) -> list[RemoteEnv]:
    """Those of the environments whose `receive` will not block; none if the time is up."""
    until = time.perf_counter() + (math.inf if timeout is None else timeout)
    asked = [env for env in envs if env._machine.awaits_reply]
    while not (ready := [env for env in asked if env._requests.ready(0)]):
        left = until - time.perf_counter()
        if left <= 0 or (not asked and left == math.inf):
            break
        waiter = _waiters.waiter
        channels = [env._channel for env in asked]
        descriptors = [descriptor for channel in channels for descriptor in channel.descriptors]
        waiter.watch(descriptors, [channel.lane for channel in channels if channel.lane])
        waiter.wait(min(left, SLICE_SECONDS, *(env._requests.next_duty() for env in asked)))
    return ready
