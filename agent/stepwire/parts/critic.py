"""The value function where actions are not listed, and the actor that stands in for its maximum."""

import numpy as np

from stepwire.compiled.struct import Doubles, compiled
from stepwire.networks.mlp_critic import MlpCritic
from stepwire.parts.actor import Actor
from stepwire.parts.exploration import EpsilonGreedy
from stepwire.parts.predictor import Training
from stepwire.parts.steps import UNDECIDED, Steps
from stepwire.parts.task import Task
from stepwire.parts.values import Values

TARGET_NOISE = 0.2
"""Of a stored or imagined a′, in halves of the range, so that no narrow peak of Q gets into a target."""


class Critic(Values):
    """A rule uses it just as it does a ValueFunction."""

    saved = (*Values.saved, "actor")
    network: MlpCritic
    averaged: MlpCritic

    def __init__(
        self, task: Task, hidden: tuple[int, ...], rows: int, training: Training, smoothness: float
    ) -> None:
        encoder, even = task.encoder(), rows + rows % 2
        self.actor = actor = Actor(task, encoder, hidden, even, training, smoothness)
        super().__init__(
            task,
            lambda seed: MlpCritic(encoder, actor.codes, hidden, even, np.random.default_rng(seed)),
            rows,
            training,
        )

    def values_of(self, state: Doubles, actions: Doubles) -> Doubles:
        """Q of each of these rows of actions."""
        self.keep_up()
        most = len(self.errors)
        states, choices = np.tile(state, (most, 1)), np.zeros(most, np.int64)
        parts = [actions[start : start + most] for start in range(0, len(actions), most)]
        outputs = [self.averaged.chosen(states[: len(part)], choices[: len(part)], part) for part in parts]
        return np.asarray(np.concatenate(outputs, dtype=np.float64) * self.scale + self.units.offset)

    def diverged(self) -> bool:
        return super().diverged() or not np.isfinite(self.actor.mlp.parameters.sum())

    @compiled
    def best_choice(self, step: Steps, exploration: EpsilonGreedy, learning: bool) -> int:
        actor = self.actor
        chosen = actor.choose(actor.mlp if learning else actor.averaged, step.successors[:1])
        actor.codes.decode(chosen[0], step.allowed[0], step.next_actions[0])
        return 0

    @compiled
    def decide(self, steps: Steps, deviation: float) -> None:
        """Has the policy choose each a′ that is undecided. Neighbouring rows get the same noise."""
        actor, codes = self.actor, self.actor.codes
        chosen = actor.choose(actor.mlp, steps.successors)
        for i in range(0, len(chosen), 2):
            for k in range(codes.quantities):
                noise = deviation * actor.random.normal()
                chosen[i, k] += noise
                if i + 1 < len(chosen):
                    chosen[i + 1, k] += noise
        for i in range(len(chosen)):
            if steps.next_choices[i] == UNDECIDED:
                steps.next_choices[i] = 0
                codes.decode(chosen[i], steps.allowed[i], steps.next_actions[i])

    @compiled
    def successor_values(self, steps: Steps, exploration: EpsilonGreedy) -> Doubles:
        self.check(steps, len(steps.choices))
        self.decide(steps, TARGET_NOISE)
        values = self.averaged.chosen(steps.successors, steps.next_choices, steps.next_actions)
        for i in range(len(values)):
            self.bootstraps[i] = self.units.offset + self.scale * float(values[i])
        return self.bootstraps[: len(values)]

    @compiled
    def improve_policy(self, steps: Steps) -> None:
        self.actor.improve(steps, self.network)
