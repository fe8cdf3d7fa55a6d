"""The run loop, and what surrounds a run: its folder, checkpoints, evaluation, display and control."""

from stepwire.run.api import evaluate, train
from stepwire.run.config import Plan, RunConfig, network_only, read_settings, stored_env
from stepwire.run.folder import RunFolder, load

__all__ = [
    "Plan",
    "RunConfig",
    "RunFolder",
    "evaluate",
    "load",
    "network_only",
    "read_settings",
    "stored_env",
    "train",
]
