"""An environment's place in the run loop."""

from array import array
from typing import Any

import gymnasium

from stepwire.agent import Stream
from stepwire.client import RemoteEnv
from stepwire_protocol.errors import StepFault, StepwireError, printable

Env = gymnasium.Env[Any, Any]


class DeferredCalls:
    """Any `gymnasium.Env` behind RemoteEnv's split calls. The work happens in `receive`."""

    def __init__(self, env: Env) -> None:
        self._env = env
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
            return self._env.reset(seed=self._argument) if self._resetting else self._env.step(self._argument)
        except StepwireError:
            raise
        except Exception as error:
            raise StepFault(printable(f"The environment raised {type(error).__name__}: {error}")) from error


class Seat:
    """One environment, the agent's stream for it, and the episode under way."""

    def __init__(self, number: int, env: Env, stream: Stream) -> None:
        self.number = number
        self.stream = stream
        self.link = env if isinstance(env, RemoteEnv) else DeferredCalls(env)
        inner = getattr(env, "unwrapped", env)
        self.remote = inner if isinstance(inner, RemoteEnv) else None
        self.real_time = bool(self.remote and self.remote.hello.period)
        self.seedable = not self.remote or self.remote.hello.seeding
        # An endpoint may be a real plant, which must never be driven through old actions again.
        self.replayable = self.seedable and not self.real_time and (not self.remote or self.remote.launched)

        self.playing = False
        """False while a reset is due."""
        self.seed = 0
        self.observation: Any = None
        self.action: Any = None
        self.reward = 0.0
        self.length = 0
        self.trail: array[int] | None = None
        """The numbers of the episode's actions, the one not yet answered included, if they are being kept."""
        self.fault_streak = 0
        self.back_at = 0.0

    def send(self) -> None:
        if self.playing:
            self.link.send_step(self.action)
        else:
            self.link.send_reset(self.seed if self.seedable else None)
