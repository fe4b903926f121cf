"""Defines `gpubench report`, which shows or converts stored runs."""

from pathlib import Path

import click
from msgspec.structs import replace

from gpubench.errors import UsageError, choices_hint
from gpubench.files import check_destinations

from ..output import output_options, plot_option, trace_option
from ..views.terminal import notice


@click.command("report", short_help="Show or convert stored runs.")
@click.argument("paths", nargs=-1, required=True, type=click.Path(readable=False, path_type=Path), metavar="RUN...")
@click.option("--baseline", metavar="NAME", help="Give speed-ups over this provider.")
@click.option("--breakdown", is_flag=True, help="List each provider's kernels, if the run has them.")
@click.option("--traceback", is_flag=True, help="Show each failure's traceback.")
@trace_option("Write a Perfetto trace.")
@plot_option
@output_options("runs")
def command(
    paths: tuple[Path, ...],
    baseline: str | None,
    breakdown: bool,
    traceback: bool,
    trace_path: Path | None,
    plot: bool,
    output_format: str,
    outputs: tuple[Path, ...],
) -> None:
    """Show run files, or their JSON exports, or convert them with -o. Needs no GPU and no PyTorch."""
    from gpubench.export.run_set import RunSet
    from gpubench.storage.runfile import read_run_or_export

    from ..show import show_runs

    if len(paths) > 1 and (trace_path or any(path.suffix.lower() == ".jsonl" for path in outputs)):
        raise UsageError("a .jsonl file or a trace holds one run. Name only one.")
    check_destinations([*outputs, trace_path] if trace_path else outputs, read=paths)
    stored = {click.format_filename(path): read_run_or_export(path) for path in paths}
    results = [result for each in stored.values() for result in each.run.results]
    providers = [result.provider for result in results if result.provider]
    if baseline is not None and baseline not in providers:
        raise UsageError(f"--baseline {baseline} names no provider. {choices_hint(baseline, providers)}")
    if trace_path and not any(result.timeline for result in results):
        raise UsageError("this run has no timeline to trace. Make it again, on a card, with `gpubench run --trace`.")
    if breakdown:
        for run, _ in stored.values():
            run.settings = replace(run.settings, breakdown=True)
        if not any(result.kernels for result in results):
            notice("No kernels were recorded. To list them, run again on a card with --breakdown.")
    if traceback:
        for run, _ in stored.values():
            run.settings = replace(run.settings, traceback=True)
        if not any(result.traceback for result in results):
            notice("No result of this run has a traceback.")
    show_runs(RunSet(stored, baseline), output_format, outputs, trace_path, plot)
