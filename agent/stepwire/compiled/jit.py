"""Compiles functions, and keeps the machine code on disk."""

import hashlib
import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

from numba import njit
from numba.core import event
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])

# No fast-math: sums keep their order, so that a run is the same on fresh and on cached machine code.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: F) -> F:
    """Marks a plain function that compiled methods may call."""
    register_jitable(**OPTIONS)(function)
    return function


def compile_for(function: Any, signature: tuple[Any, ...]) -> Any:
    """A numba dispatcher for this one signature.

    numba's cache overlooks changes to the functions called, and two processes that add different signatures
    to one cache index can mix them up. So each signature and state of the sources gets files of its own.
    """
    own = FunctionType(function.__code__, function.__globals__)
    digest = hashlib.sha256(f"{_source_digest()}{signature}".encode()).hexdigest()[:16]
    own.__qualname__ = f"{function.__qualname__}_{digest}"
    dispatcher: Any = njit(cache=True, **OPTIONS)(own)
    with event.install_listener("numba:compile", _Announcer()):
        dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


@cache
def _source_digest() -> str:
    package = Path(__file__).parent.parent
    sources = [
        path for part in ("compiled", "networks", "learners") for path in (package / part).glob("*.py")
    ]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources))).hexdigest()


@cache
def _announce() -> None:
    logging.getLogger("stepwire").warning(
        "Compiling the learner for this machine; later runs reuse the result."
    )


class _Announcer(event.Listener):
    def on_start(self, event: Any) -> None:
        _announce()

    def on_end(self, event: Any) -> None:
        pass
