"""Neural Rewards Regression and its recurrent form: policies fitted to a batch of steps, in torch."""

from stepwire.nrr.agent import NRR
from stepwire.nrr.recurrent_agent import RNRR

__all__ = ["NRR", "RNRR"]
