"""Action values from any torch module, whose parameters become views of the flat vector."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from stepwire.compiled.struct import Doubles, Floats, Integers
from stepwire.core.checkpoint import Arrays
from stepwire.networks.encoder import Encoder
from stepwire.networks.network import Network
from stepwire_protocol.errors import UsageError, printable

Factory = Callable[[spaces.Space[Any], int], torch.nn.Module]


class TorchValues(Network):
    """The last parameter is a gain on the module's outputs, so the reward scale can move under it."""

    def __init__(
        self,
        factory: Factory,
        space: spaces.Space[Any],
        encoder: Encoder,
        action_count: int,
        rows: int,
        seed: int,
    ) -> None:
        self.encoder = encoder
        self.inputs = np.zeros((rows, encoder.width), np.float32)
        self.batch = torch.from_numpy(self.inputs).view(rows, *input_shape(space, encoder))
        self.module = _built(factory, space, action_count, self.batch[:1], seed)
        self.trained = [each for each in self.module.parameters() if each.requires_grad]
        flat = torch.cat([*(each.detach().reshape(-1) for each in self.trained), torch.ones(1)])
        for each, view in zip(
            self.trained, flat[:-1].split([each.numel() for each in self.trained]), strict=True
        ):
            each.data = view.view_as(each)
        self.parameters = flat.numpy()
        self.output_parameters = self.parameters[-1:]
        self.gradient = np.zeros_like(self.parameters)
        self.module_gradient = torch.from_numpy(self.gradient[:-1])
        self.outputs = torch.zeros(0)
        self.choices = np.zeros(0, np.int64)

    def _outputs(self, states: Doubles) -> torch.Tensor:
        for state, inputs in zip(states, self.inputs, strict=False):
            self.encoder.encode(state, inputs)
        outputs: torch.Tensor = self.module(self.batch[: len(states)])
        return outputs

    def values(self, states: Doubles) -> Floats:
        with torch.inference_mode():
            return np.ascontiguousarray(self._outputs(states).numpy() * self.output_parameters)

    def chosen(self, states: Doubles, choices: Integers, actions: Doubles) -> Floats:
        with torch.enable_grad():
            self.outputs, self.choices = self._outputs(states), choices.copy()
        return self._chosen_outputs() * self.output_parameters

    def _chosen_outputs(self) -> Floats:
        return np.asarray(self.outputs.detach().numpy()[np.arange(len(self.choices)), self.choices])

    def gradient_of(self, weights: Floats) -> Floats:
        errors = np.zeros(self.outputs.shape, np.float32)
        errors[np.arange(len(weights)), self.choices] = weights * self.output_parameters
        parts = torch.autograd.grad(
            self.outputs, self.trained, torch.from_numpy(errors), materialize_grads=True
        )
        torch.cat([part.reshape(-1) for part in parts], out=self.module_gradient)
        if self.encoder.adaptive:
            self.gradient[-1] = weights @ self._chosen_outputs()
        return self.gradient

    def rescale(self, factor: float) -> None:
        """A gain of 0 would let no gradient through, so the module is left to unlearn instead."""
        self.output_parameters[0] = self.output_parameters[0] * factor if factor else 1

    def _untrained(self) -> dict[str, torch.Tensor]:
        tensors = self.module.state_dict(keep_vars=True)
        return {f"module.{name}": tensor for name, tensor in tensors.items() if not tensor.requires_grad}

    def state(self) -> Arrays:
        return super().state() | {
            name: each.detach().numpy().copy() for name, each in self._untrained().items()
        }

    def restore(self, arrays: Arrays) -> None:
        super().restore(arrays)
        for name, tensor in self._untrained().items():
            tensor.detach().numpy()[...] = arrays[name]


def input_shape(space: spaces.Space[Any], encoder: Encoder) -> tuple[int, ...]:
    """Arrays keep their shape. Anything else arrives flat, with categories one-hot."""
    if isinstance(space, spaces.Box | spaces.MultiBinary) and space.shape:
        return space.shape
    return (encoder.width,)


def _built(
    factory: Factory, space: spaces.Space[Any], count: int, sample: torch.Tensor, seed: int
) -> torch.nn.Module:
    wanted = "The network factory must take (observation_space, n_actions) and return a torch.nn.Module"
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            # Evaluation mode: dropout and batch statistics would make a value depend on more than the state.
            module = factory(space, count).float().eval()
            shape = tuple(module(sample).shape)
    except Exception as error:
        cause = printable(f"{type(error).__name__}: {error}")
        raise UsageError(f"{wanted}; with inputs of shape {tuple(sample.shape)} it gave {cause}") from error
    if shape != (1, count):
        raise UsageError(
            f"The network must give a value for each action, of shape (1, {count}) here, not {shape}."
        )
    if not any(each.requires_grad for each in module.parameters()):
        raise UsageError(f"{wanted} with parameters to learn.")
    return module
