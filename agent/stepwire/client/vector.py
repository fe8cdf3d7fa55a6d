"""Several simulators as one Gymnasium vector environment."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from stepwire.client.parts import Part, Step
from stepwire.client.shelf import Shelf
from stepwire.client.states import NoEpisode
from stepwire_protocol import codec
from stepwire_protocol.errors import ProtocolError, SimulatorLost, StepFault, UsageError, VectorReward
from stepwire_protocol.spaces import describe

KNOWN_HERE = ("spec", "render_mode", "metadata", "observation_space", "action_space")


class RemoteVectorEnv(VectorEnv[Any, Any, Any]):
    """Steps all simulators at once. One whose episode ended is reset by the next step, as in Gymnasium.

    A fault in any of them is raised once the others have answered. `reset` then brings them all back.
    """

    def __init__(self, parts: Sequence[Part]) -> None:
        first = parts[0]
        described = [(describe(part.observation_space), describe(part.action_space)) for part in parts]
        for number, own in enumerate(described, 1):
            if own != described[0]:
                raise UsageError(
                    f"Environment {number} has other spaces than the first, so they cannot be used together."
                )
        starts = list(itertools.accumulate((part.size for part in parts), initial=0))
        self._parts = {
            part: slice(*span) for part, span in zip(parts, itertools.pairwise(starts), strict=True)
        }
        self.num_envs = starts[-1]
        self.single_observation_space, self.single_action_space = first.observation_space, first.action_space
        self.observation_space = batch_space(first.observation_space, self.num_envs)
        self.action_space = batch_space(first.action_space, self.num_envs)
        self.metadata = {**first.env.metadata, "autoreset_mode": AutoresetMode.NEXT_STEP}
        self.render_mode, self.spec = first.env.render_mode, first.env.spec
        self._encode_action = codec.encoder(first.action_space, "action", lists=True)
        self._steps: list[Step] = [(None, 0.0, False, False, {})] * self.num_envs
        self._needs_reset = True
        self._shelf = Shelf(first.observation_space, self.num_envs) if Shelf.suits(parts) else None

    @property
    def pids(self) -> list[int | None]:
        """The process of each launched simulator, or of each group of copies."""
        return [part.env.pid for part in self._parts]

    @property
    def latest(self) -> list[Step]:
        """Each environment's last step, not batched. A reset counts as a step without reward."""
        return self._steps.copy()

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        """`seed` is a list, or one integer to count up from. `options["reset_mask"]` picks some only."""
        count = self.num_envs
        seeds: Any = [None] * count if seed is None else seed
        if isinstance(seed, int | np.integer):
            seeds = range(seed, seed + count)
        options = dict(options or {})
        mask = options.pop("reset_mask", [True] * count)
        if len(seeds) != count or len(mask) != count:
            raise UsageError(f"A list of seeds and a reset_mask must each have {count} items.")
        if self._needs_reset and not all(mask):
            raise NoEpisode("Reset all the environments first.")
        self._needs_reset = True
        chosen = [part for part, span in self._parts.items() if any(mask[span])]
        if shelf := self._shelf:
            shelf.begin()
            self._recall(shelf, [part for part, span in self._parts.items() if not any(mask[span])])
        for part in chosen:
            span = self._parts[part]
            part.env.recover()
            if shelf:
                shelf.assign(part, span)
            part.send_reset({i: own for i, own in enumerate(seeds[span]) if mask[span][i]}, options)
        self._receive(chosen)
        observations, *_, infos = zip(*self._steps, strict=True)
        fresh: list[dict[str, Any]] = [
            info if wanted else {} for info, wanted in zip(infos, mask, strict=True)
        ]
        return self._batch(observations), self._merge(fresh)

    def step(self, actions: Any) -> Any:
        if self._needs_reset:
            raise NoEpisode("Call reset() first, and again after a fault.")
        checked = self._split(actions)
        self._needs_reset = True
        if shelf := self._shelf:
            shelf.begin()
        for part, span in self._parts.items():
            if shelf:
                shelf.assign(part, span)
            part.send_step(checked[span])
        self._receive(list(self._parts))
        observations, rewards, terminated, truncated, infos = zip(*self._steps, strict=True)
        ends = np.array(terminated), np.array(truncated)
        return self._batch(observations), np.array(rewards), *ends, self._merge(infos)

    def render(self) -> tuple[Any, ...]:
        return tuple(picture for part in self._parts for picture in part.render())

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Each environment's result of this method, or its value of any other attribute."""
        return self.call_some(range(self.num_envs), name, args, kwargs)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self.call(name)

    def call_some(self, indices: Iterable[int], name: str, args: Any, kwargs: Any) -> tuple[Any, ...]:
        """`call` for these environments alone, one process after another. Without `args`, it only reads."""
        chosen = [range(self.num_envs)[index] for index in indices]
        if name == "render" and args is not None:
            rendered = self.render()
            return tuple(rendered[index] for index in chosen)
        results: dict[int, Any] = {}
        for part, span in self._parts.items():
            if own := [index for index in dict.fromkeys(chosen) if span.start <= index < span.stop]:
                values = self._call(part, [index - span.start for index in own], name, args, kwargs)
                results.update(zip(own, values, strict=True))
        return tuple(results[index] for index in chosen)

    def close_extras(self, **kwargs: Any) -> None:
        for part in self._parts:
            part.env.close()
        if self._shelf:
            self._shelf.close()

    def _call(self, part: Part, indices: list[int], name: str, args: Any, kwargs: Any) -> list[Any]:
        if name in KNOWN_HERE:
            return [getattr(part if name.endswith("_space") else part.env, name)] * len(indices)
        try:
            return part.call(indices, name, args, kwargs)
        except (StepFault, SimulatorLost):
            self._needs_reset = True
            raise

    def _split(self, actions: Any) -> list[Any]:
        """All are checked before any is sent, so that a bad one costs no episode."""
        whole = isinstance(actions, np.ndarray) and isinstance(self.single_action_space, spaces.Discrete)
        each = actions.ravel().tolist() if whole else list(iterate(self.action_space, actions))
        if len(each) != self.num_envs:
            raise UsageError(f"Give {self.num_envs} actions, one for each environment, not {len(each)}.")
        try:
            for action in each:
                self._encode_action(action)
        except ProtocolError as error:
            raise UsageError(f"That is not an action of {self.single_action_space}: {error}.") from None
        return each

    def _receive(self, parts: list[Part]) -> None:
        faults = []
        for part in parts:
            try:
                self._steps[self._parts[part]] = part.receive()
            except (StepFault, SimulatorLost, VectorReward) as fault:
                faults.append(fault)
        if faults:
            raise faults[0]
        self._needs_reset = False

    def _recall(self, shelf: Shelf, parts: list[Part]) -> None:
        """Fetch again the observations that lie in the last batch, which the caller may have written to."""
        for part in parts:
            span = self._parts[part]
            if shelf.holds(self._steps[span.start][0]):
                shelf.assign(part, span)
                for index, observation in enumerate(part.recall(), span.start):
                    self._steps[index] = (observation, *self._steps[index][1:])

    def _batch(self, observations: Sequence[Any]) -> Any:
        if self._shelf:
            return self._shelf.batch(observations)
        space = self.single_observation_space
        if isinstance(space, spaces.Box):
            return np.array(observations)
        batch: Any = create_empty_array(space, self.num_envs)
        return concatenate(space, observations, batch)

    def _merge(self, infos: Sequence[dict[str, Any]]) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for index, info in enumerate(infos):
            if info:
                merged = self._add_info(merged, info, index)
        return merged
