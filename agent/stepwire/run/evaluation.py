"""Greedy episodes, played on their own or in the middle of a run."""

import logging
import statistics
from typing import TypedDict

from stepwire.agent import Agent
from stepwire.checkpoint import Checkpoint
from stepwire.run.config import Plan
from stepwire.run.errors import RecurringFault
from stepwire.run.loop import Loop
from stepwire.run.seat import Env

log = logging.getLogger("stepwire")

EPISODES = 10
SEED_OFFSET = 1_000_003


class Evaluation(TypedDict):
    mean_return: float
    returns: list[float]
    lengths: list[int]


def begin_episodes(policy: Agent, env: Env, episodes: int, seed: int, episode_cap: int) -> Loop:
    loop = Loop([env], policy, seed, remember=episodes)
    loop.episode_limit, loop.episode_cap = episodes, episode_cap
    # Only whole episodes bring an evaluation nearer its end, so nothing less makes up for a fault.
    loop.forgive_after = episode_cap + 1
    loop.renew()
    loop.start()
    return loop


def summarise(loop: Loop) -> Evaluation:
    returns = list(loop.returns)
    return {"mean_return": statistics.fmean(returns), "returns": returns, "lengths": list(loop.lengths)}


class Evaluator:
    """Plays a run's snapshots on a second instance, a slice of time a call, always from the same starts."""

    def __init__(self, agent: Agent, env: Env, plan: Plan, seed: int) -> None:
        self.snapshot: Checkpoint | None = None
        """The one being played."""
        self._env, self._plan, self._seed = env, plan, (seed + SEED_OFFSET) % 2**31
        self._policy = agent.frozen()

    def next_after(self, step: int) -> int:
        """By default the interval grows with the run, so that evaluating never takes most of a long one."""
        interval = self._plan.eval_every or 1000 * max(1, step // 20_000)
        return (step // interval + 1) * interval

    def begin(self, snapshot: Checkpoint) -> None:
        self.snapshot = snapshot
        self._policy.restore(snapshot)
        self._policy.learning, self._policy.fixed_epsilon = False, 0.0
        self._loop = begin_episodes(self._policy, self._env, EPISODES, self._seed, self._plan.episode_cap)

    def play(self, seconds: float) -> float | None:
        """The mean return once it is known. `snapshot` becomes None when it is, or is given up."""
        try:
            self._loop.run(seconds=seconds)
        except RecurringFault as error:
            log.warning("An evaluation was given up. %s", error)
            self.snapshot = None
        if not self._loop.finished:
            return None
        self.snapshot = None
        return summarise(self._loop)["mean_return"]
