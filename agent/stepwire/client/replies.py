"""Replies, read by the spaces that the simulator declared."""

from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from stepwire_protocol import codec, fields, plain
from stepwire_protocol.fields import Array
from stepwire_protocol.info import pruned
from stepwire_protocol.limits import MAX_BYTES, MAX_SEQ
from stepwire_protocol.messages import Hello, Message

Info = dict[str, Any]


class ReplyReader:
    """Each method returns what Gymnasium's would, or raises ProtocolError or VectorReward."""

    def __init__(self, hello: Hello) -> None:
        self._observation = codec.decoder(hello.observation_space, "observation")
        self._action = codec.decoder(hello.action_space, "applied_action")
        self._renders_text = not hello.rendering
        space = hello.action_space
        self._mask_shape = (int(space.n),) if isinstance(space, Discrete) else None

    def reset(self, reply: Message) -> tuple[Any, Info]:
        return self._observation(reply.get("observation")), self.info(reply.get("info"))

    def step(self, reply: Message) -> tuple[Any, float, bool, bool, Info]:
        get = reply.get
        info = self.info(reply["info"]) if "info" in reply else {}
        if get("ticks") is not None:
            self._add_timing(reply, info)
        reward, terminated, truncated = fields.outcome(get("reward"), get("terminated"), get("truncated"))
        return self._observation(get("observation")), reward, terminated, truncated, info

    def recall(self, reply: Message) -> Any:
        return self._observation(reply.get("observation"))

    def call(self, reply: Message) -> Any:
        return plain.decode(reply.get("result"), "result")

    def render(self, reply: Message) -> Array | str:
        if self._renders_text:
            return fields.text(reply.get("text"), "text")
        lengths = fields.items(reply.get("shape"))
        if len(lengths) != 3 or lengths[2] != 3:
            raise fields.misfit("shape", "[height, width, 3]", reply.get("shape"))
        shape = tuple(fields.integer(length, "shape", 1, MAX_BYTES) for length in lengths)
        frame = reply.get("frame")
        pixels = np.frombuffer(frame, np.uint8) if isinstance(frame, bytes) else frame
        return fields.array(pixels, "frame", np.dtype(np.uint8), shape)

    def info(self, raw: Any) -> Info:
        if type(raw) is not dict:
            return {}
        info: Info = pruned(raw)
        if (mask := info.get("action_mask")) is not None:
            info["action_mask"] = self.mask(mask)
        if info.get("applied_action") is not None:
            info["applied_action"] = self._action(info["applied_action"])
        return info

    def mask(self, raw: Any) -> Any:
        """An array for a discrete space, or if it came flat. Masks for several dimensions stay apart."""
        if isinstance(raw, bytes):
            raw = np.frombuffer(raw, np.int8)
        elif not self._mask_shape and not (type(raw) is list and set(map(type, raw)) <= {int, bool}):
            return raw
        return fields.array(raw, "action_mask", np.dtype(np.int8), self._mask_shape)

    def _add_timing(self, reply: Message, info: Info) -> None:
        ticks = info["ticks"] = fields.integer(reply["ticks"], "ticks", 1, MAX_SEQ)
        missed, latency = reply.get("missed"), reply.get("latency")
        info["missed"] = ticks - 1 if missed is None else fields.integer(missed, "missed", 0, ticks)
        if latency is not None:
            info["latency"] = fields.number(latency, "latency")
        if "applied_action" not in info:  # The simulator's own word, as on a saturated actuator, is later.
            info["applied_action"] = self._action(reply.get("applied_action"))
