"""The step in which a timer's readings move, which no query gives: 32 ns on some cards, and 1 or 2 µs on others."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import median, quantiles

_COARSE = 3  # a gap between levels, in mean gaps between readings


def tick_of(readings: Sequence[float]) -> float | None:
    """Finds the tick from readings of work whose lengths lie close together. Gives None if they show no step."""
    ordered = _without_delayed(sorted(round(reading * 1e9) for reading in readings))
    if ordered[0] == ordered[-1]:
        return None
    # A coarse clock may be read through a fine one, so that each of its levels is a narrow cluster.
    least_gap_ns = _COARSE * (ordered[-1] - ordered[0]) / len(ordered)
    levels = [[ordered[0]]]
    for lower, upper in pairwise(ordered):
        if upper - lower > least_gap_ns:
            levels.append([])
        levels[-1].append(upper)
    if len(levels) > 1:
        step_ns = median(median(upper) - median(lower) for lower, upper in pairwise(levels))
        if median(level[-1] - level[0] for level in levels) < step_ns / 4:
            return step_ns / 1e9
    return math.gcd(*(upper - lower for lower, upper in pairwise(ordered))) / 1e9


def _without_delayed(ordered: list[int]) -> list[int]:
    """Leaves out readings that waited for another process. Up to two fifths may have."""
    deciles = quantiles(ordered, n=10)
    return [reading for reading in ordered if reading <= deciles[5] + 3 * (deciles[5] - ordered[0])]
