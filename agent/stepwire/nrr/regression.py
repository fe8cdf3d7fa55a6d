"""Neural Rewards Regression (Schneegaß, Udluft and Martinetz, section 2): fit Q(s,a) − γ·V(s′) to r."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from stepwire.logs.transitions import Transitions
from stepwire.nrr.networks import QNetworks, Sensors, damped
from stepwire.nrr.settings import NRRSettings
from stepwire.spaces.observations import ObservationLayout

# Random waves over the successor. Their means describe its distribution, and not only its centre.
WAVES = 16
# One unit of Q, in deviations of the centred reward.
VALUE_UNIT = 3.0

Rows = NDArray[np.int64]


class Batch(NamedTuple):
    """Steps in the networks' units. For RNRR, `sensors` and `actions` are time × step × column."""

    sensors: Tensor
    actions: Tensor
    rewards: Tensor
    successors: Tensor
    continues: Tensor
    forbidden: Tensor


class Losses(NamedTuple):
    total: Tensor
    bellman: Tensor
    forecast: Tensor
    successor_values: Tensor | None


def sample_rows(steps: Transitions, most: int = 2048) -> Rows:
    return np.linspace(0, steps.size - 1, min(steps.size, most)).astype(np.int64)


class Regression(nn.Module):
    """Called on raw observations, it gives Q in reward units. `losses` is what an optimiser descends."""

    value_offset: Tensor
    value_scale: Tensor
    wave_numbers: Tensor
    wave_phases: Tensor
    one_hot: Tensor
    diverged: Tensor

    def __init__(self, layout: ObservationLayout, n_actions: int, settings: NRRSettings, seed: int) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(seed)
        self.settings = settings
        self.sensors = Sensors(layout)
        size = self._build_state(n_actions, generator)
        outputs = 1 + size + WAVES if settings.forecast_weight else 1
        sizes = [size, *settings.hidden, outputs]
        self.q = QNetworks(sizes, n_actions, settings.members, settings.per_action, generator)
        waves = torch.randn(WAVES, size, generator=generator) * math.sqrt(2 / min(size, max(layout.size, 2)))
        self.register_buffer("wave_numbers", waves)
        self.register_buffer("wave_phases", 2 * math.pi * torch.rand(WAVES, 1, generator=generator))
        self.register_buffer("value_offset", torch.tensor(0.0))
        self.register_buffer("value_scale", torch.tensor(1.0))
        self.register_buffer("diverged", torch.tensor(False))
        # Action -1, which is none, takes the last row: all zeros.
        self.register_buffer("one_hot", torch.eye(n_actions + 1, n_actions), persistent=False)

    def _build_state(self, n_actions: int, generator: torch.Generator) -> int:
        """Makes whatever lies between the sensors and Q, and returns the size of its output."""
        return self.sensors.size

    def forward(self, observations: Tensor, /) -> Tensor:
        return self._values(self.sensors(observations))

    def _values(self, states: Tensor) -> Tensor:
        return torch.addcmul(self.value_offset, self.q(states).mean(dim=0).T, self.value_scale)

    def measure(self, steps: Transitions) -> None:
        """Takes the units from the data. Q is fitted around the best constant, the slowest part to learn."""
        self.sensors.measure(steps.observations)
        leak = 1 - self.settings.gamma * ~steps.terminated
        offset = steps.rewards.mean(dtype=np.float64) / max(leak.mean(), 1e-4)
        spread = (steps.rewards - offset * leak).std()
        self.value_offset.fill_(offset)
        self.value_scale.fill_(max(VALUE_UNIT * spread, 1e-4 * abs(offset), 1e-30))

    def judge(self, steps: Transitions) -> None:
        """Values have diverged if they are typically far beyond what the rewards can add up to."""
        reach = float(np.abs(steps.rewards).max()) / max(1 - self.settings.gamma, 1e-6)
        with torch.no_grad():
            values = self(torch.from_numpy(steps.observations[sample_rows(steps)]))
        self.diverged.fill_(not values.amax(dim=1).abs().mean() <= 10 * reach + 1e-20)

    def batches(self, steps: Transitions) -> Callable[[Rows], Batch]:
        def batch(rows: Rows) -> Batch:
            continues = torch.from_numpy(~steps.terminated[rows]).float()
            leak = 1 - self.settings.gamma * continues
            return Batch(
                self.sensors(torch.from_numpy(steps.observations[rows])),
                self.one_hot[torch.from_numpy(steps.actions[rows])],
                (torch.from_numpy(steps.rewards[rows]) - self.value_offset * leak) / self.value_scale,
                self.sensors(torch.from_numpy(steps.successors[rows])),
                continues,
                torch.from_numpy(steps.forbidden[rows]).T,
            )

        return batch

    def losses(self, batch: Batch, held_values: Tensor | None = None) -> Losses:
        """Each member's mean of ½δ² and Ω, summed over the members.

        The gradient is the paper's: δ·∇(Q(s,a) − ργV(s′)) + ∇Ω, where δ = Q(s,a) − γV(s′) − r.
        `held_values` are earlier V(s′) for the blocked part, which a line search needs to stay fixed.
        """
        settings = self.settings
        with torch.set_grad_enabled(settings.rho > 0 and torch.is_grad_enabled()):
            next_q = self.q(batch.successors).mean(dim=0)
            if len(batch.forbidden):
                next_q = next_q.masked_fill(batch.forbidden, torch.finfo().min)
            next_values = next_q.amax(dim=0) * batch.continues
        targets = batch.rewards.add(damped(next_values, settings.rho, held_values), alpha=settings.gamma)

        outputs = self.q.taken(batch.sensors, batch.actions)
        bellman = (outputs[:, 0] - targets).square().mean()
        forecast = (
            self._forecast_error(outputs[:, 1:], batch) if settings.forecast_weight else torch.zeros(())
        )
        weights = torch.cat([weight.flatten() for weight in self.q.weights()])
        total = settings.members / 2 * bellman.add(forecast, alpha=settings.forecast_weight)
        total = total.add(weights @ weights, alpha=settings.weight_decay / 2)
        return Losses(total, bellman, forecast, next_values.detach())

    def _forecast_error(self, forecasts: Tensor, batch: Batch) -> Tensor:
        """A reward says little about what an action does; the successor shapes the hidden layers better."""
        successors = batch.successors.detach().T
        waves = math.sqrt(2) * torch.addmm(self.wave_phases, self.wave_numbers, successors).cos()
        errors = (forecasts - torch.cat([successors, waves])) * batch.continues
        return errors.square().mean()
