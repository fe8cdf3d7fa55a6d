"""How soon the commands answer with warm caches, and their memory: python -m benchmarks.startup"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.running import running, simulator_of, status_when

ROUNDS = 5
STEPWIRE = str(Path(sys.executable).with_name("stepwire"))


def seconds_of(*words: object) -> float:
    began = time.perf_counter()
    subprocess.run([STEPWIRE, *map(str, words)], check=True, capture_output=True)
    return time.perf_counter() - began


def first_step(folder: Path) -> float:
    """Until the simulator itself is stepped."""
    stamp, began = folder / "stamps.npy", time.monotonic()
    env = ["benchmarks.simulators:Stamped", "--env-arg", f"path={stamp}"]
    seconds_of("train", *env, "--steps", 1, "--out", folder / "run", "--overwrite")
    return float(np.load(stamp)[0]) - began


def main(folder: Path) -> None:
    run = folder / "run"
    first_step(folder)
    timings = {
        "--help": lambda: seconds_of("--help"),
        "train, to its first step": lambda: first_step(folder),
        "eval, 10 episodes": lambda: seconds_of("eval", run, "CartPole-v1"),
    }
    for name, timing in timings.items():
        taken = [timing() for _ in range(ROUNDS)]
        print(f"{name:<28}median {statistics.median(taken):.2f} s, longest {max(taken):.2f} s")

    with running("train", "CartPole-v1", "--out", run, "--overwrite") as agent:
        status_when(agent, run, lambda status: status["steps"] > 20_000)
        print(f"{'control status':<28}{seconds_of('control', run, 'status'):.2f} s")
        process = psutil.Process(agent.pid)
        torch = any("torch" in mapped.path for mapped in process.memory_maps())
        own, child = (each.memory_info().rss / 1e6 for each in (process, simulator_of(agent)))
    print(f"After 20,000 steps: agent {own:.0f} MB, simulator {child:.0f} MB, torch loaded: {torch}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
