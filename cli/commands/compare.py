"""Defines `gpubench compare`, which says what changed between two runs."""

import sys
from pathlib import Path

import click

from gpubench.errors import UsageError
from gpubench.files import check_destinations

from ..output import accept_outputs_option, fail_above_option, output_options


@click.command("compare", short_help="Say what became faster or slower between two runs.")
@click.argument("paths", nargs=-1, type=click.Path(readable=False, path_type=Path), metavar="[OLD NEW]")
@fail_above_option
@accept_outputs_option
@output_options("comparison")
def command(
    paths: tuple[Path, ...],
    fail_above: float | None,
    accept_outputs: bool,
    output_format: str,
    outputs: tuple[Path, ...],
) -> None:
    """Give each result of two runs a ratio (new time over old), its interval and a verdict.

    With no arguments, takes the last two runs of the same files from .gpubench/.
    """
    from gpubench.export.report import prepare_comparison
    from gpubench.storage.history import last_two_runs
    from gpubench.storage.runfile import read_run_or_export

    from ..show import show_comparison

    if len(paths) not in (0, 2):
        raise UsageError("name two runs, the old and then the new, or none for the last two: gpubench compare OLD NEW")
    paths = paths or last_two_runs()
    check_destinations(outputs, read=paths)
    old, new = map(read_run_or_export, paths)
    names = click.format_filename(paths[0]), click.format_filename(paths[1])
    comparison = prepare_comparison(old, new, names, fail_above, accept_outputs)
    if paths[0].samefile(paths[1]):
        comparison.notes.append("Both sides are the same file.")
    sys.exit(show_comparison(comparison, output_format, outputs))
