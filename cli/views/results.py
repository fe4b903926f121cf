"""Lays out the results of a run."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from gpubench.export.text_grids import RESULT_FIGURES, share_bar
from gpubench.records.devices import is_cpu
from gpubench.records.result import Result
from gpubench.records.run import ReportData, Run
from gpubench.records.settings import Settings
from gpubench.text import duration
from gpubench.wording import run_text
from gpubench.wording.modes import varying_modes_of_timed

from .terminal import (
    LEAST_NAME_WIDTH,
    Line,
    Span,
    align_row,
    benchmark_heading,
    column_widths,
    paragraph,
    point_heading,
    text_width,
)

_COLUMNS = ("", *RESULT_FIGURES, "")  # the first holds the provider, and the last the numbers of footnotes
_ALIGN = "<>>>>><<><"
_HOST = _COLUMNS.index("host")
_INDENT = "    "
_STATUS_STYLES = {"ok": "", "skipped": "dim"}
_VERDICT_STYLES = {"faster": "green", "slower": "red"}

Footnotes = dict[tuple[str, str], int]


class _Layout(NamedTuple):
    """Says which columns one benchmark's table shows, by their positions in _COLUMNS, and how they are spaced."""

    shown: list[int]
    widths: list[int]  # of all the columns, shown or not
    gap: int

    def line(self, cells: Sequence[Span]) -> Line:
        """Returns the line that shows a row, given all its cells."""
        widths = [self.widths[column] for column in self.shown]
        align = "".join(_ALIGN[column] for column in self.shown)
        return align_row([cells[column] for column in self.shown], widths, align, self.gap)


def report_view(report: ReportData, width: int) -> Iterator[Line]:
    """Yields a run's name if it has one, its results and its notes."""
    if report.name:
        yield from paragraph(report.name, width, "bold underline")
    yield from run_view(report.run, width)
    for note in report.notes:
        yield from paragraph(note, width, "yellow")


def run_view(run: Run, width: int) -> Iterator[Line]:
    """Yields the heading, a table for each benchmark, the footnotes, the legend and the count of results."""
    for position, text in enumerate(run_text.heading(run)):
        yield from paragraph(text, width, "bold" if position == 0 else "", rest="  ")
    footnotes, modes = run_text.footnotes(run.results), varying_modes_of_timed(run.results)
    for (file, benchmark), results in groupby(run.results, lambda result: (result.file, result.benchmark)):
        yield []
        yield from benchmark_heading(file, benchmark, width)
        yield from _benchmark_table(list(results), modes, footnotes, width, run.settings)
    yield []
    for (code, message), number in footnotes.items():
        yield from paragraph(f"{code}: {message}", width, "yellow", first=f"[{number}] ")
    legend = run_text.legend(run.results)
    if any(result.roofline.bound for result in run.results):
        legend.append("◀ marks the limit that binds.")
    if not run.settings.traceback and any(result.traceback for result in run.results):
        legend.append("--traceback, with `run` or `report`, shows the calls that led to each failure.")
    if legend:
        yield from paragraph(" ".join(legend), width, "dim")
    yield from paragraph(run_text.summary(run), width)


def _benchmark_table(
    results: list[Result], modes: list[str], footnotes: Footnotes, width: int, settings: Settings
) -> Iterator[Line]:
    """Yields the column headings if anything was timed, and then each point with its results."""
    headings = [Span(column, "bold") for column in _COLUMNS]
    rows = [(result, _cells(result, modes, footnotes)) for result in results]
    layout = _fit_columns(headings, rows, width)
    if any(result.median_s is not None for result in results):
        yield layout.line(headings)
    for _, group in groupby(rows, lambda row: row[0].point_key):
        point_rows = list(group)
        first_result, _ = point_rows[0]
        yield from point_heading(first_result.params, width)
        for result, cells in point_rows:
            yield from _result_lines(result, cells, layout, width)
            for detail in run_text.details(result, settings.breakdown):
                yield from paragraph(detail, width, "dim", first=_INDENT, rest=_INDENT + "  ")
            if settings.traceback and result.traceback:  # not wrapped, so that its carets stay under their code
                yield from ([Span(_INDENT + line)] for line in result.traceback.splitlines())


