"""Greedy episodes, played on their own or in the middle of a run."""

import logging
import statistics
import time
from typing import NotRequired, TypedDict

from stepwire.core.agent import Agent
from stepwire.core.checkpoint import Checkpoint
from stepwire.core.errors import RecurringFault
from stepwire.guard.contest import Contender, Contest
from stepwire.learners.learner import Learner
from stepwire.run.loop import Loop
from stepwire.run.slot import Env
from stepwire.store.config import Plan
from stepwire_protocol.errors import LinkError

log = logging.getLogger("stepwire")

EPISODES = 10
SEED_OFFSET = 1_000_003
STALLED_SECONDS, LOST_SECONDS = 1.0, 2.0


class Evaluation(TypedDict):
    mean_return: float
    returns: list[float]
    lengths: list[int]
    travel: NotRequired[float]
    violations: NotRequired[int]
    baseline_return: NotRequired[float]
    baseline_travel: NotRequired[float]
    baseline_violations: NotRequired[int]
    gain: NotRequired[float]
    gain_interval: NotRequired[list[float] | None]


def episodes_loop(policy: Agent, env: Env, episodes: int, seed: int, episode_cap: int) -> Loop:
    loop = Loop([env], policy, seed, remember=episodes)
    loop.episode_limit, loop.episode_cap = episodes, episode_cap
    # Only whole episodes bring an evaluation nearer its end, so nothing less makes up for a fault.
    loop.faults.forgive_after, loop.faults.patience = episode_cap + 1, 0
    loop.renew()
    return loop


def summarise(loop: Loop) -> Evaluation:
    returns = list(loop.returns)
    return {"mean_return": statistics.fmean(returns), "returns": returns, "lengths": list(loop.lengths)}


class Evaluator:
    """Plays a run's snapshots on a second instance, a slice of time a call, always from the same starts.

    A snapshot that scores below the best one so far is followed by that one, in case the plant has changed.
    """

    def __init__(self, agent: Learner, env: Env, plan: Plan, seed: int) -> None:
        self.contest: Contest[Checkpoint] = Contest(remembered=1)
        self.step = 0
        """Of the last snapshot, whether or not it could be played."""
        self.mean_return: float | None = None
        self._env, self._plan, self._seed = env, plan, (seed + SEED_OFFSET) % 2**31
        self._policy = agent.frozen(replay=False)
        self._playing: Contender[Checkpoint] | None = None
        self._skipping = False

    @property
    def interval(self) -> int:
        """By default it grows with the run, so that evaluating never takes most of a long one."""
        return self._plan.eval_every or 1000 * max(1, self.step // 20_000)

    @property
    def due(self) -> int:
        return (self.step // self.interval + 1) * self.interval

    @property
    def busy(self) -> bool:
        return self._playing is not None

    @property
    def stalled(self) -> bool:
        return bool(self._loop.absent) or time.monotonic() > self._answered_at + STALLED_SECONDS

    def standing(self, step: int) -> Checkpoint | None:
        champion = self.contest.standing(since=step - 3 * self.interval)
        return champion.policy if champion else None

    def begin(self, snapshot: Checkpoint) -> None:
        self.step = snapshot.step
        self._newcomer = self.contest.enter(snapshot)
        self._begin(self._newcomer)

    def _begin(self, contender: Contender[Checkpoint]) -> None:
        self._playing, self._answered_at = contender, time.monotonic()
        self._policy.restore(contender.policy.without_replay())
        self._policy.freeze()
        self._loop = episodes_loop(self._policy, self._env, EPISODES, self._seed, self._plan.episode_cap)
        self._loop.start()

    def play(self, seconds: float) -> float | None:
        """The snapshot's mean return, once all has been played."""
        loop, contest, steps = self._loop, self.contest, self._loop.totals.steps
        assert self._playing
        try:
            loop.run(seconds=seconds)
            if loop.totals.steps > steps:
                self._answered_at = time.monotonic()
            elif (
                loop.absent and loop.slots[0].awaited and time.monotonic() > self._answered_at + LOST_SECONDS
            ):
                raise LinkError(loop.faults.last or "Its simulator has not come back.")
        except (RecurringFault, LinkError) as error:
            if not self._skipping:
                log.warning("Evaluations are skipped until one succeeds, and control goes on. %s", error)
            self._skipping, self._playing, contest.challenger = True, None, None
        if not (self._playing and loop.finished):
            return None
        contest.record(self._playing, summarise(loop)["mean_return"], self.step)
        if contest.challenger and contest.champion:
            self._begin(contest.champion)
            return None
        self._skipping, self._playing, self.mean_return = False, None, self._newcomer.scores[0]
        self._newcomer.policy.header["evaluation"] = [self.step, self.mean_return]
        return self.mean_return
