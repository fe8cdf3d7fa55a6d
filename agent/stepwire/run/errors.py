"""The ways in which a run can fail."""

from stepwire_protocol.errors import StepwireError


class RecurringFault(StepwireError):
    """The simulator fails so often that nothing can be learned."""

    exit_code = 3


class FolderError(StepwireError):
    """A run folder is locked, damaged or cannot be written."""

    exit_code = 4


class Diverged(StepwireError):
    """The learner's values have left the range that the rewards allow."""

    exit_code = 5
