"""What follows the real step's update, where actions are not listed and steps are stored."""

from typing import Any

from stepwire.compiled.struct import Struct, compiled
from stepwire.networks.rewards import FINAL
from stepwire.networks.scaling import COUNT
from stepwire.parts.critic import Critic
from stepwire.parts.novelty import Novelty
from stepwire.parts.task import Task

LONGER_WITH_ENDINGS = 3
"""An actor finds the critic's errors, so going on looks better than a good end. Real rewards mend that."""


class Drills(Struct):
    saved = ("novelty", "counted")

    def __init__(self, task: Task, rule: Any, critic: Critic, span: int, curiosity: float) -> None:
        self.rule, self.critic, self.experience = rule, critic, task.experience
        self.batch = task.batch(len(rule.returns))
        self.span = span
        self.novelty = Novelty(task, critic.actor.mlp.inputs, curiosity)
        self.counted = 0

    @compiled
    def of_critic(self) -> None:
        """Sarsa's update on spans of stored steps, whose real rewards carry further than one step's."""
        if self.counted != self.experience.steps:
            self.counted = self.experience.steps
            self.novelty.count(self.rule.batch.rewards[0])
        span = self.span * (LONGER_WITH_ENDINGS if self.experience.units.pool[COUNT, FINAL] else 1)
        self.experience.draw_spans(self.batch, 0, span)
        targets = self.rule.one_step_targets(self.batch)
        self.novelty.add_to(targets, span)
        self.critic.move_toward(self.batch, targets)

    @compiled
    def of_actor(self) -> None:
        self.experience.draw(self.batch, 0)
        self.critic.improve_policy(self.batch)
