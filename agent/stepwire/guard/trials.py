"""Trials of frozen policies on the plant itself, between the learner's own turns."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import msgspec
import numpy as np
from gymnasium.spaces import Box, Space
from numpy.typing import NDArray

from stepwire.core.agent import Info
from stepwire.core.checkpoint import Arrays, Checkpoint, nested, part
from stepwire.guard.contest import REMEMBERED_SCORES, Contest
from stepwire.learners.learner import Learner

ROLES: tuple[Literal["champion"], Literal["challenger"]] = ("champion", "challenger")
FIRST_STEP = 2000
MOST_EPSILON, MOST_NOISE = 0.25, 0.05
"""A learner that explores more than this is still searching, and is left to it. Where actions are not
listed, a frozen policy's steps show nothing of other actions, and the bound is that of the long run."""
SHORTEST_TURN, WINDOW, LONGEST_EPISODE = 200, 500, 10_000
STEPS_A_REST, MOST_RESTS = 30_000, 7
"""The learner's turn is as long as a trial, and once more for each so many steps."""


@dataclass(slots=True)
class Turn:
    """Whole episodes, or a window where they do not end."""

    role: Literal["champion", "challenger"] | None = None
    """Who acts: one of ROLES, or None for the learner."""
    began: bool = False
    midway: bool = False
    steps: int = 0
    episodes: int = 0
    reward: float = 0.0


@dataclass(slots=True)
class Schedule:
    due: int = FIRST_STEP
    episode_steps: int = 0
    longest: int = WINDOW
    """The most steps of an episode in a trial: all that any has needed."""
    windowed: bool = False
    """Whether a score covers less than whole episodes."""


@dataclass
class _Stored:
    contest: Contest[None]
    turn: Turn
    schedule: Schedule
    action: list[float] | None


