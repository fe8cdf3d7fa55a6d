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

from stepwire.core.files import check_replaceable, write_atomically
from stepwire.export.guarded import GuardedPolicy
from stepwire.export.policies import as_given, policy_of
from stepwire.guard.guarded import Guarded
from stepwire.learners.learner import Learner
from stepwire.networks.torch_scaling import Standardiser
from stepwire_protocol.errors import StepwireError, UsageError, printable

FORMAT_VERSION = 1
# The lowest that torch's exporter writes without converting; older runtimes read it too.
OPSET = 18
ONNX_MARK = b"\n\x0eformat_version\x12"
"""The first key of the metadata, as protobuf writes it."""


def export_onnx(agent: Learner, path: str | os.PathLike[str]) -> dict[str, Any]:
    """Writes the graph, and returns its metadata."""
    if not importlib.util.find_spec("onnxscript"):
        raise UsageError("Export needs two more packages. Install them with: pip install onnx onnxscript")
    check_replaceable(Path(path), ONNX_MARK)
    agent = agent.guarded or agent
    guard = agent if isinstance(agent, Guarded) else None
    policy = GuardedPolicy(guard).eval() if guard else policy_of(agent)
    number = (
        torch.float64
        if (guard or _needs_doubles(policy)) and agent.layout.dtype == np.float64
        else torch.float32
    )
    # A batch of two, since the exporter takes a size of one for a constant.
    row = np.clip(0, agent.layout.low, agent.layout.high)
    inputs = {"observation": torch.tensor(row, dtype=number).repeat(2, 1)}
    outputs = ["values", "action"] if len(agent.actions) and not guard else ["action"]
    if agent.actions.mask_size:
        inputs["action_mask"] = torch.ones(2, agent.actions.mask_size, dtype=torch.int8)
    if guard and guard.controller is not None:
        inputs["baseline_action"] = torch.from_numpy(
            as_given(agent.actions, guard.steering.still.repeat(2, axis=0))
        )
    if state_size := getattr(policy if guard else agent, "state_size", 0):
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
        "actions": as_given(agent.actions, agent.actions.table).tolist(),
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
