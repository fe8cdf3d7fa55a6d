"""Objects whose fields are shared between Python and compiled code, and whose methods run in either."""

import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

import numpy as np
from numba import from_dtype, typeof, types
from numba.extending import overload_method
from numpy.typing import NDArray

from stepwire.compiled.jit import OPTIONS, compile_for
from stepwire.compiled.struct_type import StructType

F = TypeVar("F", bound=Callable[..., Any])

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]

_SCALARS: dict[type, Any] = {bool: types.boolean, int: types.int64, float: types.float64}
_classes: dict[str, type] = {}
_argument_counts: dict[str, int] = {}


class _Sealing(type):
    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        instance = super().__call__(*arguments, **keywords)
        instance._seal()
        return instance


class Struct(metaclass=_Sealing):
    """The attributes that `__init__` sets become fields; only scalars may be assigned afterwards.

    If each is a scalar, a contiguous array, a compiled struct or a list of those, the `@compiled` methods are
    compiled. One other field, such as a torch module, leaves this struct and those that hold it interpreted.
    """

    saved: ClassVar[tuple[str, ...]] = ()
    """The fields that belong in a checkpoint. Their names are part of its format."""

    _numba_type_: StructType | None = None

    def __init_subclass__(cls) -> None:
        _classes[f"{cls.__module__}.{cls.__qualname__}"] = cls

    def _seal(self) -> None:
        fields, tables = {}, []
        slots: list[int] = []
        for name, value in vars(self).items():
            if type(value) in _SCALARS:
                field, content = _SCALARS[type(value)], [0]
            elif isinstance(value, np.ndarray) and value.flags.c_contiguous:
                field, content = (
                    types.Array(from_dtype(value.dtype), value.ndim, "C"),
                    [value.ctypes.data, *value.shape],
                )
            elif isinstance(value, Struct) and value._numba_type_:
                field, content = value._numba_type_, [int(value)]
            elif isinstance(value, list):
                tables.append(np.array([int(each) for each in value]))
                field, content = (
                    types.Array(value[0]._numba_type_, 1, "C"),
                    [tables[-1].ctypes.data, len(value)],
                )
            else:
                return
            fields[name] = (len(slots), field)
            slots += content
        table = np.array(slots, np.int64)
        scalars = {name: value for name, value in vars(self).items() if type(value) in _SCALARS}
        cells = {name: table[fields[name][0] :].view(type(value)) for name, value in scalars.items()}
        for name, cell in cells.items():
            cell[0] = vars(self).pop(name)
        struct_type = StructType(f"{type(self).__module__}.{type(self).__qualname__}", fields)
        vars(self).update(
            _cells=cells, _tables=[table, *tables], _address=table.ctypes.data, _numba_type_=struct_type
        )

    def __index__(self) -> int:
        return int(vars(self)["_address"])

    def __reduce__(self) -> str:
        # A copy would go on pointing at the original's memory.
        raise TypeError("An agent cannot be pickled or deep-copied; use its save, snapshot or frozen method")

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            try:
                return vars(self)["_cells"][name].item(0)
            except KeyError:
                raise AttributeError(f"{type(self).__name__} has no field {name!r}") from None

        def __setattr__(self, name: str, value: Any) -> None:
            if "_cells" in vars(self):
                self._cells[name][0] = value
            else:
                vars(self)[name] = value

    def state(self) -> dict[str, NDArray[Any]]:
        arrays = {}
        for name in self.saved:
            value = getattr(self, name)
            if isinstance(value, Struct):
                arrays.update({f"{name}.{key}": array for key, array in value.state().items()})
            else:
                arrays[name] = np.array(value)
        return arrays

    def restore(self, arrays: dict[str, NDArray[Any]]) -> None:
        """Compiled code checks no bounds: a subclass that saves an index must check it here."""
        for name in self.saved:
            value = getattr(self, name)
            if isinstance(value, Struct):
                start = f"{name}."
                value.restore(
                    {key.removeprefix(start): a for key, a in arrays.items() if key.startswith(start)}
                )
            elif np.shape(value) != arrays[name].shape:
                raise ValueError(f"{name} has the shape {arrays[name].shape}, not {np.shape(value)}")
            elif isinstance(value, np.ndarray):
                value[...] = arrays[name]
            else:
                setattr(self, name, type(value)(arrays[name]))


def check_indices(name: str, indices: Any, stop: int) -> None:
    if not np.all((np.asarray(indices) >= 0) & (np.asarray(indices) < stop)):
        raise ValueError(f"{name} is out of range")


def compiled(method: F) -> F:
    """Marks a method of a Struct. An array that it returns is valid until its next call.

    numba looks methods up by name, so those of one name must take the same number of arguments.
    """
    if _register(method.__name__, method.__code__.co_argcount) != method.__code__.co_argcount:
        raise TypeError(f"Another compiled method called {method.__name__} takes other arguments")
    return cast(F, _Method(method))


class _Method:
    def __init__(self, function: Any) -> None:
        self.function = function

    def __get__(self, instance: Struct | None, owner: type) -> Any:
        if instance is None:
            return self.function
        name, own_type = self.function.__name__, instance._numba_type_
        annotations = [each.annotation for each in inspect.signature(self.function).parameters.values()][1:]
        if own_type is None:
            return self.function.__get__(instance)
        if all(each in _SCALARS for each in annotations):
            # Calling the machine code directly spares the search for a matching signature.
            signature = (own_type, *(_SCALARS[each] for each in annotations))
            bound = partial(_dispatcher(self.function, signature).get_overload(signature), int(instance))
            vars(instance)[name] = bound
            return bound

        def first_call(*arguments: Any) -> Any:
            given = (
                _SCALARS.get(wanted) or typeof(each)
                for wanted, each in zip(annotations, arguments, strict=True)
            )
            dispatcher = _dispatcher(self.function, (own_type, *given))
            vars(instance)[name] = partial(dispatcher, _Address(instance))
            return dispatcher(instance, *arguments)

        return first_call


class _Address:
    """Stands for a struct in its own bound methods, which would otherwise keep it from being freed."""

    def __init__(self, struct: Struct) -> None:
        self._numba_type_, self._address = struct._numba_type_, int(struct)

    def __index__(self) -> int:
        return self._address


_dispatcher = cache(compile_for)


def _register(name: str, argument_count: int) -> int:
    def implementation(struct: StructType, *arguments: Any) -> Any:
        return getattr(_classes[struct.class_name], name, None)

    if name not in _argument_counts:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(f"argument{i}", kind) for i in range(argument_count)]
        vars(implementation)["__signature__"] = inspect.Signature(parameters)
        options: dict[str, Any] = {"strict": False, "jit_options": OPTIONS}
        overload_method(StructType, name, **options)(implementation)
    return _argument_counts.setdefault(name, argument_count)
