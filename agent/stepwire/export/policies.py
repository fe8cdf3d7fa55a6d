"""An agent's greedy policy as a torch module."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray

from stepwire.core.actions import Actions
from stepwire.learners.learner import Learner
from stepwire.networks.action_codes import ActionCodes
from stepwire.parts.modules import Decode


class Policy(torch.nn.Module):
    """`greedy_module`, then the choice among the allowed actions."""

    def __init__(self, agent: Learner) -> None:
        super().__init__()
        self.network, self.offset = agent.greedy_module()
        self.actions = torch.nn.Buffer(torch.from_numpy(as_given(agent.actions, agent.actions.table)))
        self.table = torch.nn.Buffer(torch.tensor(agent.actions.table))
        self.mask_entries = torch.nn.Buffer(torch.from_numpy(_mask_entries(agent.actions)))

    def forward(
        self,
        observation: torch.Tensor,
        action_mask: torch.Tensor | None = None,
        state: torch.Tensor | None = None,
    ) -> tuple[torch.Tensor, ...]:
        values = self.network(observation) if state is None else self.network(observation, state)
        choice = self._choice(values, action_mask)
        outputs = (values + self.offset, self.actions.index_select(0, choice))
        return outputs if state is None else (*outputs, self.network.next_state(observation, state, choice))

    def rows(
        self, observation: torch.Tensor, action_mask: torch.Tensor | None, state: torch.Tensor | None
    ) -> torch.Tensor:
        values = self.network(observation) if state is None else self.network(observation, state)
        return self.table.index_select(0, self._choice(values, action_mask))

    def _choice(self, values: torch.Tensor, action_mask: torch.Tensor | None) -> torch.Tensor:
        allowed = values
        if action_mask is not None:
            forbidden = (action_mask.to(torch.int32)[:, self.mask_entries] == 0).any(dim=2)
            allowed = values.masked_fill(forbidden, -torch.inf)
        return allowed.argmax(dim=1)


class RangedPolicy(torch.nn.Module):
    """The same where actions are not listed. It has no values to give."""

    def __init__(self, agent: Learner) -> None:
        super().__init__()
        self.network, _ = agent.greedy_module()
        self.sample = torch.from_numpy(as_given(agent.actions, np.zeros((1, agent.actions.layout.size))))
        exact = agent.actions.layout.dtype == np.float64 and self.sample.dtype != torch.float32
        self.decode = Decode(ActionCodes(agent.actions), torch.float64 if exact else torch.float32)

    def forward(
        self,
        observation: torch.Tensor,
        action_mask: torch.Tensor | None = None,
        state: torch.Tensor | None = None,
    ) -> tuple[torch.Tensor, ...]:
        rows = self.rows(observation, action_mask, state)
        action = rows.to(self.sample.dtype).reshape(-1, *self.sample.shape[1:])
        return (action,) if state is None else (action, self.network.next_state(observation, state, rows))

    def rows(
        self, observation: torch.Tensor, action_mask: torch.Tensor | None, state: torch.Tensor | None
    ) -> torch.Tensor:
        rows: torch.Tensor = self.decode(
            self.network(observation) if state is None else self.network(observation, state), action_mask
        )
        return rows


def policy_of(agent: Learner) -> Policy | RangedPolicy:
    return (Policy if len(agent.actions) else RangedPolicy)(agent).eval()


def as_given(actions: Actions, rows: NDArray[np.float64]) -> NDArray[Any]:
    """Each action in its space's shape and type; those of a Dict or Tuple as one flat row."""
    space = actions.space
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return rows.astype(np.float32)
    return rows.astype(space.dtype).reshape(len(rows), *(space.shape or ()))


def _mask_entries(actions: Actions) -> NDArray[np.int64]:
    """For each action, the entries of the environment's mask that must all be set."""
    probes = 1 - np.eye(actions.mask_size, dtype=np.int8)
    needed = np.array([~actions.allowed(probe) for probe in probes]).reshape(-1, len(actions))
    return np.ascontiguousarray(np.nonzero(needed.T)[1].reshape(len(actions), -1))
