"""Holds `measure`, which does the work of `gpubench run` in the calling process."""

import numbers
import warnings
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from gpubench.engine.entry import ResultCollector, benchmark_of, describe_device, run_point
from gpubench.engine.error_boundary import DeviceLost
from gpubench.errors import DeviceError
from gpubench.export.results import Results
from gpubench.messages import PlannedPoint, environment_of
from gpubench.records.devices import is_cpu
from gpubench.records.run import Run
from gpubench.records.settings import DEFAULT_BUDGET_S, DEFAULT_CI_PERCENT, SETTINGS, Settings, validate_settings
from gpubench.records.timers import CPU_TIMER
from gpubench.suite.benchmark import BenchmarkFunction
from gpubench.suite.case import Case, as_case
from gpubench.timing.open_backend import open_backend, resolve_device
from gpubench.wording import notices
from gpubench.work.nested_values import tensors_in


def measure(
    target: Any,
    /,
    *,
    device: Any = None,
    timer: str | Sequence[str] | None = None,
    cache: str | None = None,
    ci: float = DEFAULT_CI_PERCENT,
    budget: float = DEFAULT_BUDGET_S,
    samples: int | None = None,
    baseline: str | None = None,
    check: bool = True,
    sustained: float | None = None,
    estimate_work: bool = False,
) -> Results:
    """Times a callable, a dict of callables, a `Case` or a whole benchmark, and returns a list of results.

    The keywords are the options of `gpubench run`. The device defaults to that of the case's arguments. A failure is a
    result, not an exception, and an option that can have no effect gives a Python warning.
    """
    if isinstance(target, BenchmarkFunction):
        benchmark = target
    else:
        case = as_case(target)
        benchmark = benchmark_of(case, "measure")
        device = _device_for(case, device)
    settings = Settings(
        device=None if device is None else str(device),
        timers=timer.split(",") if isinstance(timer, str) else list(timer or ()),
        cache=cache,
        ci=ci,
        budget_s=budget,
        samples=samples,
        baseline=baseline,
        no_check=not check,
        sustained_s=sustained,
        estimate_work=bool(estimate_work),
    )
    run = measure_benchmark(benchmark, _with_plain_floats(validate_settings(settings)))
    for text in _unheeded_options(run):
        warnings.warn(text, stacklevel=2)
    return Results.of(run)


def measure_benchmark(benchmark: BenchmarkFunction, settings: Settings) -> Run:
    """Measures every point of a benchmark in this process."""
    points = benchmark.points()
    backend = open_backend(settings.device)
    environment = environment_of([describe_device(backend)])
    collector = ResultCollector()
    for index, point in enumerate(points):
        planned = PlannedPoint(index=index, file="", benchmark=benchmark.name, params=point.params, weight=point.weight)
        try:
            run_point(point, planned, settings, backend, collector, owns_process=False)
        except DeviceLost as lost:
            raise DeviceError(
                f"{lost}\nCUDA cannot be used again in this process. Restart it, or use `gpubench run`."
            ) from lost
    return Run(environment=environment, settings=settings, points=len(points), results=collector.results)


def _with_plain_floats(settings: Settings) -> Settings:
    """Returns the settings with each amount as a float, since a run file cannot hold a NumPy number."""
    amounts = {name: getattr(settings, name) for name, spec in SETTINGS.items() if spec.is_positive}
    return replace(settings, **{name: float(amount) for name, amount in amounts.items() if amount is not None})


def _device_for(case: Case, given: Any) -> Any:
    """Returns the device that was given, or else that of the case's arguments, or else None."""
    if given:
        return given
    if isinstance(given, numbers.Integral) and not isinstance(given, bool):  # GPU number 0
        if not is_cpu(resolve_device(None)):
            return given
        warnings.warn("device=0 names a GPU, but PyTorch finds none, so the CPU is timed.", stacklevel=3)
    devices = {str(tensor.device) for tensor in tensors_in((case.args, dict(case.kwargs or {})))}
    return max(devices, default=None)  # a GPU sorts after "cpu"


def _unheeded_options(run: Run) -> list[str]:
    """Returns a notice for each option that had no effect on the run."""
    settings, found = run.settings, []
    if is_cpu(run.environment.devices[0].id) and set(settings.timers) - {CPU_TIMER}:
        found.append(notices.timing_the_cpu(settings))
    providers = [result.provider for result in run.results if result.provider]
    if settings.baseline is not None and providers and settings.baseline not in providers:
        found.append(notices.unknown_baseline(f"baseline={settings.baseline!r}", str(settings.baseline), providers))
    return found
