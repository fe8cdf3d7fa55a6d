"""The time of one step across the wire, beside its peers: python -m benchmarks.wire [CASE]..."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import psutil

from benchmarks import wire_peers
from benchmarks.wire_peers import Step, stepper
from stepwire.client import launch, launch_vector
from stepwire_envserver.loading import make_env

ROUNDS, ROUND_SECONDS = 10, 0.08
CAMERA = "benchmarks.wire_peers:Camera"
SHAPES = {"84x84x4": [84, 84, 4], "1MB": [512, 512, 4]}
Keep = Callable[[Any], Any]


def compare(title: str, ours: dict[str, Step], peers: dict[str, Step]) -> None:
    """Contenders take turns, so that a drift of the machine touches all alike. Ratios are of the means."""
    contenders = {**ours, **peers}
    times: dict[str, list[float]] = {name: [] for name in contenders}
    actions = np.random.default_rng(0).integers(2, size=100_000).tolist()
    for warm in [False] + [True] * ROUNDS:
        for name, step in contenders.items():
            stamps = [time.perf_counter()]
            while stamps[-1] - stamps[0] < ROUND_SECONDS:
                step(actions[len(stamps)])
                stamps.append(time.perf_counter())
            if warm:
                times[name].extend(np.diff(stamps) * 1e6)
    print(f"\n{title:<34}{'mean':>8}{'p50':>8}{'p99':>8}  µs")
    for name, taken in times.items():
        p50, p99 = np.percentile(taken, [50, 99])
        ratios = [f"{np.mean(times[peer]) / np.mean(taken):.1f}× {peer}" for peer in peers if name in ours]
        print(f"  {name:<32}{np.mean(taken):8.1f}{p50:8.1f}{p99:8.1f}  {', '.join(ratios)}", flush=True)


def vector_stepper(envs: Any) -> Step:
    envs.reset(seed=0)
    actions = [(np.arange(envs.num_envs) + action) % 2 for action in (0, 1)]
    return lambda action: envs.step(actions[action])[0]


def async_vector(keep: Keep, spec: str, n: int, env_args: dict[str, Any]) -> Step:
    envs = gymnasium.vector.AsyncVectorEnv([partial(make_env, spec, env_args)] * n)
    return vector_stepper(keep(contextlib.closing(envs)))


def one(keep: Keep, title: str = "CartPole-v1") -> None:
    ours = {
        "lane": stepper(keep(launch("CartPole-v1"))),
        "ZeroMQ alone": stepper(keep(launch("CartPole-v1", lane=False))),
        "bare REQ/REP, spinning": stepper(keep(wire_peers.req_rep(spin=True))),
        "in process": stepper(make_env("CartPole-v1", {})),
    }
    peers = {
        "AsyncVectorEnv": async_vector(keep, "CartPole-v1", 1, {}),
        "REQ/REP": stepper(keep(wire_peers.req_rep())),
        "dm_env_rpc": keep(wire_peers.dm_env_rpc()),
    }
    compare(title, ours, peers)


def eight(keep: Keep) -> None:
    cases = {"CartPole-v1": ("CartPole-v1", {}), **{k: (CAMERA, {"shape": v}) for k, v in SHAPES.items()}}
    for title, (spec, env_args) in cases.items():
        with contextlib.ExitStack() as stack:
            peers = {"AsyncVectorEnv": async_vector(stack.enter_context, spec, 8, env_args)}
            ours = {}
            for processes in (psutil.cpu_count(), 8):
                envs = launch_vector(spec, 8, processes=processes, env_args=env_args)
                ours[f"lane, {processes} processes"] = vector_stepper(
                    stack.enter_context(contextlib.closing(envs))
                )
            compare(f"8 × {title}", ours, peers)


def images(keep: Keep) -> None:
    def reading(steps: dict[str, Step]) -> dict[str, Step]:
        return {name: partial(lambda step, action: step(action).max(), step) for name, step in steps.items()}

    for title, shape in SHAPES.items():
        ours = {
            "lane": stepper(keep(launch(CAMERA, env_args={"shape": shape}))),
            "ZeroMQ alone": stepper(keep(launch(CAMERA, env_args={"shape": shape}, lane=False))),
        }
        peers = {"AsyncVectorEnv": async_vector(keep, CAMERA, 1, {"shape": shape})}
        compare(title, ours, peers)
        compare(f"{title}, every byte read", reading(ours), reading(peers))


def crowded(keep: Keep) -> None:
    hogs = [
        subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(psutil.cpu_count() or 1)
    ]
    try:
        one(keep, "CartPole-v1, a hog on each core")
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()


def idle(keep: Keep, seconds: float = 3.0) -> None:
    env = keep(launch("CartPole-v1"))
    stepper(env)(0)
    server = psutil.Process(env.pid)
    server.cpu_percent()
    time.sleep(seconds)
    print(f"\nA server without requests uses {server.cpu_percent():.2f}% of a core.")
    server.suspend()
    env.send_step(0)
    began = time.process_time()
    env.ready(seconds)
    server.resume()
    print(f"An agent without a reply uses {100 * (time.process_time() - began) / seconds:.2f}% of a core.")


if __name__ == "__main__":
    cases: dict[str, Any] = {case.__name__: case for case in (one, eight, images, crowded, idle)}
    for chosen in sys.argv[1:] or cases:
        with contextlib.ExitStack() as opened:
            cases[chosen](opened.enter_context)
