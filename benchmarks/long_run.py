"""Memory and speed over a long run, and the time to plot it: python -m benchmarks.long_run [STEPS]

A machine's speed drifts, so at the end the old run and a young one take turns, and their speeds are compared.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path
from subprocess import Popen

import psutil

from benchmarks.running import running, status_when

PARTS, TURNS = 10, 30
TRAIN = ["train", "CartPole-v1", "--algo", "sarsa-lambda", "--preset", "streaming", "--seed", 0]


def wait_for_step(agent: Popen[str], run: Path, step: float) -> int:
    while (steps := int(status_when(agent, run, bool)["steps"])) < step:
        time.sleep(1)
    return steps


def speed_of_a_turn(agent: Popen[str], run: Path) -> float:
    process = psutil.Process(agent.pid)
    process.resume()
    # The adaptive wait takes the pause for a crowded core, and briefly rests from spinning.
    time.sleep(0.1)
    before = status_when(agent, run, bool)
    time.sleep(0.5)
    after = status_when(agent, run, bool)
    process.suspend()
    return float((after["steps"] - before["steps"]) / (after["train_seconds"] - before["train_seconds"]))


def main(folder: Path, steps: int) -> None:
    old_run, young_run = folder / "old", folder / "young"
    with running(*TRAIN, "--out", old_run) as old:
        memory = []
        for part in range(1, PARTS + 1):
            reached = wait_for_step(old, old_run, part * steps / PARTS)
            memory.append(psutil.Process(old.pid).memory_info().rss / 1e6)
            print(f"step {reached:>12,}  {memory[-1]:6.1f} MB", flush=True)
        print(f"Memory from the first tenth to the last: {memory[-1] / memory[0] - 1:+.2%}")
        psutil.Process(old.pid).suspend()
        with running(*TRAIN, "--out", young_run) as young:
            wait_for_step(young, young_run, steps / 100)
            turns = [(speed_of_a_turn(young, young_run), speed_of_a_turn(old, old_run)) for _ in range(TURNS)]
    ratios = statistics.quantiles([late / early for early, late in turns], n=4)
    print("Speed of the old run over the young one's, quartiles:", *(f"{ratio:.2f}" for ratio in ratios))

    metrics = (old_run / "metrics.csv").read_text()
    print(f"metrics.csv: {len(metrics.splitlines()) - 1:,} rows, {len(metrics) / 1e3:.0f} kB")
    began = time.perf_counter()
    with running("plot", old_run, "--out", folder / "run.png") as plot:
        assert plot.wait() == 0, plot.communicate()[1]
    print(f"plot: {time.perf_counter() - began:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(float(sys.argv[1])) if sys.argv[1:] else 10_000_000)
