"""`stepwire reproduce`."""

from importlib import import_module
from pathlib import Path

import click

from stepwire.cli import options, output


@click.command("reproduce")
@click.argument("paper", type=click.Choice(["sarsa-p", "nrr"], case_sensitive=False))
@click.option(
    "--trials",
    type=click.IntRange(1, 1000),
    metavar="N",
    help="Trials in each cell.  [default: 30 for sarsa-p; 100, 20 or 10 for nrr]",
)
@click.option("--quick", is_flag=True, help="A few short trials, to see the output in seconds.")
@options.experiment
@options.as_json
def command(
    paper: str,
    trials: int | None,
    quick: bool,
    out: Path | None,
    workers: int | None,
    cluster: str | None,
    as_json: bool,
) -> None:
    """Rerun a paper's experiments: Zuters' Sarsa-P, or Neural Rewards Regression.

    A whole one takes some tens of minutes on two cores. The same command carries on after an interruption.
    """
    experiment = import_module(f"stepwire.reproduce.{paper.replace('-', '_')}").experiment(trials, quick)
    out = out or Path(f"runs/reproduce-{paper}{'-quick' if quick else ''}")
    output.conduct_and_show(experiment, out, workers, cluster, as_json)
