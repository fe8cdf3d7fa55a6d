"""The model M of the environment: networks for the successor, the reward and the termination."""

import numpy as np

from stepwire.compiled.arrays import copy, sigmoid
from stepwire.compiled.random import Random
from stepwire.compiled.struct import Floats, Struct, compiled
from stepwire.learners.settings import ModelSettings
from stepwire.learners.steps import UNDECIDED, Steps
from stepwire.learners.values import RECENT
from stepwire.networks.encoder import Encoder
from stepwire.networks.mlp import Mlp
from stepwire.networks.optimiser import Optimiser
from stepwire.spaces.actions import ActionSet
from stepwire.spaces.observations import ObservationLayout


class Regression(Struct):
    saved = ("mlp", "optimiser")

    def __init__(self, widths: tuple[int, ...], settings: ModelSettings, seeds: np.random.Generator) -> None:
        self.mlp = Mlp(widths, settings.architecture == "paper", 1 + settings.replay, seeds)
        self.optimiser = Optimiser(
            settings.model_optimiser, settings.model_learning_rate, len(self.mlp.parameters)
        )

    @compiled
    def reduce_errors(self, rows: int) -> None:
        self.optimiser.ascend(self.mlp.parameters, self.mlp.backward_rows(rows))


class Model(Struct):
    """The paper's networks each see s and a, and the first predicts s′ itself.

    The modern first network predicts the change of a measured column and the chances of a discrete one. The other two
    also see that outcome, so that reward and termination fit the successor that was drawn. The termination network's
    further outputs say which actions s′ allows.
    """

    saved = (
        "inputs", "outcomes", "transition", "reward", "termination", "random", "reward_mean", "reward_variance",
        "steps_seen", "masked", "error",
    )  # fmt: skip

    def __init__(
        self,
        settings: ModelSettings,
        layout: ObservationLayout,
        actions: ActionSet,
        seeds: np.random.Generator,
    ) -> None:
        self.modern = modern = settings.architecture == "modern"
        self.inputs = Encoder(layout, adaptive=modern, one_hot=modern)
        self.outcomes = Encoder(layout, adaptive=modern, one_hot=modern)
        self.relative = (self.outcomes.measured & modern).astype(np.float32)
        self.outcome = np.zeros(layout.size, np.float32)
        self.target = np.zeros(self.outcomes.width, np.float32)
        self.action_codes = (
            actions.codes() if modern else np.linspace(0, 1, len(actions), dtype=np.float32)[:, None]
        )
        cause = self.inputs.width + self.action_codes.shape[1]
        both, first = cause + modern * self.outcomes.width, settings.model_hidden[:1]
        self.transition = Regression((cause, *settings.model_hidden, self.outcomes.width), settings, seeds)
        self.reward = Regression((both, *first, 1), settings, seeds)
        self.termination = Regression((both, *first, 1 + len(actions)), settings, seeds)
        self.random = Random(seeds)
        self.reward_mean = 0.0
        self.reward_variance = 0.0 if modern else 1.0
        self.steps_seen = 0
        self.masked = False
        self.error = 1.0

    @compiled
    def fit(self, steps: Steps) -> None:
        """One update of each network. The first row is the newest real step."""
        rows = len(steps.actions)
        share = np.float32(1 / rows)
        self.follow_step(steps)
        expected, errors = self.expected_outcomes(steps), self.transition.mlp.errors
        for i in range(rows):
            self.encode_outcome(steps, i)
            for j in range(len(self.target)):
                errors[i, j] = share * (self.target[j] - expected[i, j])
        squares = 0.0
        for j in range(len(self.target)):
            squares += (errors[0, j] * rows) ** 2
        self.error += RECENT * (np.sqrt(squares / len(self.outcome)) - self.error)
        self.transition.reduce_errors(rows)

        rewards, deviation = self.reward.mlp.forward_rows(rows), np.sqrt(self.reward_variance)
        logits, errors = self.termination.mlp.forward_rows(rows), self.termination.mlp.errors
        for i in range(rows):
            standard = (steps.rewards[i] - self.reward_mean) / deviation if deviation else 0.0
            self.reward.mlp.errors[i, 0] = share * (standard - rewards[i, 0])
            errors[i, 0] = share * (1 - steps.going_on[i] - sigmoid(logits[i, 0]))
            for action in range(steps.allowed.shape[1] if self.masked else 0):
                errors[i, 1 + action] = share * (steps.allowed[i, action] - sigmoid(logits[i, 1 + action]))
        if deviation:
            self.reward.reduce_errors(rows)
        self.termination.reduce_errors(rows)

    @compiled
    def predict(self, steps: Steps) -> None:
        """From each row's s and a, fills in what follows."""
        rows = len(steps.actions)
        expected = self.expected_outcomes(steps)
        for i in range(rows):
            self.outcomes.decode(expected[i], self.outcome, self.random)
            for j in range(len(self.outcome)):
                steps.successors[i, j] = self.outcome[j] + self.relative[j] * steps.states[i, j]
            self.encode_outcome(steps, i)
        deviation = np.sqrt(self.reward_variance)
        rewards = self.reward.mlp.forward_rows(rows if deviation else 0)
        logits = self.termination.mlp.forward_rows(rows)
        for i in range(rows):
            steps.rewards[i] = self.reward_mean + (deviation * rewards[i, 0] if deviation else 0.0)
            steps.going_on[i] = sigmoid(-logits[i, 0])
            steps.next_actions[i] = UNDECIDED
            for action in range(steps.allowed.shape[1]):
                steps.allowed[i, action] = not self.masked or logits[i, 1 + action] > 0

    @compiled
    def follow_step(self, steps: Steps) -> None:
        self.steps_seen += 1
        self.inputs.observe(steps.states[0])
        self.outcomes.observe(self.outcome_of(steps, 0))
        if self.modern:
            before = steps.rewards[0] - self.reward_mean
            self.reward_mean += before / self.steps_seen
            product = before * (steps.rewards[0] - self.reward_mean)
            self.reward_variance += (product - self.reward_variance) / self.steps_seen
        for action in range(steps.allowed.shape[1]):
            self.masked |= not steps.allowed[0, action]

    @compiled
    def expected_outcomes(self, steps: Steps) -> Floats:
        causes = self.transition.mlp.inputs
        for i in range(len(steps.actions)):
            self.inputs.encode(steps.states[i], causes[i])
            copy(causes[i, self.inputs.width :], self.action_codes[steps.actions[i]])
        outputs = self.transition.mlp.forward_rows(len(steps.actions))
        for i in range(len(outputs)):
            self.outcomes.expect(outputs[i])
        return outputs

    @compiled
    def outcome_of(self, steps: Steps, row: int) -> Floats:
        for j in range(len(self.outcome)):
            self.outcome[j] = steps.successors[row, j] - self.relative[j] * steps.states[row, j]
        return self.outcome

    @compiled
    def encode_outcome(self, steps: Steps, row: int) -> None:
        """Fills `target`, and the row's inputs to the reward and termination networks."""
        self.outcomes.encode(self.outcome_of(steps, row), self.target)
        cause, both = self.transition.mlp.inputs[row], self.reward.mlp.inputs[row]
        copy(both, cause)
        if self.modern:
            copy(both[len(cause) :], self.target)
        copy(self.termination.mlp.inputs[row], both)
