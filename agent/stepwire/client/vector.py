"""Several simulators as one Gymnasium vector environment."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from stepwire.client.env import NoEpisode, RemoteEnv
from stepwire_protocol import codec
from stepwire_protocol.errors import ProtocolError, SimulatorLost, StepFault, UsageError


class RemoteVectorEnv(VectorEnv[Any, Any, Any]):
    """Steps all simulators at once. One whose episode ended is reset by the next step, as in Gymnasium.

    A fault in any of them is raised once the others have answered. `reset` then brings them all back.
    """

    def __init__(self, envs: Sequence[RemoteEnv]) -> None:
        self.envs = list(envs)
        first = self.envs[0]
        self.num_envs = len(self.envs)
        self.single_observation_space, self.single_action_space = first.observation_space, first.action_space
        self.observation_space = batch_space(first.observation_space, self.num_envs)
        self.action_space = batch_space(first.action_space, self.num_envs)
        self.metadata = {**first.metadata, "autoreset_mode": AutoresetMode.NEXT_STEP}
        self.render_mode = first.render_mode
        self._encode_action = codec.encoder(first.action_space, "action", lists=True)
        self._observations: list[Any] = [None] * self.num_envs
        self._ended = [False] * self.num_envs
        self._needs_reset = True

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        """`seed` is a list, or one integer to count up from. `options["reset_mask"]` picks some only."""
        count = self.num_envs
        seeds = (
            seed if isinstance(seed, Sequence) else [None if seed is None else seed + i for i in range(count)]
        )
        options = dict(options or {})
        mask = options.pop("reset_mask", [True] * count)
        if len(seeds) != count or len(mask) != count:
            raise UsageError(f"A list of seeds and a reset_mask must each have {count} items.")
        if self._needs_reset and not all(mask):
            raise NoEpisode("Reset all the environments first.")
        self._needs_reset = True
        chosen = [index for index in range(count) if mask[index]]
        for index in chosen:
            self.envs[index].recover()
            self.envs[index].send_reset(seeds[index], options)
        infos: dict[str, Any] = {}
        for index, (observation, info) in zip(chosen, self._receive(chosen), strict=True):
            self._observations[index], self._ended[index] = observation, False
            infos = self._add_info(infos, info, index)
        return self._batch(), infos

    def step(self, actions: Any) -> Any:
        if self._needs_reset:
            raise NoEpisode("Call reset() first, and again after a fault.")
        checked = self._split(actions)
        self._needs_reset = True
        for env, action, ended in zip(self.envs, checked, self._ended, strict=True):
            if ended:
                env.send_reset()
            else:
                env.send_step(action)
        results = self._receive(range(self.num_envs))
        steps = [
            result if len(result) == 5 else (result[0], 0.0, False, False, result[1]) for result in results
        ]
        observations, rewards, terminated, truncated, each_info = zip(*steps, strict=True)
        self._observations = list(observations)
        self._ended = [step[2] or step[3] for step in steps]
        infos: dict[str, Any] = {}
        for index, info in enumerate(each_info):
            if info:
                infos = self._add_info(infos, info, index)
        return self._batch(), np.array(rewards), np.array(terminated), np.array(truncated), infos

    def render(self) -> tuple[Any, ...]:
        return tuple(env.render() for env in self.envs)

    def close_extras(self, **kwargs: Any) -> None:
        for env in self.envs:
            env.close()

    def _split(self, actions: Any) -> list[Any]:
        """All are checked before any is sent, so that a bad one costs no episode."""
        whole = isinstance(actions, np.ndarray) and isinstance(self.single_action_space, spaces.Discrete)
        each = actions.ravel().tolist() if whole else list(iterate(self.action_space, actions))
        if len(each) != self.num_envs:
            raise UsageError(f"Give {self.num_envs} actions, one for each environment, not {len(each)}.")
        try:
            for action, ended in zip(each, self._ended, strict=True):
                if not ended:
                    self._encode_action(action)
        except ProtocolError as error:
            raise UsageError(f"That is not an action of {self.single_action_space}: {error}.") from None
        return each

    def _receive(self, indices: Sequence[int]) -> list[Any]:
        results, faults = [], []
        for index in indices:
            try:
                results.append(self.envs[index].receive())
            except (StepFault, SimulatorLost) as fault:
                faults.append(type(fault)(f"Environment {index}: {fault}"))
        if faults:
            raise faults[0]
        self._needs_reset = False
        return results

    def _batch(self) -> Any:
        space = self.single_observation_space
        if isinstance(space, spaces.Box):
            return np.array(self._observations)
        batch: Any = create_empty_array(space, self.num_envs)
        return concatenate(space, self._observations, batch)
