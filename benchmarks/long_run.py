"""Memory and speed over a long run, and the time to plot it: python -m benchmarks.long_run [STEPS]"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.running import running, status_when
from stepwire.live.control_socket import ask

PARTS = 10


def main(folder: Path, steps: int) -> None:
    run = folder / "run"
    learner = ["--algo", "sarsa-lambda", "--preset", "streaming", "--seed", 0, "--eval-every", steps // 100]
    with running("train", "CartPole-v1", *learner, "--out", run) as agent:
        process, status = psutil.Process(agent.pid), status_when(agent, run, bool)
        memory, speeds = [], []
        for part in range(1, PARTS + 1):
            samples = []
            while status["steps"] < part * steps / PARTS:
                time.sleep(1)
                status = ask(run, {"command": "status"})
                samples.append(status["steps_per_second"])
            memory.append(process.memory_info().rss / 1e6)
            speeds.append(statistics.median(samples))
            print(
                f"step {status['steps']:>12,}  {memory[-1]:6.1f} MB  {speeds[-1]:8,.0f} steps/s", flush=True
            )
        ask(run, {"command": "stop"})
    print(f"From the first tenth to the last: memory {memory[-1] / memory[0] - 1:+.2%}, ", end="")
    print(f"speed {speeds[-1] / speeds[0] - 1:+.1%}")
    metrics = (run / "metrics.csv").read_text()
    print(f"metrics.csv: {len(metrics.splitlines()) - 1:,} rows, {len(metrics) / 1e3:.0f} kB")
    began = time.perf_counter()
    with running("plot", run, "--out", folder / "run.png") as plot:
        assert plot.wait() == 0, plot.communicate()[1]
    print(f"plot: {time.perf_counter() - began:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(float(sys.argv[1])) if sys.argv[1:] else 10_000_000)