def _fit_columns(headings: list[Span], rows: list[tuple[Result, list[Span]]], width: int) -> _Layout:
    """Leaves out empty columns. To fit the width, it drops the host's time, then narrows the gaps, then the names."""
    timed = [cells for result, cells in rows if result.median_s is not None]
    shown = [0]
    for column in range(1, len(_COLUMNS)):
        if any(cells[column].text not in ("", run_text.UNKNOWN) for cells in timed):
            shown.append(column)
    widths = column_widths([headings, *timed])
    widths[0] = max(text_width(cells[0].text) for _, cells in rows)

    def excess(gap: int) -> int:
        return sum(widths[column] for column in shown) + gap * (len(shown) - 1) - width

    on_cpu = all(is_cpu(result.device) for result, _ in rows)  # where the host's time is the time itself
    if _HOST in shown and (on_cpu or excess(gap=1) > 0):
        shown.remove(_HOST)
    gap = 2 if excess(gap=2) <= 0 else 1
    widths[0] = min(widths[0], max(LEAST_NAME_WIDTH, widths[0] - excess(gap)))
    return _Layout(shown, widths, gap)


def _result_lines(result: Result, cells: list[Span], layout: _Layout, width: int) -> Iterator[Line]:
    """Yields a result's figures with its outcome under them or, if it has no time, its outcome in their place."""
    name, *figures = cells
    if text_width(name.text) > layout.widths[0]:  # never cut short: the end may be all that tells two apart
        yield from paragraph(name.text.strip(), width, first="  ")
        name = Span("")
    outcome = run_text.outcome_text(result)
    style = _STATUS_STYLES.get(result.status, "red")
    if result.median_s is None:
        padding = " " * (layout.widths[0] - text_width(name.text) + layout.gap)
        footnote_numbers = figures[-1].text
        yield from paragraph(f"{outcome} {footnote_numbers}", width, style, first=name.text + padding, rest=_INDENT)
        return
    yield layout.line([name, *figures])
    if outcome:
        yield from paragraph(outcome, width, style, first=_INDENT)


def _cells(result: Result, modes: list[str], footnotes: Footnotes) -> list[Span]:
    """Returns a result's cell for each of _COLUMNS."""
    roofline = result.roofline
    name = " ".join([run_text.provider_text(result), *(getattr(result, mode) for mode in modes)])
    numbers = ",".join(str(footnotes[run_text.footnote_key(warning)]) for warning in run_text.remarks(result))
    speedup_style = _VERDICT_STYLES.get(result.speedup.verdict, "") if result.speedup else ""
    time_style = "bold" if result.status == "ok" else "red"
    if run_text.is_held_out(result):
        time_style = speedup_style = "yellow"
    return [
        Span(f"  {name}"),
        Span(run_text.time_text(result), time_style),
        Span(run_text.spread_text(result), "dim"),
        Span("" if result.host_s is None else duration(result.host_s), "dim"),
        *map(Span, run_text.rates(result)),
        _share_cell(roofline.compute, run_text.share_text(roofline.compute), binds=roofline.bound == "compute"),
        _share_cell(roofline.memory, run_text.memory_text(result), binds=roofline.bound == "memory"),
        Span(run_text.speedup_text(result), speedup_style),
        Span(f"[{numbers}]" if numbers else "", "yellow"),
    ]


def _share_cell(share: float | None, text: str, binds: bool) -> Span:
    """Returns a share of a peak as a bar followed by its text, with a mark if that limit binds."""
    if share is None:
        return Span(text, "dim")
    cell = f"{share_bar(share)}{text:>4}"
    return Span(f"{cell}◀", "blue") if binds else Span(cell, "dim")
