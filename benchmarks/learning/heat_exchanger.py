"""The built-in plant, beside its PI: python -m benchmarks.learning.heat_exchanger [RUNS]

The plant never ends an episode while the agent learns. Its set points and loads do not depend on the
actions, so the PI alone is run through the very same ones.
"""

import statistics
import sys
from functools import partial

import gymnasium
import numpy as np

import stepwire
from benchmarks.learning.results import once
from stepwire_envserver.tasks.heat_exchanger import LIMIT, PI, HeatExchanger

STEPS, STRETCH, FIRST_SEED = 15_000, 2500, 300


class Noted(gymnasium.Wrapper):
    def __init__(self, **arguments):
        super().__init__(HeatExchanger(**arguments))
        self.rows = []

    def step(self, action):
        result = self.env.step(action)
        self.rows.append((result[1], result[4]["error"], result[0][0] > LIMIT))
        return result


def trial(seed, change=None):
    changes = {"change_at": STEPS, "change": change} if change else {}
    steps = STEPS * (2 if change else 1)
    plant, twin = (Noted(max_episode_steps=steps, **changes) for _ in range(2))
    agent = stepwire.SarsaP(plant.observation_space, plant.action_space, seed=seed)
    stepwire.train(agent, plant, steps=steps)
    stepwire.evaluate(PI, twin, episodes=1, seed=seed, episode_cap=steps)
    costs = [np.array(each.rows)[:, 0].reshape(-1, STRETCH).sum(axis=1) for each in (plant, twin)]
    figures = {
        "costs": (costs[0] / costs[1]).round(2).tolist(),
        "crossings": [sum(bool(row[2]) for row in each.rows) for each in (plant, twin)],
    }
    judge = Noted(**changes | {"change_at": 0})
    played = stepwire.evaluate(agent, judge, episodes=3, seed=seed + 5000, baseline=PI)
    own, other = np.array(judge.rows)[:, 1].reshape(2, -1).mean(axis=1)
    figures |= {
        "error": round(float(own / other), 3),
        "travel": round(played["travel"] / played["baseline_travel"], 2),
    }
    return figures | {
        "violations": played["violations"],
        "champion": agent.frozen().in_control()["controller"],
    }


if __name__ == "__main__":
    runs = int(sys.argv[1]) if sys.argv[1:] else 20
    for change, count in ((None, runs), (2.0, runs // 7), (0.5, runs // 7)):
        seeds = range(FIRST_SEED, FIRST_SEED + count)
        if trials := [
            once("exchanger", partial(trial, seed, change), change=change, seed=seed) for seed in seeds
        ]:
            print(f"Gain times {change or 1}, as ratios to the PI's:")
            for name in ("error", "travel"):
                values = [each[name] for each in trials]
                print(f"  {name}: median {statistics.median(values)}, from {min(values)} to {max(values)}")
            print(f"  worst cost in each stretch: {np.max([each['costs'] for each in trials], axis=0)}")
            print(f"  crossings, and the PI's: {np.sum([each['crossings'] for each in trials], axis=0)}")
