"""Plants in raw engineering units. Each has a `rule_of_thumb`, a simple controller to compare with."""

import math

import gymnasium
import numpy as np
from gymnasium import spaces


class Plant(gymnasium.Env):
    """Adds a constant sensor and one of pure noise, and can report in other units."""

    sensors, actions, steps = 0, 0, 200

    def __init__(self, sensor_unit=1.0, reward_unit=1.0):
        self.sensor_unit, self.reward_unit = sensor_unit, reward_unit
        self.observation_space = spaces.Box(-np.inf, np.inf, (self.sensors + 2,), np.float64)
        self.action_space = spaces.Discrete(self.actions)

    def observation(self):
        return np.array([*self.read(), 230.0, self.np_random.normal(50, 0.02)]) * self.sensor_unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.begin(self.np_random)
        return self.observation(), {}

    def step(self, action):
        self.t += 1
        reward, terminated = self.advance(action, self.np_random)
        return self.observation(), reward * self.reward_unit, terminated, self.t >= self.steps, {}


class Boiler(Plant):
    """Steam pays near 1.2 MPa; the burner lags and demand wanders. A trip at 1.4 MPa costs 100,000."""

    sensors, actions = 3, 3

    def begin(self, random):
        self.pressure, self.fuel, self.demand = random.uniform(0.9e6, 1.2e6), 0.02, random.uniform(3, 7)

    def read(self):
        return self.pressure + self.np_random.normal(0, 2e3), self.fuel, self.demand

    def advance(self, action, random):
        self.fuel += 0.2 * (0.02 * action - self.fuel)
        self.demand = min(max(self.demand + random.normal(0, 0.2), 2), 8)
        self.pressure = max(self.pressure + 8e3 * (250 * self.fuel - self.demand), 1e5)
        if self.pressure > 1.4e6:
            return -1e5, True
        return 2000 * math.exp(-(((self.pressure - 1.2e6) / 1e5) ** 2)), False

    def rule_of_thumb(self):
        error = 1.2e6 - self.pressure - 3e4 * (250 * self.fuel - self.demand)
        return 1 + (error > 1e4) - (error < -1e4)


class Stage(Plant):
    """A shaken positioning stage. The only reward is for coming to rest within 10 µm of its mark."""

    sensors, actions = 2, 3

    def begin(self, random):
        self.position, self.speed = random.choice([-1, 1]) * random.uniform(1e-4, 2e-4), 0.0

    def read(self):
        return self.position, self.speed

    def advance(self, action, random):
        self.speed += 2e-4 * (action - 1) - 0.1 * self.speed + random.normal(0, 3e-5)
        self.position = min(max(self.position + 0.01 * self.speed, -3e-4), 3e-4)
        done = bool(abs(self.position) < 1e-5 and abs(self.speed) < 2e-4)
        return 0.01 * done, done

    def rule_of_thumb(self):
        return 2 * int(self.position + 0.03 * self.speed < 0)


class Reservoir(Plant):
    """Storms fill a dam, and its turbines sell at a price that follows the day. A spill costs 2,000,000."""

    sensors, actions = 4, 3

    def begin(self, random):
        self.volume, self.inflow, self.hour = random.uniform(3e5, 7e5), 5.0, int(random.integers(24))

    def price(self):
        return 1e-4 * (1 + 0.8 * math.sin(self.hour * math.pi / 12))

    def read(self):
        return self.volume, self.inflow + self.np_random.normal(0, 0.3), self.price(), self.hour

    def advance(self, action, random):
        self.inflow += 0.2 * (4 - self.inflow) + 15 * (random.random() < 0.03)
        released = min(3600 * 8 * action, self.volume)
        self.volume += 3600 * self.inflow - released
        earned, self.hour = 250 * released * self.price(), (self.hour + 1) % 24
        return (-2e6, True) if self.volume > 1e6 else (earned, False)

    def rule_of_thumb(self):
        return 2 * int(self.volume > 6e5 or self.price() > 1.3e-4)


class Dosing(Plant):
    """A pump holds a disinfectant near 2·10⁻⁴ mol/l in a tank whose flow jumps. Errors cost little each."""

    sensors, actions = 3, 4

    def begin(self, random):
        self.level, self.line, self.flow = random.uniform(0, 4e-4), 0.0, random.uniform(2e4, 8e4)

    def read(self):
        return self.level + self.np_random.normal(0, 5e-6), self.line, self.flow

    def advance(self, action, random):
        if random.random() < 0.02:
            self.flow = random.uniform(2e4, 8e4)
        self.line += 0.4 * (7.0 * action - self.line)
        self.level += (self.line - self.flow * self.level) / 5e5
        return -abs(self.level - 2e-4), False

    def rule_of_thumb(self):
        return int(min(max(round((self.flow * 2e-4 + 2e5 * (2e-4 - self.level)) / 7), 0), 3))


# The two below were written after the defaults were fixed, and no setting has changed since.
class Compressor(Plant):
    """Air is drawn in random bursts. Power costs more at high pressure, and a starved line costs far more."""

    sensors, actions = 3, 3

    def begin(self, random):
        self.pressure, self.flow, self.draw = random.uniform(6e5, 8e5), 0.0, 0.02

    def read(self):
        return self.pressure + self.np_random.normal(0, 3e3), self.flow, self.draw

    def advance(self, action, random):
        if random.random() < 0.1:
            self.draw = random.choice([0.01, 0.03, 0.09])
        self.flow += 0.3 * (0.04 * action - self.flow)
        self.pressure = min(max(self.pressure + 5e5 * (self.flow - self.draw), 1e5), 1.1e6)
        return -self.flow * self.pressure - 3e5 * (self.pressure < 6e5), False

    def rule_of_thumb(self):
        return 2 * int(self.pressure < 7e5)


class Kiln(Plant):
    """A batch pays 50,000 once it has soaked near 1,400 K. Above 1,500 K it cracks, and pays nothing."""

    sensors, actions = 3, 3

    def begin(self, random):
        self.ware = self.wall = random.uniform(1000, 1300)
        self.fired = 0.0

    def read(self):
        return self.ware + self.np_random.normal(0, 3), self.wall, 1e-4 * self.fired

    def advance(self, action, random):
        self.wall += 22 * action - 0.02 * (self.wall - 300) + random.normal(0, 6)
        self.ware += 0.2 * (self.wall - self.ware)
        self.fired += 0.05 * math.exp(-(((self.ware - 1400) / 60) ** 2))
        cracked, done = bool(self.ware > 1500), self.fired >= 1
        return 5e4 * (done and not cracked), cracked or done

    def rule_of_thumb(self):
        return 1 + (self.wall < 1380) - (self.wall > 1420)
