"""Takes one point from its set-up to its results."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import torch

from ..results.records import Result, Settings
from ..results.settings import uses_profiler
from ..results.text import params_text
from ..suite.benchmark import Point
from ..suite.skipping import measured_device
from ..timing.backend import Backend
from ..timing.sampling import Series, sample
from ..work.observe import Watcher
from .attempts import Attempts, Listener
from .counting import share_work
from .flags import apply_flags, flags_restored
from .provider import Provider
from .setting_up import SetUp
from .timing_rows import Sampler, time_providers
from .vetting import Vetting


class Hooks(NamedTuple):
    is_due: Callable[[str], bool] = lambda timer: True  # the others are left for another pass
    watchers: Sequence[Watcher] = ()  # see one untimed call of each provider
    sampler: Sampler | None = None  # in place of this process's own sampling loop
    counts_work: bool = True


def measure_point(
    point: Point,
    blank: Result,
    settings: Settings,
    backend: Backend,
    listener: Listener,
    failed: Collection[tuple[str, str]] = (),
    hooks: Hooks = Hooks(),  # noqa: B008 (immutable)
) -> list[str]:
    """Gives each result to `listener`, and returns the names of the providers offered. Raises DeviceLost."""

    def sample_here(_rows: Sequence[Result], all_series: Sequence[Series]) -> None:
        sample(all_series, settings, backend.least_warmup_s, point.seed)

    set_up = SetUp(point, blank, settings, Attempts(backend, listener), failed)
    with _providers(set_up, backend) as providers:
        if settings.mode == "time":
            for provider in providers:
                provider.rows = [row for row in provider.rows if hooks.is_due(row.timer)]
        if settings.mode in ("time", "check"):
            _vet(providers, Vetting(settings, hooks.watchers, hooks.counts_work))
        for provider in providers if settings.mode == "once" else []:
            _launch_once(provider, backend)
        if settings.mode != "time":
            results: Iterator[Result] = (row for provider in providers for row in provider.rows)
        else:
            timers = sorted(
                dict.fromkeys(row.timer for provider in providers for row in provider.rows), key=uses_profiler
            )
            results = (
                row
                for timer in timers
                for row in time_providers(providers, timer, settings, backend, hooks.sampler or sample_here)
            )
        for result in results:
            listener.result(result)
    return set_up.offered


@contextlib.contextmanager
def _providers(set_up: SetUp, backend: Backend) -> Iterator[list[Provider]]:
    """Set up on the device and the stream on which they are then timed."""
    with contextlib.ExitStack() as stack:
        stack.callback(measured_device.reset, measured_device.set(backend.device))
        stack.enter_context(backend.selected(set_up.settings.timers))
        flags = stack.enter_context(flags_restored())
        providers = set_up.providers()
        timers = [row.timer for provider in providers for row in provider.rows]
        if backend.needs_own_stream(timers):  # a case asked for a graph, which only its set-up could tell
            lost = set(set_up.offered) - {provider.name for provider in providers}
            set_up.failed = [*set_up.failed, *((name, backend.timer_for(None)) for name in lost)]
            del providers
            apply_flags(flags)
            stack.enter_context(backend.selected(timers))
            providers = set_up.providers()
        yield providers


def _vet(providers: list[Provider], vetting: Vetting) -> None:
    """Apart, so that the outputs which `vetting` holds are freed before any timing."""
    for provider in providers:
        if provider.rows:
            vetting.vet(provider)
    share_work(providers)


def _launch_once(provider: Provider, backend: Backend) -> None:
    for row in provider.rows[:1]:
        with provider.attempt("launching"), contextlib.ExitStack() as ranges:
            provider.reset()
            if backend.device != "cpu":
                backend.synchronize()
                for name in ("gpubench", f"{row.benchmark} {params_text(row.params)} {provider.name}"):
                    torch.cuda.nvtx.range_push(name)
                    ranges.callback(torch.cuda.nvtx.range_pop)
            provider.run()
            backend.synchronize()
