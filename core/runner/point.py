"""Takes one point from its set-up to its results."""

import contextlib
import functools
from collections.abc import Collection
from statistics import median

from ..analysis.intervals import median_interval
from ..analysis.roofline import roofline
from ..analysis.warnings import not_cold, timing_warnings
from ..results.records import Device, Result, Settings
from ..suite.benchmark import Point
from ..suite.skipping import measured_device
from ..timing.backend import Backend, NotCold
from ..timing.sampling import Series, is_precise, sample
from ..work.arithmetic import ArithmeticWatcher
from ..work.observe import observe
from .attempts import Attempts, Listener
from .flags import apply_flags, flags_restored
from .provider import Provider
from .setting_up import SetUp


def measure_point(
    point: Point,
    blank: Result,
    settings: Settings,
    backend: Backend,
    listener: Listener,
    failed: Collection[tuple[str, str]] = (),
) -> list[str]:
    """Gives each result to `listener`, and returns the names of the providers offered. Raises DeviceLost."""
    attempts = Attempts(backend, listener)
    with flags_restored() as flags, contextlib.ExitStack() as stack:
        stack.callback(measured_device.reset, measured_device.set(backend.device))
        stack.enter_context(backend.selected(settings.timers))
        set_up = SetUp(point, blank, settings, attempts, failed)
        providers = set_up.providers()
        timers = [row.timer for provider in providers for row in provider.rows]
        if backend.needs_own_stream(timers):  # a case asked for a graph, which only its set-up could tell
            alive = {provider.name for provider in providers}
            set_up.failed = [
                *failed,
                *((name, backend.timer_for(None)) for name in set_up.offered if name not in alive),
            ]
            del providers
            apply_flags(flags)
            stack.enter_context(backend.selected(timers))
            providers = set_up.providers()
        for provider in providers:
            _first_calls(provider)
        for timer in dict.fromkeys(timers):
            _time(providers, timer, settings, attempts, point.seed)
        return set_up.offered


def _first_calls(provider: Provider) -> None:
    """Compiles and tunes, which nothing that is timed or captured may do."""
    if provider.rows:
        with provider.attempt("first calling"):
            provider.call_once()
    if not provider.rows or not provider.case.flops:
        return
    with provider.attempt("inspecting"):
        watcher = ArithmeticWatcher()
        provider.prepare()
        with contextlib.suppress(Exception):  # some code does not run while watched, and is still worth timing
            observe(provider.run, watcher)
        provider.arithmetic = watcher.conclusion((provider.case.args, dict(provider.case.kwargs or {})))
        if provider.case.precision:
            provider.arithmetic = provider.arithmetic._replace(precision=provider.case.precision, unit=None)


def _time(providers: list[Provider], timer: str, settings: Settings, attempts: Attempts, seed: int) -> None:
    backend = attempts.backend
    entries: list[tuple[Provider, Result, Series]] = []
    for provider in providers:
        for row in [row for row in provider.rows if row.timer == timer]:
            guard = functools.partial(provider.attempt, "timing", row)
            with guard():
                flush = None
                try:
                    flush = backend.flush() if row.cache == "cold" else None
                except NotCold as reason:
                    row.cache = "warm"
                    row.warnings.append(not_cold(str(reason)))
                backend.wake()
                entries.append((provider, row, Series(backend.make_timer(timer, provider.call, flush), guard)))
    sample([series for _, _, series in entries], settings, backend.least_warmup_s, seed)
    for provider, row, series in entries:
        if not series.failed and any(row is other for other in provider.rows):
            apply_flags(provider.flags)  # the CPU's roof goes by the number of threads
            attempts.listener.result(_completed(row, provider, series, settings, backend.describe()))


def _completed(row: Result, provider: Provider, series: Series, settings: Settings, device: Device) -> Result:
    timer, case = series.timer, provider.case
    # A picosecond is finer than any timer, and keeps the run file short.
    row.samples_s = [round(sample_s, 12) for sample_s in series.samples]
    row.median_s = median(row.samples_s)
    row.ci_s = median_interval(row.samples_s, timer.tick_s)
    row.host_s, row.floor_s, row.calls_per_sample = timer.host_s, timer.floor_s, timer.calls_per_sample
    row.flops, row.bytes = case.flops, case.bytes
    row.work_source = "declared" if case.flops or case.bytes else None
    row.precision = provider.arithmetic.precision
    row.roofline = roofline(row, provider.arithmetic, device)
    precise = None if settings.samples else is_precise(row.samples_s, timer.tick_s, settings.ci)
    row.warnings += timing_warnings(row, timer.synchronizes, precise)
    return row
