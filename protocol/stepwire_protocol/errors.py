"""Errors that say whose fault it was. The command line prints each as one line and exits with its code."""

import difflib
from collections.abc import Iterable


class StepwireError(Exception):
    """Base of every error that Stepwire raises on purpose."""

    exit_code = 1


class UsageError(StepwireError, ValueError):
    """The user asked for something that cannot be done: an unknown name, a bad value, an unreadable file."""

    exit_code = 2


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the nearest known name, with a space before it, or nothing."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]}?" if nearest else ""


def printable(text: str) -> str:
    """Text from a user or simulator on one line, with control characters spelled out for a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
