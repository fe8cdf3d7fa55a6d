"""An agent's greedy policy as one self-contained ONNX graph."""

import importlib.util
import json
import logging
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray

from stepwire.core.actions import Actions
from stepwire.core.files import check_replaceable, write_atomically
from stepwire.learners.learner import Learner
from stepwire.networks.action_codes import ActionCodes
from stepwire.networks.torch_scaling import Standardiser
from stepwire.parts.modules import Decode
from stepwire_protocol.errors import StepwireError, UsageError, printable

FORMAT_VERSION = 1
# The lowest that torch's exporter writes without converting; older runtimes read it too.
OPSET = 18
ONNX_MARK = b"\n\x0eformat_version\x12"
"""The first key of the metadata, as protobuf writes it."""


class Policy(torch.nn.Module):
    """`greedy_module`, then the choice among the allowed actions."""

    def __init__(self, agent: Learner) -> None:
        super().__init__()
        self.network, self.offset = agent.greedy_module()
        self.actions = torch.nn.Buffer(torch.from_numpy(_as_given(agent.actions, agent.actions.table)))
        self.mask_entries = torch.nn.Buffer(torch.from_numpy(_mask_entries(agent.actions)))

    def forward(
        self,
        observation: torch.Tensor,
        action_mask: torch.Tensor | None = None,
        state: torch.Tensor | None = None,
    ) -> tuple[torch.Tensor, ...]:
        values = self.network(observation) if state is None else self.network(observation, state)
        allowed = values
        if action_mask is not None:
            forbidden = (action_mask.to(torch.int32)[:, self.mask_entries] == 0).any(dim=2)
            allowed = values.masked_fill(forbidden, -torch.inf)
        choice = allowed.argmax(dim=1)
        outputs = (values + self.offset, self.actions.index_select(0, choice))
        return outputs if state is None else (*outputs, self.network.next_state(observation, state, choice))


class RangedPolicy(torch.nn.Module):
    """The same where actions are not listed. It has no values to give."""

    def __init__(self, agent: Learner) -> None:
        super().__init__()
        self.network, _ = agent.greedy_module()
        self.sample = torch.from_numpy(_as_given(agent.actions, np.zeros((1, agent.actions.layout.size))))
        exact = agent.actions.layout.dtype == np.float64 and self.sample.dtype != torch.float32
        self.decode = Decode(ActionCodes(agent.actions), torch.float64 if exact else torch.float32)

    def forward(
        self,
        observation: torch.Tensor,
        action_mask: torch.Tensor | None = None,
        state: torch.Tensor | None = None,
    ) -> tuple[torch.Tensor, ...]:
        rows = self.decode(
            self.network(observation) if state is None else self.network(observation, state), action_mask
        )
        action = rows.to(self.sample.dtype).reshape(-1, *self.sample.shape[1:])
        return (action,) if state is None else (action, self.network.next_state(observation, state, rows))


def export_onnx(agent: Learner, path: str | os.PathLike[str]) -> dict[str, Any]:
    """Writes the graph, and returns its metadata."""
    if not importlib.util.find_spec("onnxscript"):
        raise UsageError("Export needs two more packages. Install them with: pip install onnx onnxscript")
    check_replaceable(Path(path), ONNX_MARK)
    policy = (Policy if len(agent.actions) else RangedPolicy)(agent).eval()
    number = torch.float64 if _needs_doubles(policy) and agent.layout.dtype == np.float64 else torch.float32
    # A batch of two, since the exporter takes a size of one for a constant.
    row = np.clip(0, agent.layout.low, agent.layout.high)
    inputs = {"observation": torch.tensor(row, dtype=number).repeat(2, 1)}
    outputs = ["values", "action"] if len(agent.actions) else ["action"]
    if agent.actions.mask_size:
        inputs["action_mask"] = torch.ones(2, agent.actions.mask_size, dtype=torch.int8)
    if state_size := getattr(agent, "state_size", 0):
        inputs["state"] = torch.zeros(2, state_size, dtype=number)
        outputs.append("next_state")
    model = _trace(policy, inputs, outputs)
    metadata = {
        "format_version": FORMAT_VERSION,
        "algo": agent.algo,
        "steps": agent.steps,
        "inputs": list(inputs),
        "outputs": outputs,
        "observation": agent.sensor_names or agent.layout.names(),
        "actions": _as_given(agent.actions, agent.actions.table).tolist(),
    }
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    write_atomically(Path(path), model.SerializeToString())
    return metadata


def _needs_doubles(policy: torch.nn.Module) -> bool:
    """Whether float32 would round a sensor by over a thousandth of its deviation."""
    scalings = [each for each in policy.modules() if isinstance(each, Standardiser)]
    return any((each.mean.abs() * each.gain).max() > 1e4 for each in scalings)


def _trace(policy: torch.nn.Module, inputs: dict[str, torch.Tensor], outputs: list[str]) -> Any:
    # The bounds only spare torch some proofs that it fails at. The graph takes a batch of one too.
    batch = torch.export.Dim("batch", min=2, max=2**31 - 1)
    # The exporter's remarks are about its own insides, and a user can act on none of them.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                policy,
                kwargs=inputs,
                input_names=list(inputs),
                output_names=outputs,
                dynamic_shapes={name: {0: batch} for name in inputs},
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise StepwireError(f"torch cannot write this network as ONNX: {printable(cause)}") from error
    assert program is not None
    model = program.model_proto
    for port in [*model.graph.input, *model.graph.output]:
        if size := port.type.tensor_type.shape.dim[0].dim_value:
            raise StepwireError(
                f"torch cannot write this network as ONNX: it fixed the batch of {port.name} at {size}. "
                "In a custom network, write rows.shape[0] in place of len(rows); otherwise upgrade torch."
            )
    # These hold stack traces, with the paths of the machine that exported.
    for node in model.graph.node:
        node.ClearField("metadata_props")
    return model


def _as_given(actions: Actions, rows: NDArray[np.float64]) -> NDArray[Any]:
    """Each action in its space's shape and type; those of a Dict or Tuple as one flat row."""
    space = actions.space
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return rows.astype(np.float32)
    return rows.astype(space.dtype).reshape(len(rows), *(space.shape or ()))


def _mask_entries(actions: Actions) -> NDArray[np.int64]:
    """For each action, the entries of the environment's mask that must all be set."""
    probes = 1 - np.eye(actions.mask_size, dtype=np.int8)
    needed = np.array([~actions.allowed(probe) for probe in probes]).reshape(-1, len(actions))
    return np.ascontiguousarray(np.nonzero(needed.T)[1].reshape(len(actions), -1))
