"""The whole `train` beside eager torch over blocking REQ/REP: python -m benchmarks.train_speed"""

import json
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch

import stepwire
from benchmarks.eager import StreamingSarsaLambda
from benchmarks.running import running
from benchmarks.simulators import Slow
from benchmarks.wire_peers import req_rep

ROUNDS, STEPS, EAGER_STEPS = 3, 100_000, 3000
SLOW = "benchmarks.simulators:Slow"
LEARNER = ["--algo", "sarsa-lambda", "--preset", "streaming"]


class Idle(gymnasium.Env[Any, Any]):
    observation_space = gymnasium.spaces.Box(-1, 1, (4,))
    action_space = gymnasium.spaces.Discrete(2)
    observation = np.zeros(4, np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.observation, {}

    def step(self, action: Any) -> Any:
        return self.observation, 0.0, False, False, {}


def command(folder: Path, seed: int) -> Any:
    """The times between steps as the simulator sees them, with checkpoints, metrics and control on."""
    env = ["benchmarks.simulators:Stamped", "--env-arg", f"path={folder}/stamps.npy"]
    with running(
        "train", *env, *LEARNER, "--seed", seed, "--steps", STEPS, "--json", "--out", folder / str(seed)
    ) as agent:
        assert json.loads(agent.communicate()[0])["steps"] == STEPS
    return np.diff(np.load(folder / "stamps.npy"))


def eager() -> Any:
    with req_rep() as env:
        agent, stamps = StreamingSarsaLambda(4, 2), []
        action = agent.start(*env.reset(seed=0))
        for _ in range(EAGER_STEPS):
            stamps.append(time.perf_counter())
            action = agent.step(*env.step(action))
            if action is None:
                action = agent.start(*env.reset())
    return np.diff(stamps[100:])


def loop_overhead(folder: Path, steps: int = 200_000) -> float:
    """Seconds that `stepwire.train` adds to a step of a bare loop, on a task that costs nothing."""
    env = Idle()
    agent = stepwire.SarsaLambda(env.observation_space, env.action_space, preset="streaming", hidden=(2,))
    action, began = agent.start(*env.reset()), time.perf_counter()
    for _ in range(steps):
        action = agent.step(*env.step(action))
    by_hand = time.perf_counter() - began
    began = time.perf_counter()
    stepwire.train(agent, env, steps=steps, out=folder / "idle", overwrite=True)
    return (time.perf_counter() - began - by_hand) / steps


def overlap() -> None:
    """Default Sarsa-P, whose learning costs more than the wire does."""

    def time_of(title: str, steps: int, *env_args: dict[str, float], local: bool = False) -> None:
        with ExitStack() as stack:
            envs = [
                Slow(**each) if local else stack.enter_context(stepwire.launch(SLOW, env_args=each))
                for each in env_args
            ]
            agent = stepwire.SarsaP(envs[0].observation_space, envs[0].action_space, seed=0)
            seconds = stepwire.train(agent, envs, steps=steps)["train_seconds"]
        print(f"{title:<44}{seconds / steps * 1e6:8.0f}")

    print("Sarsa-P, µs a step")
    time_of("150 µs of computing a step, in process", 8000, {"busy": 150e-6}, local=True)
    time_of("the same, launched", 8000, {"busy": 150e-6})
    time_of("a simulator that waits 10 ms a step", 100, {"idle": 0.01})
    time_of("eight of them", 800, *[{"idle": 0.01}] * 8)
    time_of("a quick simulator", 8000, {})
    time_of("the quick one beside the one that waits", 8000, {}, {"idle": 0.01})


def main(folder: Path) -> None:
    torch.set_num_threads(1)
    rounds = [(command(folder, seed), eager()) for seed in range(ROUNDS)]
    ours, peer = (np.concatenate(each) * 1e6 for each in zip(*rounds, strict=True))
    print(f"{'CartPole-v1, µs a step':<32}{'mean':>8}{'p50':>8}{'p99':>8}")
    for name, taken in (("stepwire train", ours), ("eager torch over REQ/REP", peer)):
        print(f"{name:<32}{taken.mean():8.1f}{np.median(taken):8.1f}{np.percentile(taken, 99):8.1f}")
    each = ", ".join(f"{theirs.mean() / own.mean():.1f}" for own, theirs in rounds)
    print(f"Ratio of the means: {peer.mean() / ours.mean():.1f}× (rounds: {each})")
    print(f"The run loop itself: {np.median([loop_overhead(folder) for _ in range(5)]) * 1e6:.1f} µs a step")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
    overlap()
