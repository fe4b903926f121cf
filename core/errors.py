"""Errors whose message is written for the user: it names the cause and the next step."""

import difflib
from collections.abc import Iterable


class GpubenchError(Exception):
    exit_status = 1


class UsageError(GpubenchError, ValueError):
    """The call or its input is wrong."""

    exit_status = 2


class DeviceError(GpubenchError, RuntimeError):
    """The device or its driver refused, or is not there."""


def choices_hint(given: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices`, or else lists them."""
    known = list(dict.fromkeys(choices))
    if not known:
        return "There are none."
    if near := difflib.get_close_matches(given, known, n=1):
        return f"Did you mean {near[0]}?"
    return f"The choices are: {', '.join(known[:12])}{', ...' if len(known) > 12 else ''}."
