"""Errors of agents and their files."""

from stepwire_protocol.errors import StepwireError, UsageError


class BadStep(UsageError):
    """A step that cannot be learned from, such as one with NaN in it. Its episode has been abandoned."""


class CheckpointError(StepwireError):
    """A checkpoint cannot be read or written."""

    exit_code = 4
