"""The processes behind a vector environment, each with one of its environments or several."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from stepwire.client.env import RemoteEnv
from stepwire.client.replies import ReplyReader
from stepwire.client.requests import ill_formed
from stepwire_protocol.errors import ProtocolError

Step = tuple[Any, float, bool, bool, dict[str, Any]]


class Part:
    """One environment. A step after its episode's end resets it."""

    size = 1

    def __init__(self, env: RemoteEnv) -> None:
        self.env = env
        self.observation_space: Any = env.observation_space
        self.action_space: Any = env.action_space
        self._ended = False

    def send_reset(self, seeds: dict[int, int | None], options: dict[str, Any]) -> None:
        """Reset those of its environments that `seeds` has a key for."""
        self.env.send_reset(seeds[0], options)

    def send_step(self, actions: Sequence[Any]) -> None:
        if self._ended:
            self.env.send_reset()
        else:
            self.env.send_step(actions[0])

    def receive(self) -> list[Step]:
        result = self.env.receive()
        step = result if len(result) == 5 else (result[0], 0.0, False, False, result[1])
        self._ended = step[2] or step[3]
        return [step]

    def recall(self) -> list[Any]:
        return [self.env.recall()]

    def render(self) -> list[Any]:
        return [self.env.render()]

    def call(self, indices: list[int], name: str, args: Any, kwargs: Any) -> list[Any]:
        """The results of those of its environments that have these indices."""
        return [self.env.reach(name, args, kwargs) for _ in indices]


class SharedPart(Part):
    """Several environments in one process, which serves them as a `stepwire_envserver.group.Group`."""

    def __init__(self, env: RemoteEnv, size: int) -> None:
        super().__init__(env)
        self.size = size
        self.observation_space, self.action_space = self.observation_space[0], self.action_space[0]
        self._reader = ReplyReader(dataclasses.replace(env.hello, action_space=self.action_space))

    def send_reset(self, seeds: dict[int, int | None], options: dict[str, Any]) -> None:
        self.env.send_reset(options={"seeds": list(seeds.items()), "options": options})

    def send_step(self, actions: Sequence[Any]) -> None:
        self.env.send_step(actions)

    def receive(self) -> list[Step]:
        (*observations, outcomes), *_, info = self.env.receive()
        infos = self._infos(info) if info else [{}] * self.size
        return [
            (observation, reward, bool(terminated), bool(truncated), own)
            for observation, (reward, terminated, truncated), own in zip(
                observations, outcomes.tolist(), infos, strict=True
            )
        ]

    def recall(self) -> list[Any]:
        return list(self.env.recall()[:-1])

    def render(self) -> list[Any]:
        joined = self.env.render()
        if isinstance(joined, str):
            return list(json.loads(joined))
        return [None] * self.size if joined is None else np.split(joined, self.size)

    def call(self, indices: list[int], name: str, args: Any, kwargs: Any) -> list[Any]:
        return list(self.env.call("call_each", indices, name, args, kwargs))

    def _infos(self, merged: dict[str, Any]) -> list[dict[str, Any]]:
        each = merged["each"] if isinstance(merged.get("each"), list) else [{}] * self.size
        infos = [dict(own) if isinstance(own, dict) else {} for own in each]  # A huge one is left out.
        for own, mask in zip(infos, merged["action_mask"], strict=True):
            if mask is not None:
                own["action_mask"] = mask
        try:
            return [self._reader.info(own) for own in infos]
        except ProtocolError as error:
            raise ill_formed("step", error) from None
