"""Steps on a flat parameter vector, whichever network it belongs to."""

import numpy as np

from stepwire.compiled.arrays import aligned_zeros, flushed
from stepwire.compiled.struct import Floats, Struct, compiled
from stepwire.core.checkpoint import Arrays

RULES = ("sgd", "bounded", "adam")
_SGD, _BOUNDED, _ADAM = range(3)


class Optimiser(Struct):
    saved = ("updates", "size", "momentum")

    def __init__(self, rule: str, rate: float, length: int, decay: float = 0.0) -> None:
        """Each step also takes `rate` × `decay` of its size off each parameter."""
        self.rule = RULES.index(rule)
        self.rate, self.decay = rate, float(decay)
        self.updates = 0
        self.size = aligned_zeros(0 if self.rule == _SGD else length)
        self.momentum = aligned_zeros(length if self.rule == _ADAM else 0)

    def restore(self, arrays: Arrays) -> None:
        """What another rule has gathered is of no use to this one, which then starts afresh."""
        if all(arrays[name].shape == getattr(self, name).shape for name in ("size", "momentum")):
            super().restore(arrays)

    @compiled
    def ascend(self, parameters: Floats, direction: Floats) -> None:
        self.updates += 1
        rate, size, momentum = np.float32(self.rate), self.size, self.momentum
        tiny = np.float32(1e-8)
        kept = np.float32(1 - self.rate * self.decay)
        for i in range(len(parameters) if self.decay else 0):
            parameters[i] = flushed(kept * parameters[i])
        if self.rule == _SGD:
            for i in range(len(parameters)):
                parameters[i] += rate * direction[i]
        elif self.rule == _BOUNDED:
            # After Elsayed, Vasan and Mahmood: no parameter moves further than `rate` in one step.
            for i in range(len(parameters)):
                size[i] = max(flushed(np.float32(0.99995) * size[i]), abs(direction[i]))
                parameters[i] += rate * direction[i] / (size[i] + tiny)
        else:
            rate *= np.float32(np.sqrt(1 - 0.999 ** float(self.updates)) / (1 - 0.9 ** float(self.updates)))
            for i in range(len(parameters)):
                step = flushed(direction[i])
                momentum[i] = flushed(np.float32(0.9) * momentum[i] + np.float32(0.1) * step)
                size[i] = flushed(np.float32(0.999) * size[i] + np.float32(0.001) * step * step)
                parameters[i] += rate * momentum[i] / (np.sqrt(size[i]) + tiny)

    @compiled
    def blend(self, average: Floats, parameters: Floats, weight: float) -> None:
        for i in range(len(average)):
            average[i] += np.float32(weight) * (parameters[i] - average[i])
