"""Rules on what a simulator says and does in ordinary episodes. Each docstring is shown to the user."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces

from stepwire.check.probe import Broken, Doubtful, Episode, Probe, Skipped, expect_error, flag
from stepwire.check.values import meaning, same, shown
from stepwire.core.rows import RowLayout, leaves
from stepwire_protocol import fields
from stepwire_protocol.codec import decoder
from stepwire_protocol.errors import ProtocolError, StepwireError
from stepwire_protocol.messages import VERSION, Hello

# Random play stops at whichever comes first: the steps asked for, or one of these.
PLAY_SECONDS = 20.0
PLAY_BYTES = 200 * 2**20
REPLAY_STEPS = 200


def hello(probe: Probe) -> None:
    """hello gives version 1 and two valid spaces"""
    reply = probe.do("hello", version=VERSION)
    if reply.get("version") != VERSION:
        raise Broken(f"hello gave version {shown(reply.get('version'))}. Give version: {VERSION}.")
    probe.hello = Hello.from_message(reply)
    probe.hello.action_space.seed(0)
    names = probe.hello.sensor_names
    if names and len(names) != (size := RowLayout(probe.hello.observation_space).size):
        raise Broken(f"hello has {len(names)} sensor_names for {size} numbers. Name each number, or none.")


def step_before_reset(probe: Probe) -> None:
    """a step before the first reset is refused"""
    reply = probe.ask("step", action=probe.action(Episode([{}])))
    expect_error(reply, "no_episode", "A step before any reset", "Note which client has an episode running.")


def random_play(probe: Probe) -> None:
    """reset and step answer with all their fields"""
    deadline, steps = time.monotonic() + PLAY_SECONDS, 0
    while steps < probe.steps and time.monotonic() < deadline and probe.bytes_received < PLAY_BYTES:
        if not probe.episodes or probe.episodes[-1].over:
            probe.episodes.append(probe.begin(len(probe.episodes)))
            _require(probe.episodes[-1].replies[0], "reset", "observation")
        reply = probe.advance(probe.episodes[-1])
        probe.latencies.append(probe.latency)
        steps += 1
        _require(reply, "step", "observation", "reward", "terminated", "truncated")
        for name in ("terminated", "truncated"):
            if reply[name] not in (True, False, [True], [False]):
                raise Broken(f"{name} was {shown(reply[name])}. Send true or false.")


def _require(reply: dict[str, Any], op: str, *names: str) -> None:
    if missing := [name for name in names if reply.get(name) is None]:
        raise Broken(f"The reply to {op} lacks {' and '.join(missing)}. It has {shown(list(reply))}.")


def observations(probe: Probe) -> None:
    """observations have the declared shape and type, and are finite"""
    decode = decoder(probe.hello.observation_space, "observation")
    for place, reply in _replies(probe):
        with _blaming(place, "Send what hello declares, or declare what is sent."):
            decode(reply["observation"])


def rewards(probe: Probe) -> None:
    """rewards are finite numbers"""
    for place, reply in _replies(probe, first=1):
        with _blaming(place, "Send one finite number, or the error simulator_error."):
            fields.reward(reply["reward"])


def bounds(probe: Probe) -> None:
    """observations stay within their bounds"""
    for place, name, box, value in _boxes(probe):
        if (outside := np.argwhere(np.atleast_1d((value < box.low) | (value > box.high)))).size:
            index = tuple(outside[0].tolist()) if box.shape else ()
            raise Doubtful(
                f"{place}: {name}{list(index) or ''} is {value[index]:g}, outside [{box.low[index]:g}, "
                f"{box.high[index]:g}]. The protocol allows that, but an agent may rely on the bounds. "
                "Widen them to hold the last step too, or leave them out."
            )


def array_order(probe: Probe) -> None:
    """arrays are row-major"""
    matrices = [found for found in _boxes(probe) if sum(size > 1 for size in found[2].shape) > 1]
    if not matrices:
        raise Skipped("No observation is a matrix of the declared shape.")
    # A value may lie outside its bounds, so only a matrix that always fits by columns is taken to go so.
    by_rows = {name for _, name, box, value in matrices if value.reshape(box.shape[::-1]).T not in box}
    for place, name, box, value in matrices:
        if name not in by_rows and value not in box:
            raise Broken(
                f"{place}: {name} fits its bounds only when read column by column. Transpose it before "
                "flattening: [[1, 2, 3], [4, 5, 6]] goes as 1 2 3 4 5 6."
            )
    _, name, box, value = matrices[0]
    raw = probe.episodes[0].replies[0]["observation"]
    nested = isinstance(raw, list) and isinstance(raw[0], list)
    if not nested and (box.low == box.low.flat[0]).all() and (box.high == box.high.flat[0]).all():
        raise Skipped(f"Equal bounds do not show a flat array's order. {name} was {shown(value.tolist())}.")


def masks(probe: Probe) -> None:
    """an action mask fits the actions and allows one"""
    masked = [(place, reply) for place, reply in _replies(probe) if probe.mask_of(reply) is not None]
    if not masked:
        raise Skipped("The server sends no action_mask.")
    space = probe.hello.action_space
    count = f"each of the {space.n} actions" if isinstance(space, spaces.Discrete) else "each value"
    for place, reply in masked:
        with _blaming(place, f"Send 0 or 1 for {count}."):
            allowed = probe.allowed_action(probe.mask_of(reply))
        if allowed is None and not Episode([reply]).over:
            raise Broken(f"{place}: action_mask allows nothing. Allow an action, or end the episode.")


def seeding(probe: Probe) -> None:
    """one seed gives one start, and 0 is a seed"""
    if not probe.hello.seeding:
        raise Skipped("hello does not say seeding. Without it, a run cannot be repeated or resumed exactly.")
    seeds = (1, 2**32 + 5, 0)
    starts = [[probe.begin(seed).replies[0] for seed in seeds] for _ in range(8)]
    for seed, seen in zip(seeds, zip(*starts, strict=True), strict=True):
        if not all(same(probe.hello, start, seen[0], "observation") for start in seen):
            remedy = "Test whether seed is present, not whether it is true." if seed == 0 else ""
            raise Broken(
                f"Seed {seed} gave different starts. "
                + (remedy or "Seed every random generator in reset, or take seeding out of hello.")
            )


def determinism(probe: Probe) -> None:
    """one seed and the same actions give the same episode"""
    if not probe.hello.seeding or probe.hello.period:
        raise Skipped("It needs seeding, and a server that waits for each action.")
    # Seed 0 has its own rule, and a replay must follow another episode to show what a reset leaves behind.
    first = probe.begin(1)
    while not first.over and len(first.actions) < min(REPLAY_STEPS, probe.steps):
        probe.advance(first)
    again = probe.begin(1)
    for step, action in enumerate(first.actions, 1):
        reply = probe.advance(again, action)
        for name in ("observation", "reward", "terminated", "truncated"):
            if not same(probe.hello, reply, first.replies[step], name):
                now, before = (
                    shown(meaning(probe.hello, each, name)) for each in (reply, first.replies[step])
                )
                raise Broken(
                    f"At step {step} of a replay, {name} was {now}, not {before}. "
                    "Reset all state and seed all noise, or take seeding out of hello."
                )


def step_after_end(probe: Probe) -> None:
    """a step after an episode's end is refused"""
    # One of each kind of end, since a server may note one and forget the other.
    kinds = {flag(episode.replies[-1], "terminated"): episode for episode in _ended(probe)}
    for earlier in kinds.values():
        episode = probe.begin(probe.episodes.index(earlier))
        replay = iter(earlier.actions if "determinism" in probe.passed else ())
        while not episode.over and len(episode.actions) < len(probe.latencies):
            probe.advance(episode, next(replay, None))
        if not episode.over:
            raise Skipped("The episode did not end a second time.")
        reply = probe.ask("step", action=episode.actions[-1])
        expect_error(reply, "no_episode", "A step after the end", "Nothing resets by itself.")


