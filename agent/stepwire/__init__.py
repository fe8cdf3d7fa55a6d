"""Stepwire learns to control a simulator while it runs."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stepwire.agent import Agent as Agent
    from stepwire.client import RemoteEnv as RemoteEnv
    from stepwire.client import connect as connect
    from stepwire.client import launch as launch
    from stepwire.client import launch_vector as launch_vector
    from stepwire.learners.dyna import DynaSarsa as DynaSarsa
    from stepwire.learners.sarsa import Sarsa as Sarsa
    from stepwire.learners.sarsa_lambda import SarsaLambda as SarsaLambda
    from stepwire.learners.sarsa_p import SarsaP as SarsaP
    from stepwire.nrr import NRR as NRR
    from stepwire.nrr import RNRR as RNRR
    from stepwire.run import evaluate as evaluate
    from stepwire.run import load as load
    from stepwire.run import train as train
    from stepwire_protocol.errors import SimulatorLost as SimulatorLost
    from stepwire_protocol.errors import StepFault as StepFault
    from stepwire_protocol.errors import StepwireError as StepwireError

# Each name is imported at first use: numba and torch take longer to load than `--help` may.
_HOMES = {
    "Agent": "stepwire.agent",
    "RemoteEnv": "stepwire.client",
    "connect": "stepwire.client",
    "launch": "stepwire.client",
    "launch_vector": "stepwire.client",
    "DynaSarsa": "stepwire.learners.dyna",
    "Sarsa": "stepwire.learners.sarsa",
    "SarsaLambda": "stepwire.learners.sarsa_lambda",
    "SarsaP": "stepwire.learners.sarsa_p",
    "NRR": "stepwire.nrr",
    "RNRR": "stepwire.nrr",
    "evaluate": "stepwire.run",
    "load": "stepwire.run",
    "train": "stepwire.run",
    "SimulatorLost": "stepwire_protocol.errors",
    "StepFault": "stepwire_protocol.errors",
    "StepwireError": "stepwire_protocol.errors",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'stepwire' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
