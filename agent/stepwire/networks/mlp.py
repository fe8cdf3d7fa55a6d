"""A compiled multi-layer perceptron whose parameters, and their gradient, are each one flat vector."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from stepwire.compiled.arrays import (
    aligned_zeros,
    multiply,
    multiply_sparse,
    multiply_transposed,
    sigmoid,
    transpose,
)
from stepwire.compiled.simd import WIDTH, load, multiply_add, spread, store, total, where_positive
from stepwire.compiled.struct import Floats, Struct, compiled
from stepwire_protocol.errors import UsageError

LINEAR, SIGMOID, NORMALISED_LEAKY = range(3)
LEAK = 0.01
VARIANCE_FLOOR = 1e-5
MAX_PARAMETERS = 100_000_000
MANY_ROWS = 64
"""From here on, it pays to transpose the weights first."""


class Layer(Struct):
    """Weights are inputs × outputs. The linear last layer, which is narrow, has them the other way round."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        activation: int,
        sparse: bool,
        first: bool,
        rows: int,
        storage: Floats,
        gradient: Floats,
    ) -> None:
        self.sparse = sparse and first
        shape = (outputs, inputs) if activation == LINEAR else (inputs, outputs)
        self.activation = activation
        self.weights = storage[:-outputs].reshape(shape)
        self.bias = storage[-outputs:].reshape(1, outputs)
        self.weight_gradient = gradient[:-outputs].reshape(shape)
        self.bias_gradient = gradient[-outputs:].reshape(1, outputs)
        self.outputs = aligned_zeros(rows, outputs)
        self.errors = aligned_zeros(rows, outputs)
        self.gains = np.zeros(rows, np.float32)
        self.transposed = aligned_zeros(outputs, inputs if rows >= MANY_ROWS and not first else 0)

    @compiled
    def forward(self, inputs: Floats) -> Floats:
        outputs, bias = self.outputs[: len(inputs)], self.bias
        if self.activation == LINEAR:
            multiply_transposed(outputs, inputs, self.weights)
        elif self.sparse:
            multiply_sparse(outputs, inputs, self.weights)
        else:
            multiply(outputs, inputs, self.weights)
        if self.activation == NORMALISED_LEAKY:
            self.normalise(outputs)
        elif self.activation == SIGMOID:
            for i in range(len(outputs)):
                for j in range(outputs.shape[1]):
                    outputs[i, j] = sigmoid(outputs[i, j] + bias[0, j])
        else:
            for i in range(len(outputs)):
                for j in range(outputs.shape[1]):
                    outputs[i, j] += bias[0, j]
        return outputs

    @compiled
    def normalise(self, outputs: Floats) -> None:
        """Adds the bias, then LayerNorm without gain, then LeakyReLU."""
        width, bias, gains = outputs.shape[1], self.bias, self.gains
        share, zero, one = np.float32(1 / width), spread(0.0), spread(1.0)
        for i in range(len(outputs)):
            sums = squares = zero
            for j in range(0, width, WIDTH):
                x = multiply_add(load(outputs, i, j), one, load(bias, 0, j))
                sums, squares = multiply_add(x, one, sums), multiply_add(x, x, squares)
                store(outputs, i, j, x)
            mean = total(sums) * share
            variance = max(total(squares) * share - mean * mean, np.float32(0))
            gains[i] = gain = np.float32(1) / np.sqrt(variance + np.float32(VARIANCE_FLOOR))
            for j in range(0, width, WIDTH):
                x = multiply_add(load(outputs, i, j), spread(gain), spread(-mean * gain))
                store(outputs, i, j, where_positive(x, x, multiply_add(x, spread(LEAK), zero)))

    @compiled
    def deactivate(self, rows: int) -> Floats:
        """Takes `errors` back through the activation, in place."""
        errors, outputs = self.errors[:rows], self.outputs
        if self.activation == NORMALISED_LEAKY:
            self.normalise_backward(errors)
        elif self.activation == SIGMOID:
            for i in range(len(errors)):
                for j in range(errors.shape[1]):
                    errors[i, j] *= outputs[i, j] * (np.float32(1) - outputs[i, j])
        return errors

    @compiled
    def pass_down(self, errors: Floats, below: Floats) -> None:
        """Takes them on through the weights."""
        if self.activation == LINEAR:
            multiply(below, errors, self.weights)
        elif len(errors) >= MANY_ROWS and self.transposed.size:
            transpose(self.transposed, self.weights)
            multiply(below, errors, self.transposed)
        else:
            multiply_transposed(below, errors, self.weights)

    @compiled
    def fill_gradient(self, errors: Floats, inputs: Floats) -> None:
        if self.activation == LINEAR:
            multiply(self.weight_gradient, errors.T, inputs)
        elif self.sparse:
            multiply_sparse(self.weight_gradient, inputs.T, errors)
        else:
            multiply(self.weight_gradient, inputs.T, errors)
        for j in range(0, errors.shape[1], WIDTH):
            sums = spread(0.0)
            for i in range(len(errors)):
                sums = multiply_add(load(errors, i, j), spread(1.0), sums)
            store(self.bias_gradient, 0, j, sums)

    @compiled
    def normalise_backward(self, errors: Floats) -> None:
        width, outputs = errors.shape[1], self.outputs
        zero, one = spread(0.0), spread(1.0)
        for i in range(len(errors)):
            sums = products = zero
            for j in range(0, width, WIDTH):
                y, error = load(outputs, i, j), load(errors, i, j)
                sums = multiply_add(error, where_positive(y, one, spread(LEAK)), sums)
                products = multiply_add(error, y, products)
            gain = self.gains[i]
            shift, slope = -gain * total(sums) / width, -gain * total(products) / width
            for j in range(0, width, WIDTH):
                y = load(outputs, i, j)
                shared = multiply_add(
                    y, where_positive(y, spread(slope), spread(slope / LEAK)), spread(shift)
                )
                own = where_positive(y, spread(gain), spread(gain * LEAK))
                store(errors, i, j, multiply_add(load(errors, i, j), own, shared))


