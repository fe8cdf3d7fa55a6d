"""The value function Ψ, in the environment's reward units."""

import numpy as np

from stepwire.compiled.struct import Doubles, Floats, Struct, compiled
from stepwire.learners.policy import Policy
from stepwire.learners.settings import OnlineSettings
from stepwire.learners.steps import UNDECIDED, Steps
from stepwire.networks.encoder import Encoder
from stepwire.networks.network import Network
from stepwire.networks.optimiser import Optimiser

RECENT = 0.002
"""The weight of the newest step in figures that follow the last few hundred."""


class ValueFunction(Struct):
    """Q = scale · network. `averaged` trails `network`, and gives the greedy policy and the bootstrap."""

    saved = (
        "encoder", "network", "averaged", "optimiser", "scale", "mean_square", "rewards_seen",
        "largest_reward", "td_error", "recent_size", "updates",
    )  # fmt: skip

    def __init__(
        self, settings: OnlineSettings, encoder: Encoder, network: Network, averaged: Network
    ) -> None:
        self.encoder = encoder
        self.network = network
        self.averaged = averaged
        self.averaging = settings.averaging
        self.optimiser = Optimiser(settings.optimiser, settings.learning_rate, len(network.parameters))
        self.scales_rewards = settings.architecture == "modern" and settings.network != "table"
        self.scale = 1.0
        self.mean_square = 0.0
        self.rewards_seen = 0
        self.largest_reward = 0.0
        self.td_error = 0.0
        self.recent_size = 0.0
        self.updates = 0
        self.errors = np.zeros(1 + settings.replay, np.float32)
        self.before_update = np.zeros(1 + settings.replay)
        self.bootstraps = np.zeros(1 + settings.replay)

    @compiled
    def follow(self, state: Floats, reward: float, discounted_sum: float) -> None:
        """Lets the scaling of observations and rewards follow a real step."""
        self.encoder.observe(state)
        all_were_zero = self.largest_reward == 0
        self.largest_reward = max(self.largest_reward, abs(reward))
        self.rewards_seen += 1
        self.mean_square += (discounted_sum * discounted_sum - self.mean_square) / self.rewards_seen
        # The second term keeps a rare reward from being hundreds of times the scale.
        scale = max(np.sqrt(self.mean_square), self.largest_reward / 4)
        if self.scales_rewards and scale > 0 and (all_were_zero or abs(scale / self.scale - 1) > 0.05):
            if not all_were_zero:
                factor = np.float32(self.scale / scale)
                live, trailing = self.network.output_parameters, self.averaged.output_parameters
                live *= factor
                if self.averaging > 1:
                    trailing *= factor
            self.scale = float(scale)

    @compiled
    def successor_values(self, steps: Steps, policy: Policy) -> Doubles:
        """Q(s′, a′) for each row. Where a′ is undecided, the policy decides it."""
        values, actions = self.averaged.values(steps.successors), steps.next_actions
        for i in range(len(actions)):
            if actions[i] == UNDECIDED:
                actions[i] = policy.choose(values[i], steps.allowed[i])
            self.bootstraps[i] = self.scale * float(values[i, actions[i]])
        return self.bootstraps[: len(actions)]

    @compiled
    def errors_of(self, steps: Steps, targets: Doubles, start: int, stop: int) -> Floats:
        """These rows' target − Q(s, a), in the network's units and divided by the batch's size."""
        values = self.network.chosen(steps.states[start:stop], steps.actions[start:stop])
        for i in range(len(values)):
            self.before_update[i] = self.scale * float(values[i])
            self.errors[i] = (targets[start + i] - self.before_update[i]) / (self.scale * len(targets))
        value = float(self.before_update[0])
        self.td_error += RECENT * (abs(float(targets[start]) - value) - self.td_error)
        self.recent_size += RECENT * (abs(value) - self.recent_size)
        return self.errors[: len(values)]

    @compiled
    def move_toward(self, steps: Steps, targets: Doubles) -> None:
        self.reduce(self.errors_of(steps, targets, 0, len(targets)))

    @compiled
    def reduce(self, errors: Floats) -> None:
        """`errors` are those of the rows last given to `network.chosen`."""
        self.network.improve(errors, self.optimiser)
        self.updates += 1

    @compiled
    def average(self) -> None:
        if self.averaging > 1:
            self.optimiser.blend(self.averaged.parameters, self.network.parameters, 1 / self.averaging)
