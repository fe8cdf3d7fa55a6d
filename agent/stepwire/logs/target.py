"""What is known, apart from the log, about the plant that a fitted agent will control."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from gymnasium import spaces

from stepwire.client import open_env


@dataclass(frozen=True, kw_only=True)
class Target:
    observation_space: spaces.Space[Any] | None = None
    action_space: spaces.Space[Any] | None = None
    sensor_names: Sequence[str] | None = None
    action_names: Sequence[str] | None = None
    gamma: float | None = None
    actions: Sequence[Any] | None = None
    """The actions to choose among, as the log writes them."""
    action_bins: int = 5

    @classmethod
    def of(cls, env: str, env_args: Mapping[str, Any], link: Mapping[str, Any]) -> Self:
        """The environment is only greeted, never reset or stepped."""
        with open_env(env, env_args=env_args, **link) as remote:
            hello = remote.hello
        return cls(
            observation_space=hello.observation_space,
            action_space=hello.action_space,
            sensor_names=hello.sensor_names,
            action_names=hello.action_names,
            gamma=hello.gamma,
        )
