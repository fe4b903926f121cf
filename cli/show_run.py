"""Prints and exports a run."""

from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from gpubench.analysis.disagreement import with_disagreements
from gpubench.analysis.speedup import with_speedups
from gpubench.results.as_csv import run_as_csv
from gpubench.results.as_markdown import run_as_markdown
from gpubench.results.as_trace import run_as_trace
from gpubench.results.records import Run
from gpubench.results.runfile import run_file_bytes

from .output import Exports, emit, json_text, write_file
from .views.results import run_table


def show_run(
    stored: Run, baseline: str | None, output_format: str, outputs: Iterable[Path], trace: Path | None = None
) -> None:
    run = replace(stored, results=with_disagreements(with_speedups(stored.results, baseline)))
    exports: Exports = {
        ".jsonl": lambda: run_file_bytes(stored),
        ".json": lambda: json_text(run),
        ".csv": lambda: run_as_csv(run),
        ".md": lambda: run_as_markdown(run),
    }
    emit(lambda width: run_table(run, width), exports, output_format, outputs)
    if trace:
        write_file(trace, run_as_trace(run))
