"""What `selftest` finds: its checks, and the experiments of `--full`."""

from typing import Any, Literal

from msgspec import Struct

Readings = dict[str, Any]
ExperimentOutcome = Literal["pass", "fail", "unknown", "measured"]  # the last has nothing to pass or fail


class Verdict(Struct, kw_only=True):
    check: str
    outcome: Literal["pass", "fail", "unknown"]
    unit: Literal["s", "share"] = "s"
    expected: float | None = None
    measured: float | None = None
    do_bench: float | None = None  # what stock Triton reads for the same call
    message: str | None = None


class Experiment(Struct, kw_only=True):
    name: str
    question: str
    outcome: ExperimentOutcome
    meaning: str  # for gpubench's numbers on this card
    seconds: float  # with the start of its process
    readings: Readings | None = None  # null if it could not be run
