"""`stepwire export`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from stepwire.cli import options, output


@click.command("export")
@options.stored
@click.option("--onnx", required=True, type=options.PATH, metavar="FILE", help="The graph to write.")
@options.as_json
def command(stored: Any, onnx: Path, as_json: bool) -> None:
    """Write a run's greedy policy as one ONNX graph, from raw observations to actions."""
    # The graph takes the baseline's action as an input, and so needs no baseline.
    agent = replace(stored, baseline="info").agent()
    from stepwire.export import export_onnx

    about = export_onnx(agent, onnx)
    summary = f"Wrote {onnx}: {', '.join(about['inputs'])} → {', '.join(about['outputs'])}"
    output.show_result({"onnx": onnx, **about}, as_json, summary)
