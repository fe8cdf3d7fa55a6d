"""Any network's values as a torch module on rows of raw observations, for export."""

import copy

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from stepwire.networks.encoder import Encoder
from stepwire.networks.mlp import LEAK, LINEAR, SIGMOID, VARIANCE_FLOOR, Mlp
from stepwire.networks.mlp_values import OWN_SHARE, MlpValues
from stepwire.networks.network import Network
from stepwire.networks.table import Table
from stepwire.networks.torch_scaling import Standardiser
from stepwire.networks.torch_values import TorchValues, input_shape


def as_module(network: Network, scale: float, space: spaces.Space[object]) -> nn.Module:
    if isinstance(network, Table):
        return nn.Sequential(_Lookup(network), _Times(scale))
    if isinstance(network, TorchValues):
        shaped = nn.Unflatten(1, input_shape(space, network.encoder))
        gain = _Times(scale * float(network.output_parameters[0]))
        return nn.Sequential(Encode(network.encoder), shaped, copy.deepcopy(network.module), gain).eval()
    assert isinstance(network, MlpValues)
    body: nn.Module = mlp_module(network.mlp)
    if network.action_is_input:
        body = _EachAction(body, torch.tensor(network.action_codes))
    else:
        body = nn.Sequential(body, _Mix())
    return nn.Sequential(Encode(network.encoder), body, _Times(scale)).eval()


def mlp_module(mlp: Mlp) -> nn.Sequential:
    module = nn.Sequential()
    for layer in mlp.layers:
        weights = layer.weights if layer.activation == LINEAR else layer.weights.T
        linear = nn.Linear(weights.shape[1], weights.shape[0], device="meta")
        linear.weight = nn.Parameter(torch.tensor(weights.copy()))
        linear.bias = nn.Parameter(torch.tensor(layer.bias[0]))
        module.append(linear)
        if layer.activation == SIGMOID:
            module.append(nn.Sigmoid())
        elif layer.activation != LINEAR:
            module.extend(
                [nn.LayerNorm(len(weights), VARIANCE_FLOOR, elementwise_affine=False), nn.LeakyReLU(LEAK)]
            )
    return module


class _Times(nn.Module):
    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return values * self.factor


class _Mix(nn.Module):
    def forward(self, outputs: torch.Tensor) -> torch.Tensor:
        return OWN_SHARE * outputs[:, :-1] + (1 - OWN_SHARE) * outputs[:, -1:]


class Encode(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        columns = np.repeat(np.arange(len(encoder.shift)), np.diff(encoder.starts))
        self.columns = nn.Buffer(torch.tensor(columns))
        self.scaled = Standardiser(len(columns), np.inf)
        self.scaled.take(encoder.shift[columns], encoder.gain[columns])
        self.clip = min(encoder.clip, self.scaled.clip)
        self.one_hot = nn.Buffer(torch.tensor(encoder.categories[columns] > 0))
        self.category = nn.Buffer(torch.tensor(np.arange(encoder.present) - encoder.starts[columns]).float())
        self.sensors, self.features = encoder.sensors, encoder.features
        self.shown, self.block = encoder.shown, encoder.block

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        blocks_at = self.sensors + self.features
        parts = [self._observation(rows)] + [rows[:, self.sensors : blocks_at].float()] * bool(self.features)
        if self.shown:
            blocks = rows[:, blocks_at : blocks_at + self.shown * self.block].reshape(-1, self.block)
            encoded = torch.cat([self._observation(blocks), blocks[:, self.sensors :].float()], dim=1)
            parts.append(encoded.reshape(-1, self.shown * encoded.shape[1]))
        return torch.cat(parts, dim=1)

    def _observation(self, rows: torch.Tensor) -> torch.Tensor:
        scaled = self.scaled(rows.index_select(1, self.columns))
        return torch.where(
            self.one_hot, (scaled == self.category).float(), scaled.clamp(-self.clip, self.clip)
        )


class _EachAction(nn.Module):
    def __init__(self, body: nn.Module, codes: torch.Tensor) -> None:
        super().__init__()
        self.body = body
        self.codes = nn.Buffer(codes)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        repeated = features[:, None, :].expand(-1, len(self.codes), -1)
        codes = self.codes[None, :, None].expand(features.shape[0], -1, -1)
        values: torch.Tensor = self.body(torch.cat([repeated, codes], dim=2))
        return values[:, :, 0]


class _Lookup(nn.Module):
    def __init__(self, table: Table) -> None:
        super().__init__()
        self.scaled = Standardiser(len(table.low), np.inf)
        self.scaled.take(table.low, 1.0)
        self.last = nn.Buffer(torch.tensor(table.sizes - 1))
        self.strides = nn.Buffer(torch.tensor(table.sizes.prod() // np.cumprod(table.sizes)))
        self.entries = nn.Buffer(torch.tensor(table.parameters).view(int(table.sizes.prod()), -1))

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        cells = torch.minimum((self.scaled(rows) + 0.5).clamp(min=0).long(), self.last)
        return self.entries.index_select(0, (cells * self.strides).sum(dim=1))
