"""A run as people are shown it."""

from typing import NamedTuple

from .records import Run


class Shown(NamedTuple):
    name: str  # empty unless it has to be told from others
    run: Run  # one row for each identity
    notes: list[str]
