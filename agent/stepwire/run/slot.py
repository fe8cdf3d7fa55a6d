"""An environment's place in the run loop."""

import time
from typing import Any

import gymnasium

from stepwire.client import RemoteEnv
from stepwire.core.agent import Stream
from stepwire.run.trail import Trail
from stepwire_envserver.adapting import adapted
from stepwire_envserver.calls import result_of
from stepwire_envserver.server import describe_failure
from stepwire_envserver.spec import EnvSpec
from stepwire_protocol import fields
from stepwire_protocol.errors import ProtocolError, StepFault, StepwireError, printable

Env = gymnasium.Env[Any, Any]


class DeferredCalls:
    """Any `gymnasium.Env` behind RemoteEnv's split calls. The work happens in `receive`."""

    def __init__(self, env: Env) -> None:
        self._env = adapted(env)
        self._resetting = True
        self._argument: Any = None

    def send_reset(self, seed: int | None = None) -> None:
        self._resetting, self._argument = True, seed

    def send_step(self, action: Any) -> None:
        self._resetting, self._argument = False, action

    def ready(self, timeout: float) -> bool:
        return True

    def receive(self) -> Any:
        try:
            if self._resetting:
                return result_of("reset", self._env.reset(seed=self._argument))
            observation, reward, terminated, truncated, info = result_of(
                "step", self._env.step(self._argument)
            )
            return observation, *fields.outcome(reward, terminated, truncated), info
        except Exception as error:
            if isinstance(error, StepwireError) and not isinstance(error, ProtocolError):
                raise
            call = "reset" if self._resetting else "step"
            raise StepFault(printable(f"The simulator's {call} failed: {describe_failure(error)}")) from error


class EnvSlot:
    """One environment, the agent's stream for it, and the episode under way."""

    def __init__(self, number: int, env: Env, stream: Stream) -> None:
        self.number = number
        self.stream = stream
        self.link = env if isinstance(env, RemoteEnv) else DeferredCalls(env)
        inner = getattr(env, "unwrapped", env)
        self.remote = inner if isinstance(inner, RemoteEnv) else None
        self.period = (self.remote and self.remote.hello.period) or 0.0
        self.real_time = bool(self.period)
        self.seedable = not self.remote or self.remote.hello.seeding
        self.endpoint = bool(self.remote and not self.remote.launched)
        self.stock = bool(self.remote and EnvSpec.parse(self.remote.source).is_stock)
        # An endpoint may be a real plant, which must never be driven through old actions again.
        self.replayable = self.seedable and not self.real_time and not self.endpoint

        self.playing = False
        """False while a reset is due."""
        self.seed = 0
        self.observation: Any = None
        self.action: Any = None
        self.reward = 0.0
        self.length = 0
        self.trail: Trail | None = None
        self.fault_streak = 0
        self.proven = False
        self.failing_since = self.back_at = self.due = 0.0

    @property
    def awaited(self) -> bool:
        """Whether it is gone, and only someone else can bring it back."""
        return bool(self.endpoint and self.remote and self.remote.lost)

    def expect_next(self) -> None:
        """An observation has come. If it was kept waiting, the next is due by the clock's old grid."""
        now = time.perf_counter()
        waited = self.playing and 0 < now - self.due < self.period / 2
        self.due = (self.due + (now - self.due) / 8 if waited else now) + self.period

    def send(self) -> None:
        if self.playing:
            self.link.send_step(self.action)
        else:
            self.link.send_reset(self.seed if self.seedable else None)
