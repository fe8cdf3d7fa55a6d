"""How good the policies are that NRR and RNRR fit to random play, with default settings.

python -m benchmarks.nrr_success pendulum|noisy|angle|river|river-2d|hidden [--trials N] [--sizes N,N]
"""

import argparse
from collections.abc import Callable, Sequence

import numpy as np

from benchmarks.nrr_tasks import BEST_RATE, balances, fitted, greedy, random_log, river_2d_rate, river_rate
from stepwire.nrr import NRR, RNRR
from stepwire_envserver.tasks.pendulum import NOISE

# The defaults were chosen on seeds below this one.
FIRST_SEED = 100_000_000
PENDULUM_SIZES = (40, 60, 80, 100, 150, 200, 600, 1000, 1500)
ANGLE_SIZES = (1000, 2000, 5000, 10_000, 20_000)


def seeds(size: int, trials: int) -> range:
    return range(FIRST_SEED + 1000 * size, FIRST_SEED + 1000 * size + trials)


def pendulum(size: int, trials: int, noise: float) -> str:
    agents = [
        fitted(NRR, "pendulum", random_log("pendulum", size, s, noise=noise), s) for s in seeds(size, trials)
    ]
    return f"{balances(greedy(agents), trials, noise).sum()} of {trials} balance"


def recurrent(
    task: str, size: int, trials: int, states: int | None = None, **env_args: float
) -> tuple[list[RNRR], str]:
    """The fitted agents, and their correlations on a log that none of them has seen."""
    agents = [
        fitted(RNRR, task, random_log(task, size, s, **env_args), s, states=states)
        for s in seeds(size, trials)
    ]
    log = random_log(task, 10_000, FIRST_SEED - 1, **env_args)
    truth = np.column_stack([log.observations, log.hidden])
    found = [
        agent.reconstruction(
            truth, log.observations, log.actions, terminated=log.terminated, episodes=log.episodes
        )
        for agent in agents
    ]
    return agents, f"correlations: mean {np.mean(found, 0).round(4)}, least {np.min(found, 0).round(4)}"


def angle(size: int, trials: int) -> str:
    agents, correlations = recurrent("pendulum-angle", size, trials, states=4, noise=0)
    return f"{balances(greedy(agents), trials, 0).sum()} of {trials} balance; {correlations}"


def shares(task: str, agents: Sequence[NRR]) -> str:
    rate = river_2d_rate if task == "wet-chicken-2d" else river_rate
    percent = 100 * rate(greedy(agents), len(agents)) / BEST_RATE[task]
    return f"{percent.mean():.1f}% of the optimum; each: {np.sort(percent).round(1).tolist()}"


def river(task: str, size: int, trials: int) -> str:
    return shares(task, [fitted(NRR, task, random_log(task, size, s), s) for s in seeds(size, trials)])


def hidden(size: int, trials: int) -> str:
    task = "wet-chicken-hidden"
    agents, correlations = recurrent(task, size, trials)
    return f"NRR {river(task, size, trials)}\n        RNRR {shares(task, agents)}\n        {correlations}"


TABLES: dict[str, tuple[Callable[[int, int], str], Sequence[int], int]] = {
    "pendulum": (lambda size, trials: pendulum(size, trials, 0), PENDULUM_SIZES, 100),
    "noisy": (lambda size, trials: pendulum(size, trials, NOISE), PENDULUM_SIZES, 100),
    "angle": (angle, ANGLE_SIZES, 20),
    "river": (lambda size, trials: river("wet-chicken", size, trials), (10_000,), 20),
    "river-2d": (lambda size, trials: river("wet-chicken-2d", size, trials), (10_000,), 20),
    "hidden": (hidden, (10_000,), 10),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--trials", type=int)
    parser.add_argument("--sizes", type=lambda text: [int(part) for part in text.split(",")])
    arguments = parser.parse_args()
    cell, sizes, trials = TABLES[arguments.table]
    for size in arguments.sizes or sizes:
        print(f"{size:>6}: {cell(size, arguments.trials or trials)}", flush=True)


if __name__ == "__main__":
    main()
