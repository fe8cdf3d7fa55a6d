"""Values from the compiled MLP, where the action is an input."""

import numpy as np

from stepwire.compiled.arrays import aligned_zeros
from stepwire.compiled.struct import Doubles, Floats, Integers, compiled
from stepwire.networks.action_codes import ActionCodes
from stepwire.networks.encoder import Encoder
from stepwire.networks.mlp import Mlp
from stepwire.networks.network import Network


class MlpCritic(Network):
    def __init__(
        self,
        encoder: Encoder,
        codes: ActionCodes,
        hidden: tuple[int, ...],
        rows: int,
        seeds: np.random.Generator,
    ) -> None:
        self.encoder, self.codes = encoder, codes
        inputs = aligned_zeros(rows, encoder.width + codes.width)
        self.mlp = Mlp(inputs, (*hidden, 1), seeds, classic=False, sparse=encoder.sparse)
        self.parameters, self.output_parameters = self.mlp.parameters, self.mlp.last_layer
        self.outputs, self.errors = self.mlp.layers[-1].outputs.reshape(-1), self.mlp.errors.reshape(-1)

    @compiled
    def chosen(self, states: Doubles, choices: Integers, actions: Doubles) -> Floats:
        for i in range(len(states)):
            self.encoder.encode(states[i], self.mlp.inputs[i])
            self.codes.encode(actions[i], self.mlp.inputs[i, self.encoder.width :])
        self.mlp.forward_rows(len(states))
        return self.outputs[: len(states)]

    @compiled
    def gradient_of(self, weights: Floats) -> Floats:
        for i in range(len(weights)):
            self.errors[i] = weights[i]
        return self.mlp.backward_rows(len(weights))

    @compiled
    def fill_slopes(self, slopes: Floats) -> None:
        """∂Q by each code of the action, for each row. It must directly follow `chosen`."""
        self.errors[:] = 1
        self.mlp.input_slopes(len(slopes), slopes)