class Trials:
    """The learner's stream, with other policies taking turns at choosing. It learns from every step.

    A training return says little about the greedy policy: exploration spoils it, and learning mends it.
    """

    def __init__(self, agent: Learner, declared: Space[Any]) -> None:
        self.contest: Contest[Checkpoint] = Contest(REMEMBERED_SCORES)
        self._agent, self._learner = agent, agent.stream(declared)
        self._deputy = agent.frozen(replay=False)
        # It sees only what the learner has accepted, so it is held to no bounds.
        self._deputy_stream = self._deputy.stream(Box(-math.inf, math.inf, (agent.layout.size,)))
        self._loaded: Checkpoint | None = None
        self._turn, self._schedule = Turn(), Schedule()
        self._action: Any = None
        self._over = self._void = self._unreviewed = False

    @property
    def row(self) -> NDArray[np.float64]:
        return self._learner.row

    def standing(self) -> Checkpoint | None:
        """A score lapses unless the next few turns confirm it."""
        steps = self._agent.steps
        champion = self.contest.standing(since=steps - 8 * (1 + self._rests()) * self._schedule.longest)
        return champion.policy if champion else None

    def start(self, observation: Any, info: Info = None) -> Any:
        action = self._learner.start(observation, info)
        self._schedule.episode_steps, self._turn.began = 0, True
        self._action = self._deputy_stream.start(observation, info) if self._turn.role else None
        return action if self._action is None else self._action

    def act(
        self, observation: Any, reward: float, terminated: bool, truncated: bool, info: Info = None
    ) -> Any:
        turn = self._turn
        if self._action is not None:
            info = {"applied_action": self._action, **(info or {})}
        action = self._learner.act(observation, reward, terminated, truncated, info)
        if turn.role and turn.began:
            self._action = action = self._deputy_stream.act(observation, reward, terminated, truncated, info)
        elif turn.role and action is not None:
            self._action = action = self._deputy_stream.start(observation, info, after=self._learner)
            turn.began = turn.midway = True
            reward, turn.steps = 0.0, -1
        else:
            self._action = None
        turn.reward += reward
        turn.steps += 1
        self._schedule.episode_steps += 1
        if action is None or turn.steps >= self._schedule.longest:
            self._over, self._void, self._unreviewed = action is None, truncated and turn.midway, True
        return action

    def learn(self, until: float = math.inf) -> None:
        self._learner.learn(until)
        if self._turn.role and self._is_steered():
            self._turn = Turn()
        if self._unreviewed:
            self._unreviewed = False
            self._review()

    def abandon(self) -> None:
        self._learner.abandon()
        self._turn, self._action, self._unreviewed = Turn(), None, False

    def relive(self, observation: Any, info: Info) -> None:
        self._learner.relive(observation, info)

    def forget(self) -> None:
        self.contest, self._turn = Contest(REMEMBERED_SCORES, changed=self.contest.changed), Turn()

    def _is_steered(self) -> bool:
        return self._agent.fixed_epsilon is not None or not self._agent.learning

    def _review(self) -> None:
        agent, turn, schedule = self._agent, self._turn, self._schedule
        turn.episodes += self._over
        if self._over and schedule.longest < schedule.episode_steps <= LONGEST_EPISODE:
            if schedule.windowed:
                self.forget()
            schedule.longest, schedule.windowed = schedule.episode_steps, False
            return
        if self._over and turn.steps < SHORTEST_TURN and not turn.midway:
            return
        if not self._over and schedule.episode_steps < schedule.longest * (1 if turn.role else 2):
            return
        schedule.windowed |= not self._over
        whole = turn.began and not self._void
        score = turn.reward / (turn.episodes + (not self._over))
        if turn.role:
            schedule.due = max(schedule.due, agent.steps - 2 * turn.steps) + turn.steps * (1 + self._rests())
            if whole:
                self.contest.record(getattr(self.contest, turn.role), float(score), agent.steps)
        elif whole and not self._is_steered():
            self.contest.note_rival(
                float(score if self._over else turn.reward * schedule.longest / turn.steps)
            )
        self._turn = self._next_turn()

    def _next_turn(self) -> Turn:
        agent = self._agent
        due = agent.steps >= self._schedule.due or self.contest.doubted
        most = MOST_EPSILON if len(agent.actions) else max(MOST_NOISE, agent.settings.epsilon)
        if self._is_steered() or not due or agent.epsilon > most or agent.diverged():
            return Turn(began=not self._over, midway=not self._over)
        contender = self.contest.next_up() or self.contest.enter(agent.snapshot().without_replay())
        self._load(contender.policy)
        return Turn(ROLES[contender is not self.contest.champion])

    def _rests(self) -> int:
        return min(1 + self._agent.steps // STEPS_A_REST, MOST_RESTS)

    def _load(self, policy: Checkpoint) -> None:
        if policy is not self._loaded:
            self._deputy.restore(policy)
            self._deputy.freeze()
            self._loaded = policy

    def state(self) -> Arrays:
        return self._learner.state()

    def restore(self, state: Arrays) -> None:
        self._learner.restore(state)

    def store(self, checkpoint: Checkpoint) -> None:
        contenders = {role: contender for role in ROLES if (contender := getattr(self.contest, role))}
        for role, contender in contenders.items():
            checkpoint.arrays |= nested(role, contender.policy.arrays)
        if self._turn.role and self._turn.began:
            checkpoint.arrays |= nested("deputy", self._deputy_stream.state())
        contest: Any = replace(
            self.contest, **{role: replace(each, policy=None) for role, each in contenders.items()}
        )
        action = None if self._action is None else self._agent.actions.row(self._action).tolist()
        checkpoint.header["trials"] = msgspec.to_builtins(
            _Stored(contest, self._turn, self._schedule, action)
        )

    def take_up(self, checkpoint: Checkpoint) -> None:
        """May raise LookupError, TypeError or ValueError."""
        if not checkpoint.header.get("trials"):
            return
        stored = msgspec.convert(checkpoint.header["trials"], _Stored)
        contest: Any = stored.contest
        for role in ROLES:
            if contender := getattr(contest, role):
                contender.policy = Checkpoint(checkpoint.header, part(role, checkpoint.arrays))
        self.contest, self._schedule, self._turn = contest, stored.schedule, stored.turn
        self._action = None if stored.action is None else self._agent.actions.value(np.array(stored.action))
        if self._turn.role:
            self._load(Checkpoint(checkpoint.header, part(self._turn.role, checkpoint.arrays)))
            if self._turn.began:
                self._deputy_stream.restore(part("deputy", checkpoint.arrays))
