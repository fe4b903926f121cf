"""Holds the errors whose message is written for the user: it names the cause and the next step."""

import difflib
import os
from collections.abc import Iterable

_MOST_CHOICES = 12


class GpubenchError(Exception):
    """Ends a command with a message, and no traceback."""

    exit_status = 1


class UsageError(GpubenchError, ValueError):
    """Says that the call or its input is wrong."""

    exit_status = 2


class OutputIsInput(UsageError):
    """Says that a file that was to be written is one that is being read. The command then writes no output."""

    @classmethod
    def of(cls, output: object, source: object) -> "OutputIsInput":
        """Returns the error for an output, which is being read under the name `source`."""
        other_name = "" if os.path.basename(str(source)) == os.path.basename(str(output)) else f" as {source}"
        return cls(f"{output} is being read{other_name}, and writing it would lose what it holds. Name another file.")


class DeviceError(GpubenchError, RuntimeError):
    """Says that the device or its driver refused, or is not there."""


def choices_hint(given: str, choices: Iterable[str]) -> str:
    """Returns a sentence that offers the nearest of `choices`, or else lists them."""
    known = list(dict.fromkeys(choices))
    if not known:
        return "There are none."
    if near := difflib.get_close_matches(given, known, n=1):
        return f"Did you mean {near[0]}?"
    if len(known) > _MOST_CHOICES:
        known = [*known[:_MOST_CHOICES], "..."]
    return f"The choices are: {', '.join(known)}."
