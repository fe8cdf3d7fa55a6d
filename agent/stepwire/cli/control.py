"""`stepwire control`."""

from pathlib import Path
from typing import Any

import click

from stepwire.cli import options, output
from stepwire_protocol.errors import UsageError

COMMANDS = ("status", "baseline", "freeze", "learn", "explore", "save", "rollback", "stop")


@click.command("control")
@options.run
@click.argument("order", metavar="COMMAND", type=click.Choice(COMMANDS, case_sensitive=False))
@click.argument("epsilon", metavar="[EPS]", required=False)
@options.checkpoint
@options.as_json
def command(run: Path, order: str, epsilon: str | None, checkpoint: str | int | None, as_json: bool) -> None:
    """Look in on a running agent, or steer it.

    \b
    status       show how the run is doing
    baseline     hand control back to the baseline, until learn
    freeze       act greedily and learn nothing
    learn        learn and explore again
    explore EPS  explore with this chance, from 0 to 1; auto goes back to the schedule
    save         write a checkpoint now
    rollback     go back to what was learned at --checkpoint
    stop         save and end the run
    """
    from stepwire.cli.display import status_lines
    from stepwire.run.control_socket import ask

    if order != "explore" and epsilon is not None:
        raise UsageError(f"{order} takes no value. To choose a checkpoint, use --checkpoint.")
    if not run.exists():
        raise UsageError(f"{run} does not exist. Name the folder of a run that is going on.")
    value: Any = _chance(epsilon) if order == "explore" else checkpoint
    status = ask(run, {"command": order, "value": value})
    lines = [status["message"]] if status["message"] else [f"{a:>10}  {b}" for a, b in status_lines(status)]
    output.show_result(status, as_json, *lines)


def _chance(text: str | None) -> float | None:
    if text == "auto":
        return None
    try:
        if 0 <= (chance := float(text or "")) <= 1:
            return chance
    except ValueError:
        pass
    raise UsageError("explore needs a chance from 0 to 1, as in `explore 0.1`, or auto.")
