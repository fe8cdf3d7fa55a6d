"""Options that several commands share, so that each means the same everywhere."""

import functools
import math
import re
import sys
import tomllib
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from stepwire_protocol.errors import UsageError

Command = Callable[..., Any]
SECONDS_IN = {"us": 1e-6, "ms": 1e-3, "s": 1.0, "": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0}
POSITIVE = click.IntRange(min=1)
PATH = click.Path(path_type=Path)


def parse_value(text: str) -> Any:
    """The TOML value that the text spells, or else the text itself."""
    try:
        (value,) = tomllib.loads(f"value = {text}").values()
        return value
    except (ValueError, RecursionError):
        return text


class Duration(click.ParamType):  # type: ignore[type-arg]  # Before click 8.4 it takes no argument.
    """Seconds, from `2.5`, `10ms` or `5m`; `off` is infinitely long."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip().lower()
        if text in ("off", "none", "inf"):
            return math.inf
        match = re.fullmatch(r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*([a-z]*)", text)
        if not match or match[2] not in SECONDS_IN or not float(match[1]):
            self.fail(f"{value!r} is not a positive duration such as 30, 10ms or 5m, nor off.", param, ctx)
        return float(match[1]) * SECONDS_IN[match[2]]


def _pairs(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    pairs = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals or not key.strip():
            raise click.BadParameter(f"{text!r} is not of the form KEY=VALUE.")
        pairs[key.strip()] = parse_value(value)
    return pairs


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


_pairs_option = functools.partial(click.option, multiple=True, metavar="KEY=VALUE", callback=_pairs)
_AS_TOML = "The value is TOML if it parses, else a string."

env_args = _pairs_option(
    "--env-arg", "env_args", help=f"An argument for the environment's factory. {_AS_TOML}"
)
settings = _pairs_option("--set", "settings", help=f"A setting of the learner. {_AS_TOML}")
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
    "--track", multiple=True, metavar="SENSOR=GOAL", help="This sensor should follow that sensor or number."
)
limit = click.option(
    "--limit", multiple=True, metavar='"SENSOR<NUMBER"', help="Not to be crossed; or with >."
)
keys = click.option("--keys", type=PATH, metavar="DIR", help="CURVE keys, made by `stepwire keygen`.")
insecure = click.option("--insecure", is_flag=True, help="Allow an address beyond this host without keys.")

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
        typed = {name: options.pop(name) for name in ("keys", "insecure", *TIMEOUTS)}
        return command(link={name: value for name, value in typed.items() if value}, **options)

    wrapped: Command = gather
    for name, meaning in reversed(TIMEOUTS.items()):
        wrapped = click.option(f"--{name.replace('_', '-')}", type=Duration(), help=meaning)(wrapped)
    return keys(insecure(wrapped))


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
    network = _pairs_option(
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
