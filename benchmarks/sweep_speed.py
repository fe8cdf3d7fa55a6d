"""Two workers beside one, and the cost of many tiny trials: python -m benchmarks.sweep_speed"""

import tempfile
from pathlib import Path

from benchmarks.startup import seconds_of


def sweep(seeds: int, steps: int, workers: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "sweep.toml")
        file.write_text(f'envs = "CartPole-v1"\nseeds = {seeds}\nsteps = {steps}')
        return seconds_of("sweep", file, "--workers", workers, "--out", f"{folder}/out")


if __name__ == "__main__":
    sweep(1, 10, 1)
    one, two = (sweep(24, 25_000, workers) for workers in (1, 2))
    print(f"24 trials of 25,000 steps: one worker {one:.1f} s, two {two:.1f} s, {one / two:.2f}×")
    for seeds in (100, 1000):
        print(f"{seeds:,} trials of 10 steps, two workers: {sweep(seeds, 10, 2):.1f} s")
