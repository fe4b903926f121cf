"""Launches each provider once in a worker that runs under compute-sanitizer."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from gpubench.errors import DeviceError, GpubenchError
from gpubench.hardware.nvidia.sanitizer import (
    SANITIZER_VARIABLES,
    count_errors,
    report_lines,
    sanitizer_launcher,
    why_unattached,
)
from gpubench.messages import WorkerConfig
from gpubench.records.devices import is_cpu
from gpubench.records.result import FAILED, Result
from gpubench.records.settings import Settings
from gpubench.supervisor.config import worker_config
from gpubench.supervisor.option_names import check_provider_names
from gpubench.supervisor.process import ProcessOptions
from gpubench.supervisor.worker_client import WorkerClient

_MOST_LINES = 12  # of the sanitizer's report, in a message


class SanitizerResult(Struct, kw_only=True):
    """Says what the sanitizer found in one provider of one file. Field names are those of the command's JSON."""

    file: str
    provider: str
    status: Literal["clean", "errors", "not checked", "skipped"]
    errors: int | None = None
    message: str | None = None


def sanitize(
    settings: Settings, tool: str, on_start: Callable[[str, str], None], destinations: Sequence[Path] = ()
) -> list[SanitizerResult]:
    """Checks each provider of each file in a process of its own, since the tool sums up a whole process.

    `on_start` is given the file and the provider before each check. `destinations` will be written afterwards.
    """
    config = worker_config(replace(settings, mode="set-up"), destinations=destinations)
    launcher = sanitizer_launcher(tool)
    rows_by_provider: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for row in _set_up_every_point(config):
        rows_by_provider[row.file, row.provider].append(row)
    found = []
    for (file, provider), rows in rows_by_provider.items():
        blank = SanitizerResult(file=file, provider=provider, status="not checked")
        if any(row.status == "ok" for row in rows):
            on_start(file, provider)
            output, launched = _launch_once(_only(config, file, provider), launcher)
            found.append(interpret_report(blank, output, launched))
        else:
            found.append(_not_launched(blank, rows))
    return found


def interpret_report(blank: SanitizerResult, output: str, rows: list[Result]) -> SanitizerResult:
    """Fills in a result from the tool's output. Clean takes a summary with no errors, and a provider that ran."""
    if cause := why_unattached(output):
        return replace(blank, message=cause)
    errors, report = count_errors(output), report_lines(output)
    if errors:
        return replace(blank, status="errors", errors=errors, message="\n".join(report[:_MOST_LINES]) or None)
    if errors is None:
        last_words = report[-1:] or output.strip().splitlines()[-1:]
        return replace(blank, message=" ".join(["the sanitizer gave no summary.", *last_words]))
    if any(row.status in FAILED for row in rows) or all(row.status == "skipped" for row in rows):
        return _not_launched(blank, rows)
    return replace(blank, status="clean", errors=0)


def _set_up_every_point(config: WorkerConfig) -> list[Result]:
    """Learns the providers' names from a plain worker, which runs the setups and launches nothing."""
    rows: list[Result] = []
    offered: list[str] = []
    with WorkerClient(config) as worker:
        points = worker.plan().points
        if is_cpu(worker.describe().device.id):
            raise DeviceError(
                "the sanitizer checks CUDA kernels, but the device is the CPU. Run it where there is a card."
            )
        for point in points:
            rows += worker.measure(point)
            offered += worker.offered.providers
    check_provider_names(config.settings, rows, offered)
    return rows


def _only(config: WorkerConfig, file: str, provider: str) -> WorkerConfig:
    """Returns the configuration that launches one provider of one file, once at each point."""
    return replace(
        config,
        files=[source for source in config.files if source.name == file],
        settings=replace(config.settings, mode="once", providers=[provider]),
        names_are_checked=True,
    )


def _launch_once(config: WorkerConfig, launcher: Sequence[str]) -> tuple[str, list[Result]]:
    """Runs a worker under the launcher, and returns all that was printed, and the rows."""
    printed: list[str] = []
    rows: list[Result] = []
    try:
        with WorkerClient(config, ProcessOptions(printed.append, SANITIZER_VARIABLES, launcher)) as worker:
            for point in worker.plan().points:
                rows += worker.measure(point)
    except GpubenchError as error:  # as when the tool cannot start the worker, which its output explains
        return "\n".join([str(error), *printed]), []
    return "\n".join(printed), rows


def _not_launched(blank: SanitizerResult, rows: list[Result]) -> SanitizerResult:
    if failed := [row for row in rows if row.status in FAILED]:
        return replace(blank, message=failed[0].message)
    if rows:
        return replace(blank, status="skipped", message=rows[0].message)
    return replace(blank, message="the provider was never launched.")
