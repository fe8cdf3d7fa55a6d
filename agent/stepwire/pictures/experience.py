"""Real steps to draw, and the names of what is in them."""

from typing import Any

import gymnasium

from stepwire.core.agent import Agent
from stepwire.learners.learner import Learner
from stepwire.pictures.canvas import label
from stepwire.run.episodes import Episode, Episodes
from stepwire.run.loop import Loop
from stepwire.run.matching import check_match
from stepwire_protocol.errors import UsageError, did_you_mean

Env = gymnasium.Env[Any, Any]


def play(agent: Agent, env: Env, steps: int, epsilon: float, seed: int) -> list[Episode]:
    """The episodes of that many steps, in which nothing is learned."""
    check_match(agent, env)
    policy, episodes = agent.frozen(replay=False), Episodes()
    policy.fixed_epsilon = epsilon
    loop = Loop([env], policy, seed)
    loop.step_limit, loop.recorder = steps, episodes
    loop.renew()
    loop.play_out()
    return episodes


def sensor_labels(agent: Learner) -> list[str]:
    return [label(name) for name in agent.sensor_labels()]


def choose_sensors(agent: Learner, wanted: list[str], most: int) -> list[int]:
    """The columns that these names or numbers mean; by default the first ones."""
    names = sensor_labels(agent)
    columns = {str(number): number for number in range(len(names))}
    columns |= {name.casefold(): number for number, name in enumerate(names)}
    for name in wanted:
        if name.casefold() not in columns:
            raise UsageError(
                f"There is no sensor {name!r}.{did_you_mean(name, names[:1000])} "
                f"Give a name, or a number from 0 to {len(names) - 1}."
            )
    chosen = list(dict.fromkeys(columns[name.casefold()] for name in wanted))
    if len(chosen) > most:
        raise UsageError(f"This plot shows at most {most} sensors.")
    return chosen or list(range(min(most, len(names))))


def action_labels(agent: Learner, env: Env | None) -> list[str]:
    names, space = env.metadata.get("action_names") if env else None, agent.action_space
    if isinstance(space, gymnasium.spaces.Discrete) and names and len(names) == space.n:
        return [label(names[int(row[0] - space.start)]) for row in agent.actions.table]
    return [label(", ".join(f"{number:g}" for number in row)) for row in agent.actions.table]
