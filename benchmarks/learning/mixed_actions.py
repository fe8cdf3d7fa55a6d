"""An on/off pump and a valve, continuous and binned: python -m benchmarks.learning.mixed_actions"""

import statistics
from functools import partial

import gymnasium
import numpy as np
from gymnasium import spaces

import stepwire
from benchmarks.learning.results import once

STEPS, SEEDS = 10_000, range(300, 305)


class Header(gymnasium.Env):
    """A pump fills a tank, and a valve under it must deliver the flow that is asked for. Pumping costs."""

    observation_space = spaces.Box(np.float32([0, 0]), np.float32([4, 20]))
    action_space = spaces.Dict(pump=spaces.Discrete(2), valve=spaces.Box(0, 100, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.level, self.demand = 0, self.np_random.uniform(0.5, 3.5), self.np_random.uniform(4, 16)
        return np.float32([self.level, self.demand]), {}

    def step(self, action):
        flow = 0.16 * float(action["valve"][0]) * self.level**0.5
        level = self.level + 0.01 * (20 * action["pump"] - flow)
        reward = -abs(flow - self.demand) - 0.3 * action["pump"] - 50 * max(level - 4, 0)
        self.age, self.level = self.age + 1, min(max(level, 0), 4)
        if self.age % 25 == 0:
            self.demand = self.np_random.uniform(4, 16)
        return np.float32([self.level, self.demand]), float(reward), False, self.age == 200, {}


def trial(bins, seed):
    agent = stepwire.SarsaP(Header.observation_space, Header.action_space, seed=seed, action_bins=bins)
    stepwire.train(agent, Header(), steps=STEPS)
    return {"return": round(stepwire.evaluate(agent, Header(), episodes=20)["mean_return"], 1)}


if __name__ == "__main__":
    for bins in (None, 5, 21):
        returns = [
            once("mixed", partial(trial, bins, seed), bins=bins, seed=seed)["return"] for seed in SEEDS
        ]
        print(f"action_bins={bins}: mean return {statistics.fmean(returns):.1f} {returns}")
