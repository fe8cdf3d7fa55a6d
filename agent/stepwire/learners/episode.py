"""One environment's episode. It runs compiled around a compiled rule, and interpreted around any other."""

from typing import Any, ClassVar

from stepwire.compiled.struct import Struct, compiled
from stepwire.parts.exploration import EpsilonGreedy
from stepwire.parts.intake import UNKNOWN, Intake
from stepwire.parts.wandering import Wandering

ENDED = -1
ON_SCHEDULE = -1.0


class Episode(Struct):
    """`begin` and `advance` return an action's number, ENDED, or the intake's verdict on a fault.

    `rule` has the methods `new_trace`, `choose` and `learn` of a Learner. An `epsilon` may be ON_SCHEDULE.
    """

    saved: ClassVar[tuple[str, ...]] = ("intake", "trace", "steps_to_hold")

    def __init__(self, intake: Intake, exploration: EpsilonGreedy, rule: Any) -> None:
        self.intake, self.step = intake, intake.step
        self.exploration = exploration
        self.rule, self.trace = rule, rule.new_trace()
        self.unlearned = False
        self.steps_to_hold = 0

    @compiled
    def abandon(self) -> None:
        self.intake.running = self.unlearned = False

    @compiled
    def begin(self, learning: bool, epsilon: float) -> int:
        self.unlearned, self.steps_to_hold = False, 0
        self.trace.clear()
        verdict = self.intake.begin()
        return verdict if verdict else self.pick(learning, epsilon)

    @compiled
    def advance(
        self, reward: float, terminated: bool, truncated: bool, applied: int, learning: bool, epsilon: float
    ) -> int:
        verdict = self.intake.take(reward, terminated, truncated, applied)
        self.unlearned = learning and applied != UNKNOWN and not verdict
        if verdict:
            return verdict
        if applied == UNKNOWN:
            self.trace.clear()
        else:
            if self.intake.overridden or not learning:
                self.trace.cut()
            self.trace.note(self.step)
        # A truncated episode's last a′ is never taken, but its value is the bootstrap.
        choice = ENDED if terminated else self.pick(learning, epsilon)
        return ENDED if truncated else choice

    @compiled
    def digest(self, updating: bool) -> bool:
        """Keeps the last step, if that is due, and learns from it. True if the experience needs tending."""
        learning, self.unlearned = self.unlearned, False
        if learning:
            self.intake.keep()
            self.exploration.count_step(float(self.step.rewards[0]), bool(self.step.continues[0] == 0))
            if updating:
                self.rule.learn(self.step, self.trace)
            else:
                self.trace.cut()
        return self.intake.needs_tending(learning)

    @compiled
    def pick(self, learning: bool, epsilon: float) -> int:
        exploration, step = self.exploration, self.step
        if epsilon == ON_SCHEDULE:
            epsilon = exploration.scheduled_epsilon()
        choice = int(step.next_choices[0])
        if self.steps_to_hold > 0 and epsilon > 0 and step.allowed[0, choice]:
            self.steps_to_hold -= 1
            return choice
        self.steps_to_hold = exploration.steps_to_explore(epsilon) - 1
        if self.steps_to_hold >= 0:
            choice = exploration.any_allowed(step.allowed[0])
        else:
            choice = int(self.rule.choose(step, self.trace, learning))
        if not 0 <= choice < len(step.table) or (self.intake.running and not step.allowed[0, choice]):
            raise ValueError("A learner's choose must return the number of an allowed action")
        step.next_choices[0] = choice
        return choice


class RangedEpisode(Episode):
    """Where actions are not listed. The action's number is then 0, and its row is in `step.next_actions`."""

    saved = (*Episode.saved, "wandering")

    def __init__(self, intake: Intake, wandering: Wandering, rule: Any) -> None:
        super().__init__(intake, wandering.exploration, rule)
        self.wandering = wandering

    @compiled
    def pick(self, learning: bool, epsilon: float) -> int:
        if epsilon == ON_SCHEDULE:
            epsilon = self.exploration.scheduled_epsilon()
        self.step.next_choices[0] = self.rule.choose(self.step, self.trace, learning)
        if epsilon > 0:
            self.wandering.perturb(self.step, epsilon, self.intake.age == 0)
        return 0
