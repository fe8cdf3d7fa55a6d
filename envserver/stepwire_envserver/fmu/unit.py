"""One running FMU of FMI 2 or 3, read and written by its variables' names."""

import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from stepwire_protocol.errors import UsageError, did_you_mean, printable

try:
    import fmpy
    from fmpy.fmi1 import FMICallException
    from fmpy.fmi2 import fmi2Discard, fmi2Terminated
    from fmpy.simulation import settable_in_initialization_mode, settable_in_instantiated
except ModuleNotFoundError as error:
    raise UsageError("An FMU needs FMPy. Install it with: pip install fmpy") from error

REAL_TYPES = ("Real", "Float32", "Float64")


class Unit:
    def __init__(self, path: Path) -> None:
        self._name = printable(str(path))
        if not path.is_file():
            raise UsageError(
                f"There is no FMU at {self._name}. Its path is taken from the description's folder."
            )
        model = fmpy.read_model_description(path, validate=False)
        if model.coSimulation is None or model.fmiVersion.startswith("1"):
            raise UsageError(f"Export {self._name} again, for co-simulation with FMI 2 or 3.")
        platforms = fmpy.supported_platforms(str(path))
        if fmpy.platform not in platforms:
            raise UsageError(
                f"{self._name} was built for {', '.join(platforms) or 'no platform'}, not {fmpy.platform}. "
                "Export it for this platform, or run `stepwire serve` where it was built."
            )
        self._fmi2 = model.fmiVersion.startswith("2")
        self._variables = {variable.name: variable for variable in model.modelVariables}
        self._folder = tempfile.TemporaryDirectory(prefix="stepwire-fmu-")
        self._fmu = fmpy.instantiate_fmu(str(fmpy.extract(path, self._folder.name)), model, "CoSimulation")
        self._used = False

    def reader(self, names: Iterable[str]) -> Callable[[], dict[str, float]]:
        """A function that gets these variables, in one call to the FMU for each type."""
        by_type: dict[str, dict[str, int]] = {}
        for name in names:
            variable = self._variable(name)
            if variable.type == "String":
                raise UsageError(f"{name!r} is text. Only numbers and Booleans can be observed.")
            by_type.setdefault(self._type(variable), {})[name] = variable.valueReference
        calls = [
            (getattr(self._fmu, f"get{kind}"), named, list(named.values())) for kind, named in by_type.items()
        ]
        return lambda: {
            name: value
            for get, named, references in calls
            for name, value in zip(named, get(references), strict=True)
        }

    def input_writer(self, name: str, values: Iterable[float]) -> Callable[[Any], None]:
        variable = self._variable(name)
        if variable.causality != "input" and variable.variability != "tunable":
            inputs = [known for known, other in self._variables.items() if other.causality == "input"]
            raise UsageError(
                printable(f"{name!r} is not an input. {self._name} has: {', '.join(inputs) or 'none'}.")
            )
        return self._writer(variable, values)

    def start_writer(self, name: str, values: Iterable[float | str]) -> Callable[[Any], None]:
        variable = self._variable(name)
        if not settable_in_instantiated(variable) and not settable_in_initialization_mode(variable):
            raise UsageError(
                f"{self._name} computes {name!r} itself. Give a start value to a parameter instead."
            )
        return self._writer(variable, values)

    def initialise(self, set_start_values: Callable[[], None]) -> None:
        if self._used:
            self._fmu.reset()
        self._used = True
        if self._fmi2:
            self._fmu.setupExperiment()
        set_start_values()
        self._fmu.enterInitializationMode()
        self._fmu.exitInitializationMode()

    def advance(self, time: float, duration: float) -> bool:
        """Simulate; true if the model has ended the simulation itself."""
        if not self._fmi2:
            return bool(self._fmu.doStep(time, duration)[1])
        try:
            self._fmu.doStep(time, duration)
        except FMICallException as error:
            if error.status == fmi2Discard and self._fmu.getBooleanStatus(fmi2Terminated):
                return True
            raise
        return False

    def close(self) -> None:
        if self._fmu is not None:
            self._fmu.freeInstance()
            self._fmu = None
            self._folder.cleanup()

    def _writer(self, variable: Any, values: Iterable[float | str]) -> Callable[[Any], None]:
        convert = float if variable.type in REAL_TYPES else str if variable.type == "String" else round
        for value in values:
            if isinstance(value, str) != (convert is str) or convert(value) != value:  # type: ignore[arg-type]
                raise UsageError(f"{variable.name!r} is of type {variable.type}, and cannot be {value!r}.")
        write, reference = getattr(self._fmu, f"set{self._type(variable)}"), [variable.valueReference]
        return lambda value: write(reference, [convert(value)])

    def _variable(self, name: str) -> Any:
        if name not in self._variables:
            hint = printable(did_you_mean(name, self._variables))
            raise UsageError(f"{self._name} has no variable {name!r}.{hint} `fmpy info` lists its variables.")
        variable = self._variables[name]
        if variable.dimensions or variable.type in ("Binary", "Clock"):
            raise UsageError(f"{name!r} is not a scalar. Give the model a scalar variable for each element.")
        return variable

    def _type(self, variable: Any) -> str:
        if variable.type == "Enumeration":
            return "Integer" if self._fmi2 else "Int64"
        return str(variable.type)
