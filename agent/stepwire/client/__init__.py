"""The agent's side of the wire: any simulator, launched or remote, as a Gymnasium environment."""

import contextlib
import os
import resource
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Unpack

from stepwire.client.channel import Channel
from stepwire.client.env import RemoteEnv, wait_any
from stepwire.client.options import LinkOptions, is_endpoint
from stepwire.client.parts import Part, SharedPart
from stepwire.client.vector import RemoteVectorEnv
from stepwire_envserver.loading import is_stock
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

MAX_ENVS = 4096
FILES_EACH, FILES_BESIDES = 14, 24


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


def launch_vector(
    env: str | Sequence[str], n: int = 1, *, processes: int | None = None, **options: Unpack[LinkOptions]
) -> RemoteVectorEnv:
    """`n` copies of a simulator, or of each in a list, as a `gymnasium.vector.VectorEnv`.

    Switching between processes costs more than a light step. So the copies of a built-in task or Gymnasium
    id share as many `processes` as there are cores. Any other gets a process each unless you say otherwise.
    """
    specs = _specs(env, n)
    can_share = isinstance(env, str) and not is_endpoint(env) and not env.startswith("exec:")
    if processes is None:
        processes = (os.cpu_count() or 1) if can_share and is_stock(specs[0]) else len(specs)
    if not isinstance(processes, int) or processes < 1 or (processes < len(specs) and not can_share):
        raise UsageError(
            f"processes={processes!r} must be at least 1; only copies of one Python ENV can share."
        )
    processes = min(processes, len(specs))
    sizes = [len(specs[first::processes]) for first in range(processes)]
    envs = _start(specs[:processes], sizes, options)
    with _closed_on_error(envs):
        parts = [
            Part(env) if size == 1 else SharedPart(env, size) for env, size in zip(envs, sizes, strict=True)
        ]
        _require_same_spaces(parts)
        return RemoteVectorEnv(parts)


def open_envs(spec: str | Sequence[str], n: int, **options: Unpack[LinkOptions]) -> list[RemoteEnv]:
    """Start `n` of each all at once, and wait until all have answered with the same spaces."""
    envs = start_envs(_specs(spec, n), **options)
    with _closed_on_error(envs):
        _require_same_spaces(envs)
    return envs


def start_envs(specs: Iterable[str], **options: Unpack[LinkOptions]) -> list[RemoteEnv]:
    """Start the simulators and return at once, so that their start-up overlaps the caller's."""
    named = _specs(list(specs), 1)
    return _start(named, [1] * len(named), options)


def _specs(spec: object, n: int) -> list[str]:
    specs: list[Any] = list(spec) if isinstance(spec, list | tuple) else [spec]
    if not specs or not all(isinstance(each, str) for each in specs):
        raise UsageError(f"Name the environment by a string, such as 'file.py:MyEnv', not {spec!r}.")
    if not isinstance(n, int) or not 1 <= n <= MAX_ENVS:
        raise UsageError(f"The number of environments must be from 1 to {MAX_ENVS}, not {n!r}.")
    for each in filter(is_endpoint, specs):
        if n > 1 or specs.count(each) > 1:
            raise UsageError(f"{each} is one simulator. For several, give each an endpoint of its own.")
    return [each for each in specs for _ in range(n)]


def _start(specs: list[str], sizes: list[int], options: LinkOptions) -> list[RemoteEnv]:
    allowed, needed = resource.getrlimit(resource.RLIMIT_NOFILE)[0], FILES_EACH * len(specs) + FILES_BESIDES
    if 0 < allowed < needed:  # libzmq aborts the process when it runs out.
        raise UsageError(
            f"{len(specs)} simulators need more than {allowed} open files. Run `ulimit -n {needed}` first."
        )
    envs: list[RemoteEnv] = []
    with _closed_on_error(envs):
        for spec, size in zip(specs, sizes, strict=True):
            envs.append(RemoteEnv(spec, size, **options))
    return envs


@contextlib.contextmanager
def _closed_on_error(envs: list[RemoteEnv]) -> Iterator[None]:
    try:
        yield
    except BaseException:
        for env in envs:
            env.close()
        raise


def _require_same_spaces(envs: Sequence[RemoteEnv | Part]) -> None:
    spaces = [(describe(env.observation_space), describe(env.action_space)) for env in envs]
    for index, own in enumerate(spaces):
        if own != spaces[0]:
            raise UsageError(
                f"Environment {index + 1} has other spaces than the first, so they cannot be used together."
            )
