"""Readers of single fields. They accept what other languages' encoders write, and refuse by name."""

import math
import reprlib
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwire_protocol.errors import ProtocolError

Array = NDArray[Any]
NUMPY = (np.ndarray, np.generic)
FEW = 32  # Elements. Python gets through this many sooner than numpy starts.
STRUCT_CODES = {np.dtype(code): code for code in "bBhHiIqQfd"}


def misfit(name: str, wanted: str, raw: Any) -> ProtocolError:
    """The error for a field that holds the wrong thing. reprlib bounds both its length and its depth."""
    found = "missing" if raw is None else reprlib.repr(raw)
    return ProtocolError(f"{name} must be {wanted}, but is {found}")


def _scalar(raw: Any) -> Any:
    if isinstance(raw, NUMPY) and raw.size == 1:
        return raw.item()
    return raw[0] if isinstance(raw, list) and len(raw) == 1 else raw


def integer(raw: Any, name: str, low: int, high: int) -> int:
    """An integer from low to high inclusive."""
    if type(raw) is int and low <= raw <= high:
        return raw
    value = _scalar(raw)
    if isinstance(value, (int, float)) and low <= value <= high and value == int(value):
        return int(value)
    raise misfit(name, f"an integer from {low} to {high}", raw)


def number(raw: Any, name: str) -> float:
    value = _scalar(raw)
    if isinstance(value, (float, int)) and math.isfinite(value):
        return float(value)
    raise misfit(name, "a finite number", raw)


def flag(raw: Any, name: str) -> bool:
    value = _scalar(raw)
    if isinstance(value, (int, float)) and value in (0, 1):
        return bool(value)
    raise misfit(name, "true or false", raw)


def outcome(reward: Any, terminated: Any, truncated: Any) -> tuple[float, bool, bool]:
    """What a step gives beside its observation."""
    if isinstance(reward, float) and type(terminated) is type(truncated) is bool and math.isfinite(reward):
        return float(reward), terminated, truncated
    return number(reward, "reward"), flag(terminated, "terminated"), flag(truncated, "truncated")


def text(raw: Any, name: str) -> str:
    if isinstance(raw, str):
        return raw
    raise misfit(name, "a string", raw)


def mapping(raw: Any, name: str) -> dict[str, Any]:
    if isinstance(raw, dict):
        return raw
    if raw is None or (isinstance(raw, list) and not raw):
        return {}
    raise misfit(name, "a map", raw)


def items(raw: Any) -> list[Any]:
    """A list. MATLAB and Octave write an empty one as nil, and one of one item as the item."""
    if raw is None:
        return []
    return list(raw) if isinstance(raw, (list, tuple)) else [raw]


def array(raw: Any, name: str, dtype: np.dtype[Any], shape: tuple[int, ...] | None) -> Array:
    """Numbers, nested or flat, as a new array of the dtype and shape. Only floats may be rounded."""
    if type(raw) is list and shape == (len(raw),) and len(raw) <= FEW and dtype in STRUCT_CODES:
        try:  # struct refuses what does not fit, and much sooner than numpy can look.
            return np.ndarray(shape, dtype, bytearray(struct.pack(f"<{len(raw)}{STRUCT_CODES[dtype]}", *raw)))
        except (struct.error, OverflowError, TypeError):
            pass
    try:
        found = np.array([] if raw is None else raw)
    except (ValueError, TypeError, RuntimeError):
        found = np.array(None)
    if found.dtype.kind not in "biuf" or (raw is None and shape is not None and 0 not in shape):
        raise misfit(name, "an array of numbers", raw)
    if shape is not None and found.shape != shape:
        if found.ndim > 1 or found.size != math.prod(shape):
            raise ProtocolError(f"{name} must have the shape {shape}, but has {found.shape}")
        found = found.reshape(shape)
    if found.dtype == dtype:
        return found
    with np.errstate(all="ignore"):
        if dtype == np.uint64 and found.dtype.kind == "f" and isinstance(raw, list):
            # numpy holds a mix of small and huge integers as floats, which would round the huge ones.
            exact = np.array(raw, object).reshape(found.shape)
            if ((exact >= 0) & (exact < 2**64) & (found == np.floor(found))).all():
                return exact.astype(dtype)
        cast = found.astype(dtype)
    lossy = np.isinf(cast) & np.isfinite(found) if dtype.kind == "f" else cast != found
    if lossy.any():
        raise ProtocolError(f"{name}{_first(lossy)} is {found[lossy][0]}, which {dtype} cannot hold")
    return cast


def require_finite(values: Array, name: str) -> None:
    if values.size <= FEW and math.isfinite(sum(values.ravel().tolist())):
        return
    finite = np.isfinite(values)
    if not finite.all():
        raise ProtocolError(f"{name}{_first(~finite)} must be finite, but is {values[~finite][0]}")


def require_within(values: Array, name: str, low: Array | int, high: Array | int) -> None:
    outside = (values < low) | (values > high)
    if outside.any():
        raise ProtocolError(f"{name}{_first(outside)} is {values[outside][0]}, which is outside its space")


def _first(where: Array) -> str:
    return str(np.argwhere(where)[0].tolist()) if where.ndim else ""
