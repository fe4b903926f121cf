"""A run as Markdown: one table a benchmark."""

from itertools import groupby

from . import wording
from .records import Result, Run
from .sheet import markdown_escape, markdown_table
from .text import duration, params_text

_FIGURES = ("time", "±", "host", "TFLOP/s", "GB/s", "compute", "DRAM", "speed-up")


def run_as_markdown(run: Run) -> str:
    notes = wording.footnotes(run.results)
    parts = ["".join(f"- {markdown_escape(line)}\n" for line in wording.heading(run))]
    modes = [name for name in ("device", "timer", "cache") if len({getattr(row, name) for row in run.results}) > 1]
    for (file, benchmark), results in groupby(run.results, lambda result: (result.file, result.benchmark)):
        columns = ["point", "provider", *modes, *_FIGURES, "bound", "notes"]
        rows = [_row(result, modes, notes, run.settings.breakdown) for result in results]
        parts.append(f"### {markdown_escape(f'{benchmark} ({file})'.strip())}\n")
        parts.append(markdown_table(columns, rows, right=_FIGURES))
    if notes:
        parts.append(
            "".join(f"{n}. **{markdown_escape(code)}**: {markdown_escape(text)}\n" for (code, text), n in notes.items())
        )
    parts.append(markdown_escape(" ".join([*wording.legend(run.results), wording.summary(run)])) + "\n")
    return "\n".join(parts)


def _row(result: Result, modes: list[str], notes: dict[tuple[str, str], int], breakdown: bool) -> list[str]:
    remarks = [f"{warning.code} ({notes[wording.footnote_key(warning)]})" for warning in wording.remarks(result)]
    remarks = [*filter(None, [wording.outcome_text(result)]), *remarks, *wording.details(result, breakdown)]
    return [
        params_text(result.params),
        wording.provider_text(result),
        *(getattr(result, name) for name in modes),
        wording.time_text(result),
        wording.spread_text(result),
        wording.UNKNOWN if result.host_s is None else duration(result.host_s),
        *wording.rates(result),
        wording.share_text(result.roofline.compute),
        wording.memory_text(result),
        wording.speedup_text(result),
        result.roofline.bound or wording.UNKNOWN,
        "; ".join(remarks),
    ]
