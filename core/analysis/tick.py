"""The step in which a timer's readings move, which no query gives: 32 ns on some cards, and 1 or 2 µs on others."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import median, median_low

_COARSE = 3  # a gap between levels, in mean gaps between readings
_LEAST_IN_LEVEL = 3
_MOST = 0.75  # of the readings; the others may have been held up


def tick_of(readings: Sequence[float]) -> float | None:
    """Finds the tick from readings of work whose lengths lie close together. Gives None if they show no step."""
    ordered = sorted(round(reading * 1e9) for reading in readings)
    most = ordered[: math.ceil(_MOST * len(ordered))]
    if most[0] == most[-1]:
        return None
    # A coarse clock may be read through a fine one, so that each of its levels is a narrow cluster.
    levels = _levels(ordered, least_gap_ns=_COARSE * (most[-1] - most[0]) / len(most))
    if len(levels) > 1:
        step_ns = median_low(median(upper) - median(lower) for lower, upper in pairwise(levels))
        on_a_level = sum(abs(reading - median(level)) <= step_ns / 8 for level in levels for reading in level)
        if on_a_level >= len(most) and all(level[-1] - level[0] < step_ns / 2 for level in levels):
            return step_ns / 1e9
    return math.gcd(*(upper - lower for lower, upper in pairwise(most))) / 1e9


def _levels(ordered: list[int], least_gap_ns: float) -> list[list[int]]:
    """Splits readings at the wide gaps, and leaves out those that stand nearly alone."""
    levels = [[ordered[0]]]
    for lower, upper in pairwise(ordered):
        if upper - lower > least_gap_ns:
            levels.append([])
        levels[-1].append(upper)
    return [level for level in levels if len(level) >= _LEAST_IN_LEVEL]
