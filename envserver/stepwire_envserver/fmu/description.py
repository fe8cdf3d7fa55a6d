"""The TOML file that makes a task of an FMU. It holds names and numbers only; nothing in it is evaluated."""

import math
import tomllib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepwire_envserver.files import read_text
from stepwire_protocol.errors import UsageError, did_you_mean, printable

MAX_BYTES = 2**20
MAX_ACTIONS = 1024
SHAPES: dict[str, Callable[[float], float]] = {"linear": float, "abs": abs, "square": lambda x: x * x}
_REQUIRED = ("fmu", "step", "outputs", "inputs", "reward")
_OPTIONAL = ("start", "end", "max_episode_steps", "gamma")


@dataclass(frozen=True)
class RewardTerm:
    """weight × shape(variable − target), or just the weight where there is no variable."""

    variable: str | None
    weight: float
    target: float
    shape: Callable[[float], float]

    def __call__(self, values: Mapping[str, float]) -> float:
        return self.weight * (self.shape(values[self.variable] - self.target) if self.variable else 1.0)


@dataclass(frozen=True)
class EndCondition:
    variable: str
    below: float
    above: float
    reward: float

    def __call__(self, values: Mapping[str, float]) -> bool:
        return values[self.variable] < self.below or values[self.variable] > self.above


@dataclass(frozen=True)
class Description:
    fmu: Path
    step: float
    outputs: list[str]
    inputs: dict[str, list[float]]
    start: dict[str, str | float | tuple[float, float]]
    reward: list[RewardTerm]
    end: list[EndCondition]
    max_episode_steps: int | None
    gamma: float | None


def read_description(path: Path, start: Mapping[str, Any]) -> Description:
    """`start` adds to the file's table of that name, and overrides it."""
    text = read_text(path, MAX_BYTES)
    try:
        return _description(tomllib.loads(text), path.parent, start)
    except RecursionError as error:
        raise UsageError(
            f"{printable(str(path))} is nested too deeply to be an FMU's description."
        ) from error
    except ValueError as error:
        raise UsageError(printable(f"{path}: {error}")) from error


def _description(table: dict[str, Any], folder: Path, start: Mapping[str, Any]) -> Description:
    _check_keys(table, "an FMU's description", _REQUIRED, _OPTIONAL)
    inputs = {
        name: [_number(value, f"each value of input {name}") for value in _listed(values, f"input {name}")]
        for name, values in _by_variable(table["inputs"], "inputs").items()
    }
    if not inputs or math.prod(map(len, inputs.values())) > MAX_ACTIONS:
        raise ValueError(f"[inputs] must give from 1 to {MAX_ACTIONS} combinations of values.")
    step, gamma, limit = _number(table["step"], "step"), table.get("gamma"), table.get("max_episode_steps")
    if step <= 0:
        raise ValueError(f"step must be above 0 seconds, not {step}.")
    if gamma is not None and not 0 <= _number(gamma, "gamma") <= 1:
        raise ValueError(f"gamma must be from 0 to 1, not {gamma}.")
    if limit is not None and (type(limit) is not int or limit < 1):
        raise ValueError(f"max_episode_steps must be a whole number above 0, not {limit!r}.")
    starts = {**_by_variable(table.get("start", {}), "start"), **start}
    return Description(
        fmu=folder / _name(table["fmu"], "fmu").replace("\\", "/"),
        step=step,
        outputs=[_name(name, "each of outputs") for name in _listed(table["outputs"], "outputs")],
        inputs=inputs,
        start={name: _start_value(value, f"start value {name}") for name, value in starts.items()},
        reward=[_reward_term(term) for term in _listed(table["reward"], "reward")],
        end=[_end_condition(end) for end in _listed(table["end"], "end")] if table.get("end") else [],
        max_episode_steps=limit,
        gamma=gamma,
    )


def _reward_term(term: Any) -> RewardTerm:
    _check_keys(term, "[[reward]]", (), ("variable", "weight", "target", "shape"))
    if "variable" not in term and set(term) != {"weight"}:
        raise ValueError("[[reward]] needs a variable or, for a constant, a weight alone.")
    # The signed distance from a target is never what is meant, so a target implies its size.
    shape = _name(term.get("shape", "abs" if "target" in term else "linear"), "shape").lower()
    if shape not in SHAPES:
        raise ValueError(f"shape must be one of {', '.join(SHAPES)}, not {shape!r}.")
    return RewardTerm(
        variable=_name(term["variable"], "variable") if "variable" in term else None,
        weight=_number(term.get("weight", -1.0 if "target" in term else 1.0), "weight"),
        target=_number(term.get("target", 0.0), "target"),
        shape=SHAPES[shape],
    )


def _end_condition(end: Any) -> EndCondition:
    _check_keys(end, "[[end]]", ("variable",), ("below", "above", "reward"))
    below = _number(end["below"], "below") if "below" in end else -math.inf
    above = _number(end["above"], "above") if "above" in end else math.inf
    if below > above or ("below" not in end and "above" not in end):
        raise ValueError("[[end]] needs below, above or both, and below must be the smaller.")
    return EndCondition(
        _name(end["variable"], "variable"), below, above, _number(end.get("reward", 0), "reward")
    )


def _start_value(value: Any, what: str) -> str | float | tuple[float, float]:
    if isinstance(value, str):
        return value
    if not isinstance(value, list):
        return _number(value, what)
    bounds = [_number(bound, what) for bound in value]
    if len(bounds) != 2 or bounds[0] > bounds[1]:
        raise ValueError(f"{what} must be one value or a range [low, high], not {value}.")
    return bounds[0], bounds[1]


def _by_variable(table: Any, what: str) -> dict[str, Any]:
    """TOML reads Modelica's `tank.area = 2` as nested tables: join the name again."""
    if not isinstance(table, dict):
        raise ValueError(f"{what} must be a table: write [{what}], then NAME = VALUE on the lines below.")
    flat: dict[str, Any] = {}
    for name, value in table.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{rest}": inner for rest, inner in _by_variable(value, what).items()}
        else:
            flat[name] = value
    return flat


def _check_keys(table: Any, what: str, required: Collection[str], optional: Collection[str]) -> None:
    if not isinstance(table, dict):
        raise ValueError(f"{what} must be a table, not {table!r}. Formulas are not evaluated.")
    known = [*required, *optional]
    for key in table:
        if key not in known:
            raise ValueError(
                f"{what} has no key {key!r}.{did_you_mean(key, known)} It takes {', '.join(known)}."
            )
    if missing := [key for key in required if key not in table]:
        raise ValueError(f"{what} needs {', '.join(missing)}.")


def _listed(value: Any, what: str) -> list[Any]:
    if value == []:
        raise ValueError(f"{what} must not be empty.")
    return value if isinstance(value, list) else [value]


def _number(value: Any, what: str) -> float:
    if not isinstance(value, int | float) or not abs(value) < 1e308:
        raise ValueError(f"{what} must be a finite number, not {value!r}.")
    return value


def _name(value: Any, what: str) -> str:
    if not isinstance(value, str) or not value:
        raise ValueError(f"{what} must be a name in quotes, not {value!r}.")
    return value
