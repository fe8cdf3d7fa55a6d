"""The agent's side of the wire: any simulator, launched or remote, as a Gymnasium environment."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import Any, Unpack

from stepwire.client.channel import Channel
from stepwire.client.env import RemoteEnv, wait_any
from stepwire.client.nursery import CAN_FORK, Nursery
from stepwire.client.options import LinkOptions
from stepwire.client.parts import Part, SharedPart
from stepwire.client.vector import RemoteVectorEnv
from stepwire.core.system import open_files_allowed
from stepwire_envserver.spec import EnvSpec
from stepwire_protocol.errors import UsageError

__all__ = [
    "Channel",
    "LinkOptions",
    "RemoteEnv",
    "RemoteVectorEnv",
    "connect",
    "launch",
    "launch_vector",
    "open_env",
    "start_envs",
    "wait_any",
]

MAX_ENVS = 4096
FILES_EACH, FILES_BESIDES = 15, 24
FORKED_FROM = 3  # Fewer simulators start as soon by themselves.


def open_env(spec: str, **options: Unpack[LinkOptions]) -> RemoteEnv:
    """Launch, dial or listen, as the spec says, and wait until the simulator has answered."""
    (env,) = start_envs([spec], **options)
    env.wait_ready()
    return env


def launch(env: str, **options: Unpack[LinkOptions]) -> RemoteEnv:
    """Start a simulator in a child process: a task, a Gymnasium id, `file.py:Name`, `exec:COMMAND`, …"""
    return open_env(env, **options)


def connect(endpoint: str, **options: Unpack[LinkOptions]) -> RemoteEnv:
    """Dial a running simulator at `tcp://…` or `ipc://…`, or wait for one at `listen:ENDPOINT`."""
    if not EnvSpec.parse(str(endpoint)).is_endpoint:
        raise UsageError(f"{endpoint!r} is not an endpoint. Write tcp://HOST:PORT, or use launch().")
    return open_env(endpoint, **options)


def launch_vector(
    env: str | Sequence[str], n: int = 1, *, processes: int | None = None, **options: Unpack[LinkOptions]
) -> RemoteVectorEnv:
    """`n` copies of a simulator, or of each in a list, as a `gymnasium.vector.VectorEnv`.

    Switching between processes costs more than a light step. So the copies of a built-in task or Gymnasium
    id share as many `processes` as there are cores. Any other gets a process each unless you say otherwise.
    """
    if not isinstance(n, int) or not 1 <= n <= MAX_ENVS:
        raise UsageError(f"The number of environments must be from 1 to {MAX_ENVS}, not {n!r}.")
    specs: list[Any] = [spec for spec in (env if isinstance(env, list | tuple) else [env]) for _ in range(n)]
    first = _parsed(specs)[0]
    can_share = isinstance(env, str) and first.takes_arguments
    if processes is None:
        processes = (os.cpu_count() or 1) if can_share and first.is_stock else len(specs)
    if not isinstance(processes, int) or processes < 1 or (processes < len(specs) and not can_share):
        raise UsageError(
            f"processes={processes!r} must be at least 1; only copies of one Python ENV can share."
        )
    processes = min(processes, len(specs))
    sizes = [len(specs[start::processes]) for start in range(processes)]
    with ExitStack() as on_error:
        envs = [on_error.enter_context(each) for each in start_envs(specs[:processes], sizes, **options)]
        vector = RemoteVectorEnv(
            [Part(env) if size == 1 else SharedPart(env, size) for env, size in zip(envs, sizes, strict=True)]
        )
        on_error.pop_all()
    return vector


def start_envs(
    specs: Sequence[str], copies: Sequence[int] = (), /, **options: Unpack[LinkOptions]
) -> list[RemoteEnv]:
    """Start the simulators and return without waiting for them, so that the caller's start-up overlaps.

    `env_args` and `python` go to those that our own server makes, or if there is none to all, which then
    refuse them. `copies` says how many environments each process holds, if not one.
    """
    takers = [parsed.takes_arguments for parsed in _parsed(specs)]
    allowed, needed = open_files_allowed(), FILES_EACH * len(specs) + FILES_BESIDES
    if allowed < needed:  # libzmq aborts the process when it runs out.
        raise UsageError(
            f"{len(specs)} simulators need more than {allowed} open files. Run `ulimit -n {needed}` first."
        )
    envs = []
    with ExitStack() as on_error, ExitStack() as forking:
        forks = CAN_FORK and sum(takers) >= FORKED_FROM and not options.get("python")
        nursery = forking.enter_context(closing(Nursery())) if forks else None
        for spec, size, takes in zip(specs, copies or [1] * len(specs), takers, strict=True):
            own: LinkOptions = (
                options if takes or not any(takers) else {**options, "env_args": {}, "python": None}
            )
            envs.append(on_error.enter_context(RemoteEnv(spec, size, nursery, **own)))
        on_error.pop_all()
    return envs


def _parsed(specs: Sequence[Any]) -> list[EnvSpec]:
    for spec in specs or [specs]:
        if not isinstance(spec, str):
            raise UsageError(f"Name the environment by a string, such as 'file.py:MyEnv', not {spec!r}.")
        if EnvSpec.parse(spec).is_endpoint and specs.count(spec) > 1:
            raise UsageError(f"{spec} is one simulator. For several, give each an endpoint of its own.")
    return [EnvSpec.parse(spec) for spec in specs]
