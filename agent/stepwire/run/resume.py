"""Puts the loop into a checkpoint, and takes it up again mid-episode by playing the episode's actions."""

import logging
from dataclasses import asdict
from typing import Any

import numpy as np

from stepwire.core.agent import Agent
from stepwire.core.checkpoint import Arrays, Checkpoint, nested, part
from stepwire.core.errors import BadStep
from stepwire.run.loop import Loop, Totals
from stepwire.run.slot import EnvSlot
from stepwire.run.trail import check_of
from stepwire_protocol.errors import StepFault

log = logging.getLogger("stepwire")


def store(loop: Loop, checkpoint: Checkpoint) -> None:
    slot, episode = loop.slots[0], None
    if slot.trail and (rows := slot.trail.rows()):
        episode = {"seed": slot.seed, "playing": slot.playing, "reward": slot.reward}
        checkpoint.arrays |= nested("stream", slot.stream.state())
        if slot.playing:
            checkpoint.arrays |= nested("episode", {"trail": rows, "observation": slot.stream.row.copy()})
    checkpoint.header["loop"] = {
        "totals": asdict(loop.totals),
        "returns": list(loop.returns),
        "unfinished_reward": sum(each.reward for each in loop.slots),
        "episode": episode,
    }


def take_up(loop: Loop, agent: Agent, checkpoint: Checkpoint) -> bool:
    """False if the run must go on from a new episode."""
    stored, slot, arrays = checkpoint.header["loop"], loop.slots[0], part("episode", checkpoint.arrays)
    loop.totals = Totals(
        **{name: type(zero)(stored["totals"][name]) for name, zero in asdict(Totals()).items()}
    )
    loop.returns.extend(map(float, stored["returns"]))
    slot.reward, episode = float(stored["unfinished_reward"]), stored["episode"]
    for each in loop.slots:
        each.proven = (
            loop.totals.episodes > 0 or loop.totals.steps > loop.faults.forgive_after * loop.totals.faults
        )
    if slot.trail is None:
        obstacle = "only one launched, seedable environment in lock step can be replayed"
    elif episode is None:
        obstacle = "the checkpoint holds no episode that can be replayed"
    elif episode["playing"] and not _play_again(slot, agent, episode, arrays):
        obstacle = "the same seed and actions were not seen to lead the environment to the same state"
    else:
        slot.seed, slot.playing = int(episode["seed"]), bool(episode["playing"])
        slot.stream.restore(part("stream", checkpoint.arrays))
        log.info("Resuming exactly at step %s.", f"{loop.totals.steps:,}")
        return True
    log.warning("Resuming at step %s from a new episode: %s.", f"{loop.totals.steps:,}", obstacle)
    loop.renew()
    return False


def _play_again(slot: EnvSlot, agent: Agent, episode: dict[str, Any], arrays: Arrays) -> bool:
    """Whether the environment came back to the stored observation, with the stored reward on the way.

    Any but a stock task may be hardware that ignores its seed, so an action is sent only into the very state
    that it was chosen for.
    """
    assert slot.trail
    earned, last = 0.0, len(arrays["trail"]) - 1
    try:
        slot.link.send_reset(int(episode["seed"]))
        observation, info = slot.link.receive()
        for age, stored in enumerate(arrays["trail"]):
            row, action = agent.layout.row(observation), agent.actions.value(stored[:-1])
            if slot.trail.checked and check_of(row, earned) != stored[-1]:
                return False
            slot.stream.relive(observation, info)
            slot.trail.add(agent.actions.row(action), row, earned)
            if age < last:
                slot.link.send_step(action)
                observation, reward, terminated, truncated, info = slot.link.receive()
                earned += reward
                if terminated or truncated:
                    return False
    except (StepFault, BadStep):
        return False
    slot.observation, slot.action, slot.length, slot.stream.row[:] = observation, action, last, row
    kept = arrays["observation"]
    return bool(earned == episode["reward"] and np.array_equal(row.astype(kept.dtype), kept))