class Mlp(Struct):
    """Write rows into `inputs` and call `forward_rows`; then write `errors`, call `backward_rows`."""

    saved = ("parameters",)

    def __init__(
        self,
        inputs: Floats,
        widths: Sequence[int],
        seeds: np.random.Generator,
        *,
        classic: bool,
        sparse: bool,
    ) -> None:
        """`classic` gives the paper preset's units and starting weights. `sparse` inputs are mostly 0."""
        self.inputs = inputs
        widths = [inputs.shape[1], *widths]
        ends = np.cumsum([0] + [(below + 1) * above for below, above in pairwise(widths)])
        if ends[-1] > MAX_PARAMETERS:
            raise UsageError(
                f"A network of widths {widths} is over the limit of {MAX_PARAMETERS:,} parameters."
            )
        self.parameters = aligned_zeros(ends[-1])
        self.gradient = aligned_zeros(ends[-1])
        self.layers = []
        for depth, (below, above) in enumerate(pairwise(widths)):
            own = slice(ends[depth], ends[depth + 1])
            if depth == len(widths) - 2:
                # Zeros make every value 0 until the first reward, whatever its units turn out to be.
                activation, bound = LINEAR, 0.1 if classic else 0.0
            elif classic:
                activation, bound = SIGMOID, 8.0 if depth == 0 else 1.0
            else:
                activation, bound = NORMALISED_LEAKY, below**-0.5
            self.parameters[own] = seeds.uniform(-bound, bound, own.stop - own.start)
            self.layers.append(
                Layer(
                    below,
                    above,
                    activation,
                    sparse,
                    depth == 0,
                    len(inputs),
                    self.parameters[own],
                    self.gradient[own],
                )
            )
        self.last_layer = self.parameters[ends[-2] :]
        self.errors = self.layers[-1].errors

    @compiled
    def forward_rows(self, rows: int) -> Floats:
        signal = self.inputs[:rows]
        for depth in range(len(self.layers)):
            signal = self.layers[depth].forward(signal)
        return signal

    @compiled
    def propagate(self, rows: int) -> Floats:
        """Takes `errors` back to the first layer's sums."""
        for depth in range(len(self.layers) - 1, 0, -1):
            layer = self.layers[depth]
            layer.pass_down(layer.deactivate(rows), self.layers[depth - 1].errors)
        return self.layers[0].deactivate(rows)

    @compiled
    def backward_rows(self, rows: int) -> Floats:
        """The gradient of Σ errors · outputs at the last `forward_rows`."""
        self.propagate(rows)
        signal = self.inputs[:rows]
        for depth in range(len(self.layers)):
            layer = self.layers[depth]
            layer.fill_gradient(layer.errors[:rows], signal)
            signal = layer.outputs[:rows]
        return self.gradient

    @compiled
    def input_slopes(self, rows: int, slopes: Floats) -> None:
        """The gradient of that sum by the last inputs, as many as `slopes` has columns."""
        weights = self.layers[0].weights
        multiply_transposed(slopes, self.propagate(rows), weights[len(weights) - slopes.shape[1] :])
