"""The supervised networks that a model is made of."""

from typing import ClassVar, NamedTuple

import numpy as np

from stepwire.compiled.struct import Floats, Struct, compiled
from stepwire.networks.mlp import Mlp
from stepwire.networks.optimiser import Optimiser
from stepwire.parts.steps import Steps
from stepwire.parts.task import Task


class Training(NamedTuple):
    optimiser: str = "adam"
    learning_rate: float = 1e-3
    averaging: int = 100
    weight_decay: float = 0.0

    def optimiser_for(self, parameters: Floats) -> Optimiser:
        return Optimiser(self.optimiser, float(self.learning_rate), len(parameters), self.weight_decay)


class Predictor(Struct):
    """`mlp` is trained. Predictions come from `averaged`, which has the same inputs and less noise."""

    saved: ClassVar[tuple[str, ...]] = ("mlp", "averaged", "optimiser")

    def __init__(
        self, task: Task, inputs: Floats, widths: tuple[int, ...], sparse: bool, training: Training
    ) -> None:
        classic = not task.experience.adaptive
        self.mlp = self.averaged = Mlp(inputs, widths, task.seeds, classic=classic, sparse=sparse)
        self.averaging = training.averaging
        if self.averaging > 1:
            self.averaged = Mlp(inputs, widths, task.seeds, classic=classic, sparse=sparse)
            self.averaged.parameters[:] = self.mlp.parameters
        self.optimiser = training.optimiser_for(self.mlp.parameters)

    @compiled
    def reduce_errors(self) -> None:
        """One step on the `mlp.errors` of the last `mlp.forward_rows`."""
        self.optimiser.ascend(self.mlp.parameters, self.mlp.backward_rows(len(self.mlp.inputs)))
        if self.averaging > 1:
            self.optimiser.blend(self.averaged.parameters, self.mlp.parameters, 1 / self.averaging)


class RewardPredictor(Predictor):
    """A last reward often dwarfs the others, so the modern network has an output and a scale for each."""

    def __init__(
        self, task: Task, inputs: Floats, hidden: tuple[int, ...], sparse: bool, training: Training
    ) -> None:
        self.modern, units = task.experience.adaptive, task.experience.units
        super().__init__(task, inputs, (*hidden, 1 + self.modern), sparse, training)
        self.means = units.means if self.modern else np.zeros(1)
        self.gains = units.kinds.gain if self.modern else np.ones(1)

    @compiled
    def kind_of(self, steps: Steps, row: int) -> int:
        return 1 if self.modern and steps.continues[row] == 0 else 0

    @compiled
    def fit(self, steps: Steps) -> None:
        if self.gains[0] == self.gains[-1] == 0:
            return
        outputs, errors = self.mlp.forward_rows(len(steps.choices)), self.mlp.errors
        for i in range(len(outputs)):
            kind = self.kind_of(steps, i)
            errors[i, 0] = errors[i, -1] = 0
            if self.gains[kind] > 0:
                standard = (steps.rewards[i] - self.means[kind]) * self.gains[kind]
                errors[i, kind] = (standard - outputs[i, kind]) / len(outputs)
        self.reduce_errors()

    @compiled
    def predict(self, steps: Steps) -> None:
        """Fills in the rewards, given each row's chance of going on."""
        on, last = 1 / self.gains[0] if self.gains[0] else 0.0, 1 / self.gains[-1] if self.gains[-1] else 0.0
        outputs = self.averaged.forward_rows(len(steps.choices)) if on or last else self.mlp.errors
        for i in range(len(steps.choices)):
            ordinary, final = self.means[0] + on * outputs[i, 0], self.means[-1] + last * outputs[i, -1]
            steps.rewards[i] = final + steps.continues[i] * (ordinary - final)
