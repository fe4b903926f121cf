"""`gpubench selftest`."""

import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click
from msgspec.structs import astuple

from gpubench.results.sheet import csv_text, markdown_table
from gpubench.results.text import duration
from gpubench.results.verdict import Verdict

from .output import emit, json_text, output_options
from .views.terminal import Line, Span, grid, notice, paragraph

_COLUMNS = ("check", "known", "gpubench", "do_bench", "")
_STYLES = {"pass": "green", "fail": "red", "unknown": "yellow"}


@click.command("selftest", short_help="Check gpubench against kernels of known length.")
@click.option("--device", metavar="cpu|cuda:N", help="Default: the first card, or else the CPU.")
@output_options()
def command(device: str | None, output_format: str, outputs: tuple[Path, ...]) -> None:
    """Time kernels of known length under each timer and cache mode, and check the flush and the peaks."""
    from gpubench.runner.examination import selftest

    notice("Timing work of known length. This takes under a minute.")
    description, verdicts = selftest(device)
    outcomes = Counter(verdict.outcome for verdict in verdicts)

    def table(width: int) -> Iterator[Line]:
        yield from paragraph(f"{description.device.name} ({description.device.id})", width, "bold")
        rows: list[list[str | Span]] = [
            [*_cells(verdict), Span(verdict.outcome, _STYLES[verdict.outcome])] for verdict in verdicts
        ]
        head, *lines = grid(_COLUMNS, rows, "<>>><")
        yield head
        for verdict, line in zip(verdicts, lines, strict=True):
            yield line
            if verdict.message:
                yield from paragraph(verdict.message, width, "dim", first="  ")
        if description.device.id == "cpu":
            yield from paragraph("The device is the CPU, so only the wall timer was tested.", width)
        yield from paragraph(", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()) + ".", width)

    exports = {
        ".json": lambda: json_text(
            {"device": description.device, "versions": description.versions, "checks": verdicts}
        ),
        ".csv": lambda: csv_text(Verdict.__struct_fields__, map(astuple, verdicts)),
        ".md": lambda: markdown_table(
            (*_COLUMNS, "note"), ([*_cells(verdict), verdict.outcome, verdict.message or ""] for verdict in verdicts)
        ),
    }
    emit(table, exports, output_format, outputs)
    sys.exit(int(outcomes["fail"] > 0))


def _cells(verdict: Verdict) -> list[str]:
    figures = verdict.expected, verdict.measured, verdict.do_bench
    return [
        verdict.check,
        *("-" if x is None else duration(x, 4) if verdict.unit == "s" else f"{x:.0%}" for x in figures),
    ]
