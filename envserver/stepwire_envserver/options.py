"""Options that the server's command shares with the agent's commands."""

import functools
import math
import re
import tomllib
from pathlib import Path
from typing import Any

import click

SECONDS_IN = {"us": 1e-6, "ms": 1e-3, "s": 1.0, "": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0}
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


pairs_option = functools.partial(click.option, multiple=True, metavar="KEY=VALUE", callback=_pairs)
AS_TOML = "The value is TOML if it parses, else a string."

env_args = pairs_option("--env-arg", "env_args", help=f"An argument for the environment's factory. {AS_TOML}")
keys = click.option("--keys", type=PATH, metavar="DIR", help="CURVE keys, made by `stepwire keygen`.")
insecure = click.option("--insecure", is_flag=True, help="Let in other hosts and other users without keys.")
