"""`stepwire record`."""

from pathlib import Path
from typing import Any

import click

from stepwire.cli import options, output


@click.command("record")
@click.argument("env")
@click.option("--steps", type=options.POSITIVE, required=True, metavar="N", help="How many steps to record.")
@click.option("--out", type=options.PATH, required=True, metavar="LOG", help="A new .csv or .parquet file.")
@options.actions
@options.seed
@options.env_args
@options.link
@options.as_json
def command(
    env: str,
    steps: int,
    out: Path,
    actions: list[Any] | None,
    seed: int | None,
    env_args: dict[str, Any],
    link: dict[str, Any],
    as_json: bool,
) -> None:
    """Play at random, and write the steps as a log for `fit`."""
    from stepwire.client import start_envs
    from stepwire.guard.aims import NONE
    from stepwire.logs import Recorder
    from stepwire.run.api import train

    Recorder.check_free(out)
    with start_envs([env], env_args=env_args, **link)[0] as remote:
        from stepwire.learners.random_player import RandomPlayer

        player = RandomPlayer(remote.observation_space, remote.action_space, seed=seed, actions=actions)
        result = train(player, remote, steps=steps, record=out, baseline=NONE, track=NONE, limit=NONE)
    output.show_result(
        {key: result[key] for key in ("steps", "episodes", "stop_reason")}
        | {"seed": player.seed, "log": str(out)},
        as_json,
        f"Wrote {result['steps']:,} steps, with {result['episodes']:,} whole episodes, to {out}",
    )
