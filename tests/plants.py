"""Small plants whose best policy is known, with the oddities of real ones."""

from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

import stepwire
from stepwire.core.actions import value_counts
from stepwire.core.rows import RowLayout


class Sign(gymnasium.Env):
    """Pays `wage`, and 1 more for the action that matches the sign of x. It shows offset + gain · x."""

    action_space = spaces.Discrete(2)

    def __init__(self, offset=0, gain=1, dtype="float64", wage=0, length=50, terminates=False, switch=None):
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,), np.dtype(dtype))
        self.offset, self.gain, self.wage = offset, gain, wage
        self.length, self.terminates = length, terminates
        self.switch = switch and Path(switch)
        """The actions trade places while this file exists."""
        self.steps = 0

    def observe(self):
        self.x = self.np_random.choice([-1, 1]) * self.np_random.uniform(0.2, 1)
        return np.array([self.offset + self.gain * self.x]).astype(self.observation_space.dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.reversed = 0, bool(self.switch and self.switch.exists())
        return self.observe(), {}

    def step(self, action):
        reward = self.wage + float((action == (self.x > 0)) != self.reversed)
        self.age, self.steps = self.age + 1, self.steps + 1
        over = self.age == self.length
        return self.observe(), reward, over and self.terminates, over and not self.terminates, {}


def share_right(agent, env):
    return stepwire.evaluate(agent, env, episodes=200 // env.length)["mean_return"] / env.length - env.wage


class Thermostat(gymnasium.Env):
    """At the steps in `glitches`, counted over its life, the room's sensor or the reward shows `value`."""

    action_space = spaces.Discrete(3)

    def __init__(self, glitches=(), value=1e9, of="sensor", low=-np.inf, high=np.inf):
        self.observation_space = spaces.Box(low, high, (2,))
        self.metadata = {"sensor_names": ["room", "outside"]}
        self.glitches, self.value, self.of = glitches, value, of
        self.steps, self.glitched, self.acted_on_glitch = 0, False, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.glitched = 0, False
        self.room, self.outside = self.np_random.uniform([12, 0], [28, 15])
        return np.float32([self.room, self.outside]), {}

    def step(self, action):
        self.acted_on_glitch += self.glitched
        self.room += 0.7 * action - 0.05 * (self.room - self.outside) + self.np_random.normal(0, 0.1)
        self.age, self.steps = self.age + 1, self.steps + 1
        self.glitched = self.steps in self.glitches
        shown = {"sensor": self.room, "reward": -abs(self.room - 21)}
        if self.glitched:
            shown[self.of] = self.value
        return np.float32([shown["sensor"], self.outside]), shown["reward"], False, self.age == 100, {}


def trained(env, steps, learner=None, seed=0, **settings):
    agent = (learner or stepwire.SarsaP)(env.observation_space, env.action_space, seed=seed, **settings)
    stepwire.train(agent, env, steps=steps)
    return agent


def fitted(env, rows, learner=None, seed=0):
    """To a log of random play."""
    log, episode = [], 0
    observation, _ = env.reset(seed=seed)
    for action in np.random.default_rng(seed).integers(env.action_space.n, size=rows):
        following, reward, terminated, truncated, _ = env.step(action)
        log.append((observation, action, reward, terminated, episode))
        episode += terminated or truncated
        observation = env.reset()[0] if terminated or truncated else following
    *steps, terminated, episodes = map(np.array, zip(*log, strict=True))
    agent = (learner or stepwire.NRR)(env.observation_space, env.action_space, seed=seed)
    agent.fit(*steps, terminated=terminated, episodes=episodes)
    return agent


class Aim(gymnasium.Env):
    """Shows a goal within each column's bounds, and pays for coming near it. An episode is one step.

    With `masked`, half of the goals' discrete values are forbidden.
    """

    def __init__(self, action_space, masked=False):
        self.action_space, self.masked = action_space, masked
        self.layout = RowLayout(action_space)
        self.observation_space = spaces.Box(0, 1, (1,))
        self.span = np.maximum(self.layout.high - self.layout.low, 1e-30)
        self.counts = value_counts(self.layout)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = self.np_random.uniform()
        self.mask = [
            np.int8(np.arange(count) != self.np_random.integers(count)) for count in self.counts if count
        ]
        return np.float32([self.goal]), {"action_mask": self.mask} if self.masked else {}

    def step(self, action):
        assert self.action_space.contains(action)
        row = self.layout.row(action)
        if self.masked:
            values = (row - self.layout.low)[self.counts > 0].astype(int)
            assert all(flags[value] for flags, value in zip(self.mask, values, strict=True))
        misses = np.abs((row - self.layout.low) / self.span - self.goal)[self.layout.high > self.layout.low]
        return np.float32([self.goal]), -float(misses.mean()), True, False, {}


class LateSign(gymnasium.Env):
    """Shows −1 or 1 at random, and pays for the action that matches the sign of `delay` steps before."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def __init__(self, delay):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.signs = [int(self.np_random.integers(2))]
        return self.signs[-1], {}

    def step(self, action):
        reward = float(len(self.signs) > self.delay and action == self.signs[-1 - self.delay])
        self.signs.append(int(self.np_random.integers(2)))
        return self.signs[-1], reward, False, len(self.signs) > 100, {}


class LateTank(gymnasium.Env):
    """A level follows its valve `delay` steps late, and should be at the set point. Both are shown."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def __init__(self, delay, continuous=False, offset=0.0):
        self.delay, self.offset = delay, offset
        self.action_space = spaces.Box(0, 2, (1,)) if continuous else spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.goal = self.np_random.uniform(0.3, 1.7, 2)
        self.age, self.pipe = 0, [1.0] * self.delay
        return np.array([self.level, self.goal]) + self.offset, {}

    def step(self, action):
        self.pipe.append(float(np.ravel(action)[0]))
        self.age, self.level = self.age + 1, self.level + 0.2 * (self.pipe.pop(0) - self.level)
        seen = np.array([self.level, self.goal]) + self.offset
        return seen, -abs(self.level - self.goal), False, self.age == 100, {}
