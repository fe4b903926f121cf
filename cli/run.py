"""`gpubench run`."""

import os
import shlex
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from gpubench.errors import UsageError
from gpubench.results.records import FAILED, Run

from .output import TEXT_ENDINGS, emit, output_options
from .run_options import settings_from, settings_options
from .views.terminal import notice

if TYPE_CHECKING:
    from gpubench.runner.supervisor import Supervisor


class _Terminated(KeyboardInterrupt):
    def __init__(self, number: int):
        self.number = number


def _terminate(number: int, _frame: object) -> NoReturn:
    raise _Terminated(number)


class _WithScriptArguments(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:split])
        ctx.params["script_args"] = tuple(args[split + 1 :])
        return rest


@click.command("run", cls=_WithScriptArguments, short_help="Time the benchmarks in files or folders.")
@click.argument("paths", nargs=-1, metavar="FILE|DIR... [-- SCRIPT ARGS]")
@settings_options
@click.option("--sudo", is_flag=True, help="With --lock-clocks: run nvidia-smi, alone, through sudo.")
@click.option("--force", is_flag=True, help="With --lock-clocks: lock even under MIG.")
@click.option(
    "--trace",
    "trace_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write a Perfetto trace. Adds the kernel timer.",
)
@click.option("--check-only", is_flag=True, help="Compare outputs, and time nothing.")
@click.option("--once", is_flag=True, help="Launch each provider once in an NVTX range, for ncu or nsys.")
@click.option("--list", "list_only", is_flag=True, help="Show the points, and run no set-up.")
@click.option("--resume", type=click.Path(path_type=Path), metavar="RUN.jsonl", help="Finish this run.")
@click.option("-x", "--fail-fast", is_flag=True, help="Stop at the first failure.")
@click.option("--pdb", "debug", is_flag=True, help="Open the debugger at each exception.")
@output_options((".jsonl", *TEXT_ENDINGS))
def command(
    sudo: bool,
    force: bool,
    trace_path: Path | None,
    check_only: bool,
    once: bool,
    list_only: bool,
    resume: Path | None,
    fail_fast: bool,
    debug: bool,
    output_format: str,
    outputs: tuple[Path, ...],
    **options: Any,
) -> None:
    """Time each provider of each benchmark, and show its share of the device's limits.

    Results go to a run file as they arrive: under .gpubench/, unless -o names a .jsonl.
    A file with no gpubench.benchmark is run as a script written for triton.testing.
    """
    from gpubench.results.runfile import new_run_path, read_run
    from gpubench.runner.supervisor import Supervisor

    earlier = read_run(resume).run if resume else None
    if check_only and once:
        raise UsageError("--once checks nothing. Give either it or --check-only.")
    options |= {"mode": "check" if check_only else "once" if once else None, "trace": trace_path is not None}
    settings = settings_from(options, earlier.settings if earlier else None)
    if not settings.paths:
        raise UsageError("name a Python file or a folder to run, such as: gpubench run examples/matmul.py")
    supervisor = Supervisor(settings, fail_fast=fail_fast, debug=debug, sudo=sudo, force=force)
    if earlier and not options["paths"] and os.path.isdir(earlier.environment.directory):
        supervisor.directory = earlier.environment.directory
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _terminate)
    named = next((path for path in outputs if path.suffix.lower() == ".jsonl"), None)
    if list_only:
        if named:
            raise UsageError("--list makes no run file. Name a .json, .csv or .md file with -o.")
        _list(supervisor, output_format, outputs)
        return
    path = resume or named or new_run_path(Path(settings.paths[0]).absolute().stem)
    sys.exit(
        _run(supervisor, path, earlier, output_format, [output for output in outputs if output != path], trace_path)
    )


def _list(supervisor: "Supervisor", output_format: str, outputs: tuple[Path, ...]) -> None:
    from .views.plan import plan_exports, plan_table

    with supervisor.started() as station:
        planned = station.plan()
        points = [each for point in planned for each in (station.list_script(point) if point.is_script else [point])]
    emit(lambda width: plan_table(points, width), plan_exports(points), output_format, outputs)


def _run(
    supervisor: "Supervisor",
    path: Path,
    earlier: Run | None,
    output_format: str,
    outputs: list[Path],
    trace: Path | None,
) -> int:
    live = sys.stderr.isatty() and not supervisor.debug
    if live:
        supervisor.on_output = _print_above_bar
    status = 0
    try:
        with supervisor.started() as station:
            from .views.progress import RunProgress  # rich loads while the worker imports torch

            with RunProgress(live) as progress:
                supervisor.measure(station, path, progress, earlier)
    except KeyboardInterrupt as interrupt:
        status = 128 + getattr(interrupt, "number", signal.SIGINT)
        notice("Interrupted.")
    finally:
        if supervisor.run is not None and (supervisor.run.results or status):
            from .show_run import show_run

            show_run(supervisor.run, supervisor.settings.baseline, output_format, outputs, trace)
            resume = f"To finish it: gpubench run --resume {shlex.quote(str(path))}"
            click.echo(f"Run file: {path}" + f"\n{resume}" * bool(status), err=True)
    failed = supervisor.run is not None and any(result.status in FAILED for result in supervisor.run.results)
    return status or int(failed)


def _print_above_bar(line: str) -> None:
    from .views.progress import print_above_bar

    print_above_bar(line)
