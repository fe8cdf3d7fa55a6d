"""Options that several commands share, so that each means the same everywhere."""

import functools
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from stepwire_envserver.options import AS_TOML, insecure, keys, pairs_option
from stepwire_envserver.options import PATH as PATH
from stepwire_envserver.options import Duration as Duration
from stepwire_envserver.options import env_args as env_args
from stepwire_envserver.options import parse_value as parse_value
from stepwire_protocol.errors import UsageError

Command = Callable[..., Any]
POSITIVE = click.IntRange(min=1)


def _values(ctx: click.Context, param: click.Parameter, text: str | None) -> list[Any] | None:
    if text is None:
        return None
    values = parse_value(f"[{text}]")
    return values if isinstance(values, list) else [parse_value(part.strip()) for part in text.split(",")]


def _checkpoint(ctx: click.Context, param: click.Parameter, text: str | None) -> str | int | None:
    if text is None:
        return None
    if text.isdecimal():
        return int(text)
    if text not in ("latest", "best"):
        raise click.BadParameter(f"{text!r} is not latest, best or a step number.")
    return text


def _reserve_stdout(ctx: click.Context, param: click.Parameter, wanted: bool) -> bool:
    """What a user's network or reward function prints must not spoil the JSON."""
    if wanted:
        ctx.meta["stdout"] = sys.stdout
        ctx.with_resource(redirect_stdout(sys.stderr))
    return wanted


settings = pairs_option("--set", "settings", help=f"A setting of the learner. {AS_TOML}")
config = click.option(
    "--config", type=PATH, metavar="FILE.toml", help="The learner's settings, as TOML. --set overrides them."
)
actions = click.option(
    "--actions",
    metavar="V,V,…",
    callback=_values,
    help="The actions to choose among, such as -2,0,2 or, for vectors, [0,1],[1,0].",
)
checkpoint = click.option(
    "--checkpoint",
    metavar="best|latest|STEP",
    callback=_checkpoint,
    help="Which of the run's checkpoints to use.  [default: best; latest for resume and rollback]",
)
steps = click.option("--steps", type=POSITIVE, metavar="N", help="Stop when the run has this many steps.")
episodes = click.option(
    "--episodes", type=POSITIVE, metavar="N", help="Stop when the run has this many episodes."
)
stop_at = click.option(
    "--stop-at", type=float, metavar="RETURN", help="Stop when an evaluation's mean return reaches this."
)
eval_env = click.option(
    "--eval-env",
    metavar="ENV",
    help="Where to evaluate.  [default: a second instance, unless ENV is an endpoint]",
)
episode_cap = click.option(
    "--episode-cap",
    type=POSITIVE,
    metavar="N",
    help="Cut a greedy episode off after N steps.  [default: 10000]",
)
seed = click.option("--seed", type=click.IntRange(min=0), metavar="S", help="One seed gives one result.")
as_json = click.option(
    "--json", "as_json", is_flag=True, callback=_reserve_stdout, help="Print the result as one JSON object."
)
run = click.argument("run", type=PATH)
out_run = click.option(
    "--out", type=PATH, metavar="RUN", help="The run folder to make.  [default: a new one under runs/]"
)
overwrite = click.option("--overwrite", is_flag=True, help="Replace what an earlier run left at --out.")
baseline = click.option(
    "--baseline",
    metavar="FILE.py:NAME|info",
    help="The plant's present controller. A stored run needs it again: it is never imported unasked.",
)
track = click.option(
    "--track",
    multiple=True,
    metavar="SENSOR=GOAL",
    help="This sensor should follow that sensor or number. Repeat it for more.",
)
max_move = click.option(
    "--max-move", metavar="5%", help="The most of its range that an actuator moves in a step."
)
limit = click.option(
    "--limit",
    multiple=True,
    metavar='"SENSOR<NUMBER"',
    help="Not to be crossed; or with >. Repeat it for more.",
)
python = click.option(
    "--python",
    metavar="PATH",
    help="The interpreter that runs a launched Python simulator.  [default: this one]",
)

TIMEOUTS = {
    "connect_timeout": "How long to wait for the simulator to start or answer; off waits for ever.",
    "reset_timeout": "How long a reset may take.",
    "step_timeout": "How long a step may take; off suits a debugger.",
}


def given(**options: Any) -> dict[str, Any]:
    """The options that the user typed, so that each default is kept in one place."""
    return {name: value for name, value in options.items() if value is not None}


def link(command: Command) -> Command:
    """The options of the link to a simulator. Those given arrive as `link`, keywords for `open_env`."""

    @functools.wraps(command)
    def gather(**options: Any) -> Any:
        typed = {name: options.pop(name) for name in ("python", "keys", "insecure", *TIMEOUTS)}
        return command(link={name: value for name, value in typed.items() if value}, **options)

    wrapped: Command = gather
    for name, meaning in reversed(TIMEOUTS.items()):
        wrapped = click.option(f"--{name.replace('_', '-')}", type=Duration(), help=meaning)(wrapped)
    return python(keys(insecure(wrapped)))


def stored(command: Command) -> Command:
    """RUN, and the options that open it. They arrive as `stored`."""

    @functools.wraps(command)
    def gather(
        run: Path, checkpoint: Any, settings: dict[str, Any], algo: Any, baseline: Any, **options: Any
    ) -> Any:
        from stepwire.run.stored import Stored

        return command(stored=Stored(run, checkpoint, network_only(settings), algo, baseline), **options)

    wrapped: Command = run(checkpoint(own_code(gather)))
    return wrapped


def own_code(command: Command) -> Command:
    again = "that the agent was trained with. It is never imported unasked."
    network = pairs_option(
        "--set", "settings", metavar="network=FILE.py:FACTORY", help=f"The custom network {again}"
    )
    algo = click.option("--algo", metavar="FILE.py:NAME", help=f"The learner of your own {again}")
    wrapped: Command = algo(network(baseline(command)))
    return wrapped


def network_only(settings: dict[str, Any]) -> Any:
    if others := [key for key in settings if key != "network"]:
        raise UsageError(
            f"A stored agent keeps its settings, and only network= can be set here. "
            f"To change {others[0]}, start a new run: `stepwire train ENV --from RUN --set {others[0]}=…`."
        )
    return settings.get("network")


def experiment(command: Command) -> Command:
    """The options of a command that runs many trials."""
    out = click.option("--out", type=PATH, metavar="DIR", help="Where results go.  [default: under runs/]")
    workers = click.option(
        "--workers", type=click.IntRange(1, 1024), metavar="N", help="Processes.  [default: one a core]"
    )
    cluster = click.option(
        "--cluster", metavar="ADDRESS", help="Run on Ray: ray://HOST:PORT, HOST:PORT or auto."
    )
    return out(workers(cluster(command)))
