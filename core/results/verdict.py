"""One line of `selftest`."""

from typing import Literal

from msgspec import Struct


class Verdict(Struct, kw_only=True):
    check: str
    outcome: Literal["pass", "fail", "unknown"]
    unit: Literal["s", "share"] = "s"
    expected: float | None = None
    measured: float | None = None
    do_bench: float | None = None  # what stock Triton reads for the same call
    message: str | None = None
