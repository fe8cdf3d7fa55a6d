"""Calls into the user's environment, whose exceptions become error replies."""

import traceback
from pathlib import Path
from typing import Any

from gymnasium import Env

from stepwire_envserver.desk import Request
from stepwire_envserver.server import Server
from stepwire_protocol import fields
from stepwire_protocol.errors import StepwireError

RESULTS = {"step": "(observation, reward, terminated, truncated, info)", "reset": "(observation, info)"}


def execute(env: Env[Any, Any], server: Server, request: Request) -> bool:
    """Do what the request asks and answer it. False if the environment raised."""
    try:
        if request.op == "step":
            server.send(*_sized(env.step(request.action), 5, "step"))
        elif request.op == "reset":
            options = {"options": request.options} if request.options else {}
            observation, info = _sized(env.reset(seed=request.seed, **options), 2, "reset")
            server.send(observation, info=info)
        else:
            server.send_picture(env.render())
    except Exception as error:
        server.fail(describe_failure(error))
        return False
    return True


def _sized(result: Any, length: int, op: str) -> Any:
    if isinstance(result, (tuple, list)) and len(result) == length:
        return result
    raise fields.misfit(f"the result of {op}", RESULTS[op], result)


def describe_failure(error: Exception) -> str:
    """One line: what was raised, and where."""
    if isinstance(error, StepwireError):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    what = traceback.format_exception_only(error)[-1].strip()
    return f"{what} ({Path(place.filename).name}, line {place.lineno})"
