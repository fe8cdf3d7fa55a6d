"""Does the default agent recover, unaided, when the plant changes under it?

python -m benchmarks.recovery --out docs/images/recovery.png
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import stepwire
from stepwire.pictures.canvas import COLOURS, INK, drawing

SOLVED = 475
EVAL_EVERY = 1000
Change = Callable[[Any], None]


def reverse_motor(plant: Any) -> None:
    plant.force_mag = -plant.force_mag


def scale_pole(factor: float) -> Change:
    def change(plant: Any) -> None:
        plant.length *= factor
        plant.polemass_length *= factor

    return change


CHANGES = {"The motor is reversed": reverse_motor, "The pole grows eightfold": scale_pole(8)}


def trial(change: Change, seed: int, before: int, after: int) -> tuple[list[float], float]:
    """Greedy returns every EVAL_EVERY steps, and that of the agent as it was when the change came."""
    env, test_env = gymnasium.make("CartPole-v1"), gymnasium.make("CartPole-v1")
    agent = stepwire.SarsaP(env.observation_space, env.action_space, seed=seed)
    action, returns, unchanged = agent.start(*env.reset(seed=seed)), [], 0.0
    for step in range(1, before + after + 1):
        if (action := agent.step(*env.step(action))) is None:
            action = agent.start(*env.reset())
        if step % EVAL_EVERY == 0:
            returns.append(stepwire.evaluate(agent, test_env, seed=1000 + seed)["mean_return"])
        if step == before:
            change(env.unwrapped)
            change(test_env.unwrapped)
            unchanged = stepwire.evaluate(agent, test_env, seed=1000 + seed)["mean_return"]
    return returns, unchanged


def steps_to_recover(returns: list[float], before: int) -> int | None:
    later = returns[before // EVAL_EVERY :]
    return next((EVAL_EVERY * count for count, value in enumerate(later, 1) if value >= SOLVED), None)


def draw(axes: Any, trials: list[tuple[list[float], float]], before: int) -> None:
    at = before // EVAL_EVERY
    table = np.array([[*returns[:at], unchanged, *returns[at:]] for returns, unchanged in trials])
    steps = np.insert(np.arange(1, table.shape[1]), at, at) * EVAL_EVERY / 1000
    axes.fill_between(steps, table.min(axis=0), table.max(axis=0), color=COLOURS[0], alpha=0.18, linewidth=0)
    axes.plot(
        steps,
        np.median(table, axis=0),
        color=COLOURS[0],
        label=f"learning on (median and range of {len(trials)} seeds)",
    )
    axes.hlines(
        np.median(table[:, at]), steps[at], steps[-1], COLOURS[4], "--", label="frozen at the change (median)"
    )
    axes.axvline(steps[at], color=INK, linewidth=0.8)
    axes.set(xlabel="thousands of steps", xlim=(0, steps[-1]), ylim=(0, 520))
    axes.grid()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("recovery.png"))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--before", type=int, default=20, help="thousands of steps before the change")
    parser.add_argument("--after", type=int, default=20, help="thousands of steps after it")
    options = parser.parse_args()
    before, after = 1000 * options.before, 1000 * options.after
    with drawing(options.out) as figure:
        figure.set_size_inches(10, 3.6)
        panels = figure.subplots(1, len(CHANGES), sharey=True)
        for axes, (name, change) in zip(panels, CHANGES.items(), strict=True):
            trials = [trial(change, seed, before, after) for seed in range(options.seeds)]
            for seed, (returns, unchanged) in enumerate(trials):
                print(
                    f"{name}, seed {seed}: {returns[before // EVAL_EVERY - 1]:.0f} before, "
                    f"{unchanged:.0f} frozen, "
                    f"{SOLVED} again after {steps_to_recover(returns, before)} steps, "
                    f"{np.mean(returns[-10:]):.0f} over the last ten evaluations",
                    flush=True,
                )
            draw(axes, trials, before)
            axes.set_title(f"{name} at step {before:,}")
        panels[0].set_ylabel("greedy return on CartPole-v1")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)


if __name__ == "__main__":
    main()
