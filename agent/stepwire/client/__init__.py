"""The agent's side of the wire: any simulator, launched or remote, as a Gymnasium environment."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Unpack

from stepwire.client.channel import Channel
from stepwire.client.env import RemoteEnv, wait_any
from stepwire.client.options import LinkOptions, is_endpoint
from stepwire.client.vector import RemoteVectorEnv
from stepwire_protocol.errors import UsageError
from stepwire_protocol.spaces import describe

__all__ = [
    "Channel",
    "LinkOptions",
    "RemoteEnv",
    "RemoteVectorEnv",
    "connect",
    "is_endpoint",
    "launch",
    "launch_vector",
    "open_env",
    "open_envs",
    "start_envs",
    "wait_any",
]


def open_env(spec: str, **options: Unpack[LinkOptions]) -> RemoteEnv:
    """Launch, dial or listen, as the spec says, and wait until the simulator has answered."""
    return open_envs(spec, 1, **options)[0]


def launch(env: str, **options: Unpack[LinkOptions]) -> RemoteEnv:
    """Start a simulator in a child process: a task, a Gymnasium id, `file.py:Name`, `exec:COMMAND`, …"""
    return open_env(env, **options)


def connect(endpoint: str, **options: Unpack[LinkOptions]) -> RemoteEnv:
    """Dial a running simulator at `tcp://…` or `ipc://…`, or wait for one at `listen:ENDPOINT`."""
    if not is_endpoint(str(endpoint)):
        raise UsageError(f"{endpoint!r} is not an endpoint. Write tcp://HOST:PORT, or use launch().")
    return open_env(endpoint, **options)


def launch_vector(env: str | Sequence[str], n: int = 1, **options: Unpack[LinkOptions]) -> RemoteVectorEnv:
    """`n` copies of a simulator, or of each in a list, as a `gymnasium.vector.VectorEnv`."""
    return RemoteVectorEnv(open_envs(env, n, **options))


def open_envs(spec: str | Sequence[str], n: int, **options: Unpack[LinkOptions]) -> list[RemoteEnv]:
    """Start them all at once, and wait until each has answered with the same spaces."""
    if not isinstance(n, int) or n < 1 or not spec:
        raise UsageError(f"Name an environment and ask for at least one of it, not {n!r} of {spec!r}.")
    specs = list(spec) if isinstance(spec, list | tuple) else [spec]
    envs = start_envs([each for each in specs for _ in range(n)], **options)
    with contextlib.ExitStack() as cleanup:
        for env in envs:
            cleanup.enter_context(env)
        spaces = [(describe(env.observation_space), describe(env.action_space)) for env in envs]
        for env, own in zip(envs, spaces, strict=True):
            if own != spaces[0]:
                raise UsageError(f"{env} has other spaces than {envs[0]}, so they cannot be used together.")
        cleanup.pop_all()
    return envs


def start_envs(specs: Iterable[object], **options: Unpack[LinkOptions]) -> list[RemoteEnv]:
    """Start the simulators and return at once, so that their start-up overlaps the caller's."""
    with contextlib.ExitStack() as cleanup:
        envs, endpoints = [], set()
        for spec in specs:
            if not isinstance(spec, str):
                raise UsageError(f"Name the environment by a string, such as 'file.py:MyEnv', not {spec!r}.")
            if is_endpoint(spec) and spec in endpoints:
                raise UsageError(f"{spec} is one simulator. For several, give each an endpoint of its own.")
            endpoints.add(spec)
            envs.append(cleanup.enter_context(RemoteEnv(spec, **options)))
        cleanup.pop_all()
    return envs
