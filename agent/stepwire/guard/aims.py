"""What the user asks of the plant: which sensors follow which set points, and what must not be crossed."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from stepwire_protocol.errors import UsageError, did_you_mean, printable

NONE = "none"
"""In place of a baseline, a track or a limit: not even those that the simulator declares."""
MOST_OF_A_KIND = 64


@dataclass(frozen=True)
class Wishes:
    """As they were typed. The last two are shares of an actuator's range."""

    track: tuple[str, ...] = ()
    limit: tuple[str, ...] = ()
    max_move: float | None = None
    authority: float | None = None

    @classmethod
    def of(
        cls,
        metadata: Mapping[str, Any],
        track: Any = None,
        limit: Any = None,
        max_move: Any = None,
        authority: Any = None,
    ) -> Self:
        """Tracks that are given replace the simulator's own. Limits add to them."""
        tracks, limits = _texts(track) or _texts(metadata.get("tracks")), _texts(limit)
        limits += () if NONE in limits else _texts(metadata.get("limits"))
        kept = (tuple(dict.fromkeys(each for each in texts if each != NONE)) for texts in (tracks, limits))
        return cls(next(kept), next(kept), _share("max-move", max_move), _share("authority", authority))

    def __bool__(self) -> bool:
        return self != Wishes()


def _texts(given: Any) -> tuple[str, ...]:
    if isinstance(given, Mapping):
        given = [f"{sensor}={goal}" for sensor, goal in given.items()]
    texts = tuple(map(str, given if isinstance(given, Iterable) and not isinstance(given, str) else [given]))
    if len(texts) > MOST_OF_A_KIND:
        raise UsageError(f"Give at most {MOST_OF_A_KIND} tracks, and as many limits.")
    return () if given is None else texts


def _share(name: str, given: Any) -> float | None:
    if given is None:
        return None
    text = str(given).strip()
    share = _number(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not (0 <= share <= 1 and (share or name == "authority")):
        raise UsageError(f"{name} must be a share of the range, such as 5% or 0.05, not {printable(text)}.")
    return share


def _number(text: str) -> float:
    try:
        return number if math.isfinite(number := float(text)) else math.nan
    except ValueError:
        return math.nan


class Aims:
    """A row of sensors has the errors `row @ error_map − goals`, and likewise its excesses over limits."""

    def __init__(self, wishes: Wishes, names: Sequence[str]) -> None:
        self.names, self.wishes = list(names), wishes
        self.error_map, self.goals = np.zeros((len(names), len(wishes.track))), np.zeros(len(wishes.track))
        self.excess_map, self.bounds = np.zeros((len(names), len(wishes.limit))), np.zeros(len(wishes.limit))
        for k, text in enumerate(wishes.track):
            sensor, equals, goal = (part.strip() for part in text.partition("="))
            if not (sensor and equals and goal):
                raise UsageError(f"A track is SENSOR=SENSOR or SENSOR=NUMBER, not {printable(text)!r}.")
            self.error_map[self._column(sensor), k] = 1
            if math.isnan(number := _number(goal)):
                self.error_map[self._column(goal), k] -= 1
            else:
                self.goals[k] = number
            if not self.error_map[:, k].any():
                raise UsageError(f"In the track {printable(text)}, a sensor is its own set point.")
        for k, text in enumerate(wishes.limit):
            parts = re.fullmatch(r"([^<>]+)([<>])=?([^<>]+)", text)
            if not parts or math.isnan(bound := _number(parts[3])):
                raise UsageError(
                    f'A limit is "SENSOR<NUMBER" or "SENSOR>NUMBER", in quotes, not {printable(text)!r}.'
                )
            sign = 1 if parts[2] == "<" else -1
            self.excess_map[self._column(parts[1].strip()), k], self.bounds[k] = sign, sign * bound
        self.set_points = (self.error_map < 0).any(axis=1) & ~(self.error_map > 0).any(axis=1)

    def _column(self, name: str) -> int:
        folded = [each.casefold() for each in self.names]
        if name in self.names or folded.count(name.casefold()) == 1:
            return self.names.index(name) if name in self.names else folded.index(name.casefold())
        hint = did_you_mean(name, self.names[:1000]) or f" The sensors are {', '.join(self.names[:20])}."
        raise UsageError(printable(f"There is no sensor {name!r}.{hint}"))
