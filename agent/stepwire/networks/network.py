"""The interface that learners are written against."""

from stepwire.compiled.struct import Doubles, Floats, Integers, Struct, compiled
from stepwire.networks.optimiser import Optimiser


class Network(Struct):
    """Action values for rows of raw observations, with all parameters in one float32 vector."""

    saved = ("parameters",)

    parameters: Floats
    output_parameters: Floats
    """The part of `parameters` that scales every value when it is scaled."""

    @compiled
    def values(self, states: Doubles) -> Floats:
        """A row for each state, a column for each action."""
        raise NotImplementedError

    @compiled
    def chosen(self, states: Doubles, choices: Integers, actions: Doubles) -> Floats:
        """Q of each state, and of the action with that number or, where none are listed, that row."""
        raise NotImplementedError

    @compiled
    def gradient_of(self, weights: Floats) -> Floats:
        """Σ weights[i] · ∇Q of row i. It must directly follow `chosen`."""
        raise NotImplementedError

    @compiled
    def rescale(self, factor: float) -> None:
        """Multiplies every value."""
        outputs = self.output_parameters
        for i in range(len(outputs)):
            outputs[i] *= factor

    @compiled
    def improve(self, weights: Floats, optimiser: Optimiser) -> None:
        """One step along `gradient_of(weights)`."""
        optimiser.ascend(self.parameters, self.gradient_of(weights))
