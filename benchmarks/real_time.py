"""Latency and missed deadlines at a period of 1 ms: python -m benchmarks.real_time [SECONDS]

Default Sarsa-P runs as `stepwire train` does, checkpoints included. An agent that does nothing controls the
same server for as long, half before and half after. Both figures are the server's own.
"""

import gc
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import stepwire
from benchmarks.running import running, status_when
from stepwire.run.control_socket import ask
from stepwire.run.latency import Latencies

TASKS = {"CartPole-v1": 0, "Pendulum-v1": [0.0], "LunarLanderContinuous-v3": [0.0, 0.0]}


class DoNothing:
    def __init__(self, action: Any) -> None:
        self.action = action
        self.ticks = self.missed = 0
        self.latencies = Latencies()

    def control(self, endpoint: str, seconds: float) -> None:
        gc.disable()
        with stepwire.connect(endpoint) as env:
            env.reset()
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline:
                _, _, terminated, truncated, info = env.step(self.action)
                self.ticks += info["ticks"]
                self.missed += info["missed"]
                self.latencies.add(info["latency"])
                if terminated or truncated:
                    env.reset()
        gc.enable()


def learn(endpoint: str, run: Path, seconds: float) -> dict[str, Any]:
    with running("train", endpoint, "--seed", 0, "--out", run) as agent:
        status_when(agent, run, lambda status: status["steps"])
        time.sleep(seconds)
        return ask(run, {"command": "stop"})


def main(folder: Path, task: str, fallback: Any, seconds: float) -> None:
    endpoint, idle = f"ipc://{folder}/plant", DoNothing(fallback)
    with running("serve", task, "--bind", endpoint, "--period", "1ms", "--fallback", fallback):
        idle.control(endpoint, seconds / 2)
        status = learn(endpoint, folder / "run", seconds)
        idle.control(endpoint, seconds / 2)
    baseline = {"ticks": idle.ticks, "missed": idle.missed, **idle.latencies.summary()}
    for name, each in (("Sarsa-P", status), ("doing nothing", baseline)):
        print(
            f"{task} {name:<14} p50 {each['latency_p50_us']:>4} µs, p99 {each['latency_p99_us']:>4} µs, "
            f"missed {each['missed']} of {each['ticks']:,} ({each['missed'] / each['ticks']:.3%})"
        )
    updates = status["diagnostics"]["value_updates"]
    print(f"Sarsa-P's recent return: {status['return']:.0f}, after {updates:,.0f} updates")


if __name__ == "__main__":
    for task, fallback in TASKS.items():
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch), task, fallback, float(sys.argv[1]) if sys.argv[1:] else 60)
