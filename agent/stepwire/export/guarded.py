"""A guard's champion and limits as one torch module."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stepwire.export.policies import as_given, policy_of
from stepwire.guard.guarded import Guarded
from stepwire.guard.steering import Forecast


class GuardedPolicy(nn.Module):
    """The state is the guard's own, followed by any that the champion's learner has."""

    def __init__(self, agent: Guarded) -> None:
        super().__init__()
        referee, self.corrects = agent.referee, agent.corrects
        self.steering = agent.steering.on(torch, _tensor)
        self.forecast = referee.forecast and Forecast._make(map(_tensor, referee.forecast))
        pilot = referee.pilot(referee.role(False, agent.handed_back))
        learner = agent.learner if not referee.contested else pilot and pilot.learner
        self.gains = None if pilot is None or pilot.gains is None else _tensor(pilot.gains)
        self.share, self.inner = pilot.share if pilot else 1.0, policy_of(learner) if learner else None
        self.table = _tensor(learner.actions.table) if learner else None
        self.state_size = agent.steering.state_size + getattr(learner, "state_size", 0)
        self.sample = torch.from_numpy(as_given(agent.actions, np.zeros((1, agent.actions.layout.size))))
        self.mask_entries: Any = (
            self.inner.mask_entries if self.inner and len(agent.actions) and not self.corrects else None
        )

    def forward(
        self,
        observation: Tensor,
        state: Tensor,
        baseline_action: Tensor | None = None,
        action_mask: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        steering, sensors = self.steering, observation.double()
        own, memory = state[:, : steering.state_size].double(), state[:, steering.state_size :]
        baseline = (
            steering.still + 0 * sensors[:, :1]
            if baseline_action is None
            else baseline_action.double().reshape(-1, len(steering.low))
        )
        moment = steering.moment(own, sensors, steering.bounded(baseline))
        wanted = moment.baseline if self.gains is None else steering.tracked(moment, self.gains)
        seen = steering.features(moment) if self.corrects else observation
        remembered = memory.to(seen.dtype) if memory.shape[1] else None
        if self.inner:
            chosen = self.inner.rows(seen, action_mask, remembered).double()
            wanted = steering.corrected(moment, chosen, self.corrects, self.share)
        allowed = (
            None
            if action_mask is None or self.mask_entries is None
            else (action_mask.to(torch.int32)[:, self.mask_entries] != 0).all(dim=2)
        )
        rows = steering.limited(moment, wanted, self.forecast, allowed)
        states = [steering.state_after(moment, rows)]
        if self.inner and self.table is not None and remembered is not None:
            applied = steering.correction_of(moment, rows) if self.corrects else rows
            if len(self.table):
                applied = (self.table - applied[:, None]).abs().amax(dim=2).argmin(dim=1)
            states.append(self.inner.network.next_state(seen, remembered, applied).double())
        action = rows.to(self.sample.dtype).reshape(-1, *self.sample.shape[1:])
        return action, torch.cat(states, dim=1).to(state.dtype)


def _tensor(array: Any) -> Tensor:
    return torch.tensor(np.ascontiguousarray(array))
