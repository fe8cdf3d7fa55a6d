"""The controller that a plant already has."""

import inspect
import math
from typing import Any

import numpy as np
from gymnasium import spaces

from stepwire.compiled.struct import Doubles
from stepwire.core.actions import action_layout
from stepwire.core.agent import Info
from stepwire.core.errors import BadStep
from stepwire.learners.registry import names_code
from stepwire_envserver.loading import load_object
from stepwire_envserver.server import describe_failure
from stepwire_protocol.errors import UsageError, printable

FROM_INFO = "info"


def loaded(spec: Any) -> Any:
    """FROM_INFO, a function or a class. `file.py:Name` and `module:Name` run that code."""
    found = load_object(spec) if names_code(spec) else spec
    if not (callable(found) or (isinstance(found, str) and found == FROM_INFO)):
        raise UsageError(
            f"A baseline is a function or a class, as file.py:Name or module:Name, or else {FROM_INFO}; "
            f"not {printable(str(spec))}."
        )
    return found


def name_of(controller: Any) -> str:
    return (
        controller
        if isinstance(controller, str)
        else getattr(controller, "__name__", type(controller).__name__)
    )


class Baseline:
    """One environment's own. It is asked at every step, whoever is in control, to keep it up to date."""

    def __init__(self, controller: Any, space: spaces.Space[Any]) -> None:
        self._controller, self._layout = controller, action_layout(space)
        self._instance: Any = None

    def begin(self) -> None:
        self._instance = None

    def row(self, observation: Any, info: Info) -> Doubles:
        """Its action, within the bounds. Raises BadStep if it has none."""
        name, layout = printable(name_of(self._controller)), self._layout
        if isinstance(self._controller, str):
            if (action := (info or {}).get("baseline_action")) is None:
                raise BadStep(
                    'The baseline is to come as info["baseline_action"], which the simulator left out.'
                )
        else:
            try:
                self._instance = self._instance or (
                    self._controller() if inspect.isclass(self._controller) else self._controller
                )
                # A copy, since a controller may scale its input in place.
                action = self._instance(
                    observation.copy() if type(observation) is np.ndarray else observation
                )
            except Exception as error:
                raise BadStep(printable(f"The baseline {name} failed: {describe_failure(error)}")) from error
        try:
            row = layout.row(action)
        except BadStep:
            row = np.full(layout.size, math.nan)
        inside = np.clip(np.where(layout.whole, row.round(), row), layout.low, layout.high)
        if not np.isfinite(row).all() or (inside != row)[~layout.measured].any():
            raise BadStep(
                printable(f"The baseline {name} gave {action!r:.200}, which is no action of {layout.space}.")
            )
        return inside
