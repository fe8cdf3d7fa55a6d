"""Plants that act late, or whose sensors are late or slow: python -m benchmarks.learning.delays

Each is learned twice with the defaults: from its sensors, and from its true state.
"""

import argparse
import statistics
import time
from collections import deque
from functools import partial

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

import stepwire
from benchmarks.learning.results import once, stored

STEPS, SEEDS = 12_000, (300, 301, 302)


class Plant(gymnasium.Env):
    """Episodes of 300 steps, with a new set point every 100. The reward is minus the size of the error."""

    def __init__(self, true_state=False):
        self.true_state = true_state
        self.reset(seed=0)
        self.observation_space = Box(-np.inf, np.inf, self.observe().shape)

    def observe(self):
        return np.float32([self.set_point, *(self.state() if self.true_state else self.sensors())])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.set_point = 0, self.np_random.uniform(*self.set_points)
        self.begin()
        return self.observe(), {}

    def step(self, action):
        self.age += 1
        reward = -abs(self.move(action) - self.set_point)
        if self.age % 100 == 0:
            self.set_point = self.np_random.uniform(*self.set_points)
        return self.observe(), float(reward), False, self.age == 300, {}


class Heater(Plant):
    """A valve heats a jacket, `dead_time` steps later, and the jacket heats the product."""

    action_space, set_points = Box(0, 100, (1,)), (45, 75)

    def __init__(self, dead_time, true_state=False):
        self.dead_time = dead_time
        super().__init__(true_state)

    def begin(self):
        self.jacket = self.product = self.np_random.uniform(45, 75)
        self.pipe = deque([(self.product - 20) / 0.8] * self.dead_time)

    def move(self, action):
        self.pipe.append(float(action[0]))
        self.jacket += 0.2 * (20 + 0.8 * self.pipe.popleft() - self.jacket)
        self.product += 0.1 * (self.jacket - self.product) + self.np_random.normal(0, 0.05)
        return self.product

    def sensors(self):
        return [self.product]

    def state(self):
        return [self.product, self.jacket, *self.pipe]


class Conveyor(Plant):
    """One of three feed rates fills a leaking bin, whose weight is reported 8 steps late."""

    action_space, set_points = Discrete(3), (30, 70)

    def begin(self):
        self.weight = self.np_random.uniform(30, 70)
        self.reports = deque([self.weight] * 9, maxlen=9)

    def move(self, action):
        self.weight += 2.0 * action - 0.04 * self.weight + self.np_random.normal(0, 0.05)
        self.reports.append(self.weight)
        return self.weight

    def sensors(self):
        return [self.reports[0]]

    def state(self):
        return [self.weight]


class Blender(Plant):
    """A dosing pump sets a concentration, which an analyser samples every 10 steps and holds between."""

    action_space, set_points = Box(0, 5, (1,)), (2, 8)

    def begin(self):
        self.concentration = self.held = self.np_random.uniform(2, 8)

    def move(self, action):
        self.concentration += 0.06 * (2 * float(action[0]) - self.concentration) + self.np_random.normal(
            0, 0.01
        )
        if self.age % 10 == 0:
            self.held = self.concentration
        return self.concentration

    def sensors(self):
        return [self.held]

    def state(self):
        return [self.concentration]


class Crane(Plant):
    """A trolley is driven either way or left to roll. A noisy camera reports its place, 3 steps late."""

    action_space, set_points = Discrete(3), (-4, 4)

    def begin(self):
        self.place, self.speed = self.np_random.uniform(-4, 4), 0.0
        self.reports = deque([self.place] * 4, maxlen=4)

    def move(self, action):
        self.speed += 0.02 * (action - 1) - 0.05 * self.speed
        self.place = min(max(self.place + self.speed, -10), 10)
        self.reports.append(self.place + self.np_random.normal(0, 0.1))
        return self.place

    def sensors(self):
        return [self.reports[0]]

    def state(self):
        return [self.place, self.speed]


# The last two were written after the defaults had been fixed.
PLANTS = {
    "heater-1": partial(Heater, 1),
    "heater-5": partial(Heater, 5),
    "heater-20": partial(Heater, 20),
    "conveyor": Conveyor,
    "blender": Blender,
    "crane": Crane,
}


def trial(plant, seen, seed, steps=STEPS):
    make = partial(PLANTS[plant], true_state=seen == "state")
    env, settings = make(), {"history": 0} if seen == "present" else {}
    agent = stepwire.SarsaP(env.observation_space, env.action_space, seed=seed, **settings)
    began = time.process_time()
    stepwire.train(agent, env, steps=steps)
    seconds = time.process_time() - began
    error = -stepwire.evaluate(agent, make(), episodes=30)["mean_return"] / 300
    return {"error": round(error, 3), "history": agent.diagnostics()["history"], "seconds": round(seconds, 1)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plant", choices=PLANTS, action="append")
    parser.add_argument("--seen", choices=("sensors", "state", "present"), action="append")
    parser.add_argument("--seed", type=int, action="append")
    options = parser.parse_args()
    for plant in options.plant or PLANTS:
        for seen in options.seen or ("sensors", "state", "present"):
            for seed in options.seed or SEEDS:
                key = {"plant": plant, "seen": seen, "seed": seed}
                once("delays", partial(trial, **key), **key)
            runs = [each for each in stored("delays") if (each["plant"], each["seen"]) == (plant, seen)]
            lengths = [each["history"] for each in runs]
            error = statistics.fmean(each["error"] for each in runs)
            print(f"{plant} from the {seen}: mean error {error:.3f}, history {lengths}")


if __name__ == "__main__":
    main()
