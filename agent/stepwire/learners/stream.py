"""The Python half of a stream: Gymnasium's values in, the environment's own actions out."""

import math
import time
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces

from stepwire.core.actions import ActionSet
from stepwire.core.agent import Info
from stepwire.core.checkpoint import Arrays
from stepwire.core.errors import BadStep, CheckpointError
from stepwire.core.rows import RowLayout
from stepwire.core.transitions import MAX_NUMBER
from stepwire.learners.episode import ENDED, ON_SCHEDULE, Episode
from stepwire.learners.pace import Pace
from stepwire.parts.intake import AS_CHOSEN, BAD_OBSERVATION, BAD_REWARD, NOT_STARTED, UNKNOWN
from stepwire.parts.task import Task
from stepwire_protocol import fields
from stepwire_protocol.errors import ProtocolError, UsageError


class Source(Protocol):
    """What a stream needs of its learner."""

    task: Task
    observation_space: spaces.Space[Any]
    learning: bool
    fixed_epsilon: float | None

    def new_episode(self, declared: RowLayout | None) -> tuple[Episode, Pace | None]: ...

    def tend(self, until: float) -> None: ...

    def sensor_labels(self) -> list[str]: ...


class LearnerStream:
    def __init__(self, agent: Source, declared: RowLayout | None) -> None:
        self._agent, self._declared = agent, declared
        self._masked = False
        space = agent.observation_space
        self._shape = space.shape
        self._plain_type: Any = (
            int if isinstance(space, spaces.Discrete) else np.ndarray if space.shape else None
        )
        """That of an observation that needs only to be copied."""
        self._observes_mask = isinstance(space, spaces.Dict) and "action_mask" in space.spaces
        self._bind()

    def _bind(self) -> None:
        self._task = self._agent.task
        episode, self._pace = self._agent.new_episode(self._declared)
        self._episode, self._intake = episode, episode.intake
        # Binding compiles, so that no step has to wait for it.
        self._begin, self._advance, self._digest = episode.begin, episode.advance, episode.digest
        self._abandon = episode.abandon
        self._drills = bool(self._pace and self._pace.drills)
        actions, chosen = self._task.actions, episode.step.next_actions[0]
        self._action = actions.action if isinstance(actions, ActionSet) else lambda _: actions.value(chosen)
        self.row = episode.intake.incoming
        self._incoming = self.row.reshape(self._shape or -1)

    def _follow(self) -> None:
        """The learner has new parts, for another history. The episode goes on in those."""
        old, history = self._episode, self._task.history
        self._bind()
        state = old.state()
        for name in ("intake.step.states", "intake.step.successors"):
            state[name] = self._task.history.carried(state[name][0], history)[None]
        self._episode.restore(state)
        self._episode.unlearned = old.unlearned
        self.row[:], self._intake.allowed[:] = old.intake.incoming, old.intake.allowed

    def start(self, observation: Any, info: Info = None, after: "LearnerStream | None" = None) -> Any:
        """`after` is a stream that has just seen this observation, and whose past this one takes over."""
        if self._task is not self._agent.task:
            self._follow()
        self._abandon()
        self._take(observation, info)
        if after and self._task.history.length:
            row = self._task.history.carried(after._intake.step.successors[0], after._task.history)
            self._intake.step.successors[0], self._intake.inherits = row, True
        epsilon = self._agent.fixed_epsilon
        return self._answer(self._begin(self._agent.learning, ON_SCHEDULE if epsilon is None else epsilon))

    def act(
        self, observation: Any, reward: float, terminated: bool, truncated: bool, info: Info = None
    ) -> Any:
        if self._task is not self._agent.task:
            self._follow()
        try:
            if not (type(reward) is float and type(terminated) is type(truncated) is bool):
                reward, terminated, truncated = fields.outcome(reward, terminated, truncated)
            applied = self._take(observation, info)
        except (UsageError, ProtocolError) as error:
            self._abandon()
            raise (error if isinstance(error, UsageError) else BadStep(f"The step's {error}.")) from None
        agent = self._agent
        epsilon = ON_SCHEDULE if agent.fixed_epsilon is None else agent.fixed_epsilon
        choice = self._advance(reward, terminated, truncated, applied, agent.learning, epsilon)
        return self._action(choice) if choice >= 0 else self._answer(choice)

    def learn(self, until: float = math.inf) -> None:
        if self._task is not self._agent.task:
            self._follow()
        pace = self._pace
        if not (pace and (self._drills or until < math.inf) and self._episode.unlearned):
            if self._digest(True):
                self._agent.tend(until)
            return
        updating, began = pace.fits(self._digest, until), time.perf_counter()
        untended = self._digest(updating)
        if updating:
            pace.took(self._digest, began)
        if untended:
            self._agent.tend(until)
        if self._task is self._agent.task:
            pace.practise(until, updating)

    def abandon(self) -> None:
        self._abandon()

    def relive(self, observation: Any, info: Info) -> None:
        pass

    def state(self) -> Arrays:
        if self._task is not self._agent.task:
            self._follow()
        return self._episode.state()

    def restore(self, state: Arrays) -> None:
        if self._task is not self._agent.task:
            self._follow()
        try:
            self._episode.restore(state)
        except (KeyError, ValueError, TypeError) as error:
            raise CheckpointError(f"The checkpoint's episode does not fit this learner: {error}.") from None

    def _take(self, observation: Any, info: Info) -> int:
        """Hands over the observation, mask and applied action, and returns that action's number."""
        try:
            if type(observation) is not self._plain_type or (
                self._shape and observation.shape != self._shape
            ):
                raise TypeError
            self._incoming[...] = observation
        except (TypeError, ValueError, OverflowError):
            self.row[:] = self._task.layout.row(observation)
        mask = info.get("action_mask") if info else None
        if mask is None and self._observes_mask:
            mask = observation["action_mask"]
        if mask is not None or self._masked:
            self._intake.allowed[:] = mask is None or self._task.actions.allowed(mask)
            self._masked = mask is not None
        if not info:
            return AS_CHOSEN
        if info.get("ticks", 1) != 1:
            return UNKNOWN
        if (applied := info.get("applied_action")) is None:
            return AS_CHOSEN
        number, self._intake.applied[:] = self._task.actions.locate(applied)
        return UNKNOWN if number is None else number

    def _answer(self, choice: int) -> Any:
        if choice >= ENDED:
            return None if choice == ENDED else self._action(choice)
        if choice == NOT_STARTED:
            raise UsageError("No episode is under way: call start with the first observation.")
        if choice == BAD_OBSERVATION:
            raise BadStep(self._intake.readings.complaint(self.row, self._agent.sensor_labels()))
        if choice == BAD_REWARD:
            raise BadStep(f"The reward must be a finite number within ±{MAX_NUMBER:g}.")
        raise BadStep("The action mask allows no action, though the episode goes on.")
