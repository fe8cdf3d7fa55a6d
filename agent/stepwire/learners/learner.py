"""The class that every learner derives from, a user's own included. docs/own-learner.md is its manual."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from stepwire.compiled.struct import Doubles
from stepwire.core.agent import Agent
from stepwire.core.checkpoint import Arrays
from stepwire.core.rows import RowLayout
from stepwire.learners.attributes import restore_attributes, state_of_attributes
from stepwire.learners.episode import Episode, RangedEpisode
from stepwire.learners.pace import Pace
from stepwire.learners.stream import LearnerStream
from stepwire.parts.experience import Experience
from stepwire.parts.exploration import EpsilonGreedy
from stepwire.parts.history import History
from stepwire.parts.intake import Intake
from stepwire.parts.steps import Steps
from stepwire.parts.task import Task
from stepwire.parts.traces import Trace
from stepwire.parts.values import ValueFunction, Values
from stepwire.parts.wandering import Wandering
from stepwire_envserver.adapting import narrowed
from stepwire_protocol.errors import UsageError


class Learner(Agent):
    """Write `build` and `learn`. The rest works through `q`, and is overridden by a learner that has none."""

    q: Values
    _stand_in: "Learner | None" = None
    """Its guard, if that has made a learner of its own on this one's pattern."""

    def __init_subclass__(cls) -> None:
        # A stored run must never take someone's subclass for the built-in learner that it derives from.
        if not cls.__module__.startswith("stepwire."):
            cls.algo = cls.__name__

    def __init__(
        self, observation_space: spaces.Space[Any], action_space: spaces.Space[Any], **keywords: Any
    ) -> None:
        super().__init__(observation_space, action_space, **keywords)
        seeds = np.random.default_rng(self.seed)
        experience = self.new_experience(seeds)
        self.task = Task(self.layout, self.actions, History(self.layout, self.actions), experience, seeds)
        self._unsaved = set(vars(self))
        self.experience = experience
        self.exploration = EpsilonGreedy(self.task, self.settings.epsilon)
        self.build()

    @abstractmethod
    def build(self) -> None:
        """Makes the parts. Every attribute is saved, unless its name starts with an underscore."""

    @abstractmethod
    def learn(self, step: Steps, trace: Any) -> None:
        """Called for each real step, once it is part of `experience`. `trace` is from `new_trace`."""

    def choose(self, step: Steps, trace: Any, learning: bool) -> int:
        """The number of the action to take at `step.successors[0]`, when `exploration` does not decide."""
        if self._has_q():
            return self.q.best_choice(step, self.exploration, learning)
        return self.exploration.best(
            np.array(self.values_at(step.successors[0]), np.float64), step.allowed[0], learning
        )

    def values_at(self, row: Doubles) -> Doubles:
        """Q for each action, in the environment's reward units."""
        return np.asarray(self._q("values_at").values(row)[0] + self.experience.units.wages_to_come())

    def new_trace(self) -> Trace:
        return Trace()

    def new_experience(self, seeds: np.random.Generator) -> Experience:
        return Experience(self.layout, self.actions, self.settings.gamma, seeds, self.settings.memory)

    def diagnostics(self) -> dict[str, float]:
        """Figures to show and log, always with the same keys."""
        return {"epsilon": self.epsilon} | (self.q.diagnostics() if self._has_q() else {})

    def diverged(self) -> bool:
        return self._has_q() and self.q.diverged()

    def greedy_module(self) -> tuple[Any, float]:
        """For export: a torch module from a batch of rows to their values, and a number to add to those."""
        from stepwire.networks.modules import as_module

        q = self._q("greedy_module")
        q.keep_up()
        return as_module(
            q.averaged, q.scale, self.observation_space
        ), q.units.offset + q.units.wages_to_come()

    def _has_q(self) -> bool:
        return isinstance(vars(self).get("q"), Values)

    def _q(self, method: str) -> ValueFunction:
        if not isinstance(q := vars(self).get("q"), ValueFunction):
            raise UsageError(f"{self.algo} has no ValueFunction called q, so it needs a method {method}.")
        return q

    def _new_pace(self) -> Pace | None:
        """Without one, every step is learned from, however long that takes."""
        return None

    @cached_property
    def _pace(self) -> Pace | None:
        return self._new_pace()

    def _rule(self) -> Any:
        """What an episode calls. A compiled one makes the whole step compiled."""
        return self

    @property
    def steps(self) -> int:
        """Steps learned from."""
        return self._stand_in.steps if self._stand_in else self.experience.steps

    @property
    def episodes(self) -> int:
        """Episodes learned to their end."""
        return self._stand_in.episodes if self._stand_in else self.experience.episodes

    @property
    def epsilon(self) -> float:
        """The present chance of exploring."""
        return self.exploration.scheduled_epsilon() if self.fixed_epsilon is None else self.fixed_epsilon

    def values(self, observation: Any, actions: Sequence[Any] | None = None) -> Doubles:
        """Q for each of these actions; by default for each of `self.actions.listed`."""
        if self._stand_in:
            return self._stand_in.values(observation, actions)
        row = self.task.history.opening(self.layout.row(observation))
        if actions is None:
            return self.values_at(row)
        located = [self.actions.locate(action) for action in actions]
        for action, (number, _) in zip(actions, located, strict=True):
            if number is None:
                raise UsageError(f"The action {action!r:.200} is not near any that this agent can take.")
        return self._values_of(row, located) if located else np.zeros(0)

    def _values_of(self, row: Doubles, located: list[tuple[Any, Doubles]]) -> Doubles:
        return np.asarray(self.values_at(row), np.float64)[[number for number, _ in located]]

    def stream(self, declared: spaces.Space[Any] | None = None) -> LearnerStream:
        return self.guarded.stream(declared) if self.guarded else self.unguarded_stream(declared)

    def unguarded_stream(self, declared: spaces.Space[Any] | None) -> LearnerStream:
        return LearnerStream(self, None if declared is None else RowLayout(narrowed(declared, [])[0]))

    def new_episode(self, declared: RowLayout | None) -> tuple[Episode, Pace | None]:
        """For a stream. It fits the present `task`."""
        intake = Intake(self.task, declared)
        if len(self.actions):
            return Episode(intake, self.exploration, self._rule()), self._pace
        return RangedEpisode(intake, Wandering(self.task, self.exploration), self._rule()), self._pace

    def tend(self, until: float) -> None:
        """Does what compiled code has asked for, by that time if it can."""
        self.experience.tend(self.sensor_labels)

    def hand_over_to(self, guard: Self, keeps_learning: bool) -> None:
        """From now on it acts, and is saved, only through that."""
        self.guarded, self._stand_in = guard, None if keeps_learning else guard
        vars(self).pop("_own_stream", None)

    def in_control(self) -> dict[str, str] | None:
        """Who is, and why, where a guard holds a contest for that."""
        return None

    def rehearse(self) -> None:
        """Has a copy take a few made-up steps, so that all is compiled and loaded before a clock runs."""
        copy, observation = (
            self.from_checkpoint(self.snapshot().without_replay(), self.network_factory),
            self.layout.value(np.clip(1, self.layout.low, self.layout.high)),
        )
        copy.learning = self.learning
        copy.start(observation)
        for copy.fixed_epsilon in (0.0, 1.0, None):
            copy.step(observation, 0.0, False, False)
        copy.diagnostics()

    def state(self) -> Arrays:
        return state_of_attributes(self, self._unsaved)

    def take_state(self, state: Arrays) -> None:
        restore_attributes(self, self._unsaved, state)
