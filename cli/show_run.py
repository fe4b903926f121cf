"""Prints and exports runs."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from gpubench.analysis.presentation import presented, ranked
from gpubench.results.as_csv import run_as_csv, runs_as_csv
from gpubench.results.as_markdown import run_as_markdown
from gpubench.results.as_trace import run_as_trace
from gpubench.results.completeness import shortfall
from gpubench.results.records import Run
from gpubench.results.runfile import StoredRun, run_file_bytes
from gpubench.results.sheet import markdown_escape
from gpubench.results.shown import Shown

from .output import Exports, emit, json_text, write_file
from .views.results import run_table
from .views.terminal import Line, notice, paragraph


def show_run(
    stored: Run, baseline: str | None, output_format: str, outputs: Iterable[Path], trace: Path | None = None
) -> None:
    show_runs({"": StoredRun(stored, torn=False)}, baseline, output_format, outputs, trace)


def show_runs(
    stored: Mapping[str, StoredRun],
    baseline: str | None,
    output_format: str,
    outputs: Iterable[Path],
    trace: Path | None = None,
) -> None:
    """Several runs are shown in turn, by name, and never mixed. A .jsonl or a trace is of the first."""
    several = len(stored) > 1
    first = next(iter(stored))

    @functools.cache
    def whole(name: str) -> Run:
        run = stored[name].run
        return ranked(run, baseline or run.settings.baseline)

    @functools.cache
    def shown() -> list[Shown]:
        return [
            presented(name * several, run, baseline or run.settings.baseline, torn)
            for name, (run, torn) in stored.items()
        ]

    exports: Exports = {
        ".jsonl": lambda: run_file_bytes(stored[first].run),
        ".json": lambda: json_text(list(map(whole, stored)) if several else whole(first)),
        ".csv": lambda: runs_as_csv({name: whole(name) for name in stored}) if several else run_as_csv(whole(first)),
        ".md": lambda: "\n".join(map(_markdown, shown())),
    }
    emit(lambda width: _tables(shown(), width), exports, output_format, outputs)
    if trace:
        write_file(trace, run_as_trace(whole(first)))
    for name, (run, torn) in stored.items() if output_format != "table" else ():
        if signs := shortfall(run, torn):
            notice(f"{name or 'This run'} was cut short: {signs}.", "yellow")


def _tables(runs: list[Shown], width: int) -> Iterator[Line]:
    for position, (name, run, notes) in enumerate(runs):
        if position:
            yield []
        if name:
            yield from paragraph(name, width, "bold underline")
        yield from run_table(run, width)
        for note in notes:
            yield from paragraph(note, width, "yellow")


def _markdown(shown: Shown) -> str:
    title = [f"## {markdown_escape(shown.name)}\n"] if shown.name else []
    return "\n".join([*title, *(f"> {markdown_escape(note)}\n" for note in shown.notes), run_as_markdown(shown.run)])