def episode_ends(probe: Probe) -> None:
    """a time limit is truncated, and the last observation is the true one"""
    ended = _ended(probe)
    if len(ended) < 3:
        raise Skipped("Fewer than three episodes ended. Raise --steps.")
    longest = max(len(episode.actions) for episode in ended)
    lengths = Counter(len(episode.actions) for episode in ended if not flag(episode.replies[-1], "truncated"))
    runner_up = max((length for length in lengths if length < longest), default=0)
    # Natural ends thin out toward the longest episode, whereas a limit piles them up there.
    if longest >= 10 and lengths[longest] >= 3 + 2 * lengths[runner_up]:
        raise Doubtful(
            f"{lengths[longest]} episodes were terminated at step {longest}, and none ran longer. If that is "
            "a time limit, send truncated: terminated teaches the agent that no reward can follow."
        )
    last_is_first, one_before_is_first = (
        all(same(probe.hello, each.replies[step], each.replies[0], "observation") for each in ended)
        for step in (-1, -2)
    )
    if last_is_first and not one_before_is_first:
        raise Doubtful("Every episode ended on its first observation. Send the last one, and do not reset.")


@contextmanager
def _blaming(place: str, remedy: str) -> Iterator[None]:
    """Only a ProtocolError names no remedy of its own."""
    try:
        yield
    except StepwireError as error:
        raise Broken(
            f"{place}: {error}" + (f". {remedy}" if isinstance(error, ProtocolError) else "")
        ) from None


def _ended(probe: Probe) -> list[Episode]:
    if ended := [episode for episode in probe.episodes if episode.over]:
        return ended
    raise Skipped(f"No episode ended in {len(probe.latencies):,} steps. Raise --steps if one should.")


def _replies(probe: Probe, first: int = 0) -> Iterator[tuple[str, dict[str, Any]]]:
    for seed, episode in enumerate(probe.episodes):
        for step, reply in enumerate(episode.replies[first:], first):
            yield f"Seed {seed}, step {step}", reply


def _boxes(probe: Probe) -> Iterator[tuple[str, str, spaces.Box, Any]]:
    """Each readable value of a Box in the observations, with where it was seen."""
    decode = decoder(probe.hello.observation_space, "observation")
    boxes = [
        (path, leaf) for path, leaf in leaves(probe.hello.observation_space) if isinstance(leaf, spaces.Box)
    ]
    for place, reply in _replies(probe):
        try:
            observation = decode(reply["observation"])
        except ProtocolError:
            continue
        for path, box in boxes:
            value = observation
            for key in path:
                value = value[key]
            yield place, ".".join(["observation", *map(str, path)]), box, value
