"""A stored run with what each view works out afresh."""

from typing import Any

from msgspec.structs import asdict, replace

from ..results.completeness import shortfall
from ..results.records import Result, Run
from ..results.shown import Shown
from .disagreement import with_disagreements
from .headroom import headroom
from .repeats import pooled
from .speedup import with_speedups
from .twins import slow_twins
from .weighted import saving_text, weighted_savings


def ranked(run: Run, baseline: str | None) -> Run:
    """With every repeat, for programs."""
    return replace(run, results=explained(run.results, baseline))


def explained(results: list[Result], baseline: str | None) -> list[Result]:
    rows = with_disagreements(with_speedups(results, baseline))
    return [replace(row, headroom=headroom(row) if row.status == "ok" else None) for row in rows]


def as_data(run: Run, baseline: str | None) -> dict[str, Any]:
    """What `--format json` gives for a run that has been ranked."""
    savings = weighted_savings(run.results, baseline)
    return asdict(run) | ({"savings": savings} if savings else {})


def presented(name: str, run: Run, baseline: str | None, torn: bool = False) -> Shown:
    """With repeats pooled, for people."""
    signs = shortfall(run, torn)
    notes = [f"This run was cut short: {signs}."] if signs else []
    if (processes := len({result.repeat for result in run.results})) > 1:
        notes.append(
            f"Each time is the median of up to {processes} processes' medians, and ± is a 95% interval across them."
        )
    shown = ranked(replace(run, results=pooled(run.results)), baseline)
    savings = weighted_savings(run.results, baseline)
    several = len({(saving.benchmark, saving.device, saving.timer, saving.cache) for saving in savings}) > 1
    for saving in savings:
        notes.append(
            f"{saving.benchmark}, {saving.device}, {saving.timer}, {saving.cache}: " * several + saving_text(saving)
        )
    return Shown(name, shown, [*notes, *slow_twins(shown)])
