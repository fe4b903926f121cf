"""Holds the table of warning codes, and the record of a warning on a result."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct


class ResultWarning(Struct):
    """Gives one reason to doubt a result. The code is for programs, and the message for people."""

    code: str
    message: str


class WarningSpec(NamedTuple):
    """Says how one warning is found, and what follows from it."""

    # A function in `gpubench.warnings` that takes (result, evidence) once a row is timed, and yields the messages.
    # With none, the step that meets the fault adds the warning itself: see `warnings/engine_faults.py`, and
    # `work/decide.py` for "work-mismatch".
    check: str | None = None
    unless: str | None = None  # it is left out after this earlier warning, which explains the same sign better
    voids_time: bool = False  # the time misses some of the call's work, so it is not ranked, averaged or drawn
    unranked: bool = False  # the time is true, but may be that of another job than its peers do
    faults_output: bool = False  # the output is probably wrong, so a row that gains this warning fails a gate
    raised_by_do_bench: bool = False  # as a Python warning, since a bare float has no other way to carry it
    means_unsteady: bool = False  # the machine, and not the call, may be why a time is off


# The checks run in this order.
WARNINGS = {
    "no-gpu-work": WarningSpec("timer_limits:no_gpu_work", voids_time=True, raised_by_do_bench=True),
    "side-stream": WarningSpec(voids_time=True, raised_by_do_bench=True),
    "interpreted": WarningSpec(voids_time=True, raised_by_do_bench=True),
    "mutates-inputs": WarningSpec(raised_by_do_bench=True),
    "not-cold": WarningSpec(raised_by_do_bench=True),
    "unchecked": WarningSpec(),
    "differs": WarningSpec(unranked=True, faults_output=True),
    "overrun": WarningSpec(unranked=True, faults_output=True),
    "lazy-output": WarningSpec(voids_time=True, faults_output=True, raised_by_do_bench=True),
    "cached-result": WarningSpec(voids_time=True, faults_output=True),
    "prepared-inputs": WarningSpec(unranked=True),
    "edited-code": WarningSpec(),
    "mixed-precision": WarningSpec(),
    "work-mismatch": WarningSpec(),
    "synchronizes": WarningSpec("timer_limits:synchronizes"),
    "launch-bound": WarningSpec("timer_limits:launch_bound", unless="synchronizes"),
    "timer-floor": WarningSpec("timer_limits:timer_floor"),
    "timer-tick": WarningSpec("timer_limits:timer_tick", unless="timer-floor"),
    "above-peak": WarningSpec("rates:above_peak"),
    "throttled": WarningSpec("gpu_state:throttled", means_unsteady=True),
    "gpu-busy": WarningSpec("gpu_state:gpu_busy", means_unsteady=True),
    "uneven": WarningSpec("samples:uneven"),
    "drifting": WarningSpec("samples:drifting", means_unsteady=True),
    "noisy": WarningSpec("samples:noisy", unless="drifting", means_unsteady=True),
}


def warning_spec(code: str) -> WarningSpec:
    """Returns a code's entry. A stored row may hold a code that is not in the table, which gets the defaults."""
    return WARNINGS.get(code) or WarningSpec()


def voids_time(warnings: Iterable[ResultWarning]) -> bool:
    """Tells whether any of these warnings means that the time misses some of the call's work."""
    return any(warning_spec(warning.code).voids_time for warning in warnings)


def unranked_codes(warnings: Iterable[ResultWarning]) -> list[str]:
    """Returns the codes of those warnings that keep a row out of every ranking, each once."""
    specs = {warning.code: warning_spec(warning.code) for warning in warnings}
    return [code for code, spec in specs.items() if spec.voids_time or spec.unranked]


def has_warning(warnings: Iterable[ResultWarning], code: str) -> bool:
    """Tells whether any of these warnings has that code."""
    return any(warning.code == code for warning in warnings)
