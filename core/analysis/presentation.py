"""A stored run with what each view works out afresh."""

from msgspec.structs import replace

from ..results.completeness import shortfall
from ..results.records import Run
from ..results.shown import Shown
from .disagreement import with_disagreements
from .repeats import pooled
from .speedup import with_speedups


def ranked(run: Run, baseline: str | None) -> Run:
    """With every repeat, for programs."""
    return replace(run, results=with_disagreements(with_speedups(run.results, baseline)))


def presented(name: str, run: Run, baseline: str | None, torn: bool = False) -> Shown:
    """With repeats pooled, for people."""
    signs = shortfall(run, torn)
    notes = [f"This run was cut short: {signs}."] if signs else []
    if (processes := len({result.repeat for result in run.results})) > 1:
        notes.append(
            f"Each time is the median of up to {processes} processes' medians, and ± is a 95% interval across them."
        )
    return Shown(name, ranked(replace(run, results=pooled(run.results)), baseline), notes)
