"""What ran on the card for each call, from PyTorch's profiler."""

import bisect
import os
import time
from collections.abc import Callable
from typing import Any

import torch
from torch._C._autograd import DeviceType, _profiler_enabled
from torch.autograd import profiler

from ..errors import DeviceError
from ..results.records import Activity
from .stopwatch import spin

_SCOPE = "gpubench timed call"
_GUARD_S = 30e-6  # scopes and launches are stamped by different clocks, which may be microseconds apart
_OTHER_TIMER = "Use --timer graph, which needs no profiler."


def profile_calls(run: Callable[[], Any], prepare: Callable[[], Any], count: int) -> list[list[Activity]]:
    """Work belongs to the call during which it was launched, by any thread and on any stream.

    Calls whose records the profiler lost are left out.
    """
    if _profiler_enabled():
        raise DeviceError(f"the profiler is taken: torch.profiler is running in this process. {_OTHER_TIMER}")
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it logs each start and stop
    session = profiler.profile(use_device="cuda", use_kineto=True)
    try:
        session.__enter__()
    except (RuntimeError, AssertionError) as error:
        raise DeviceError(f"the profiler cannot start: {error}. {_OTHER_TIMER}") from error
    try:
        spin(1)  # shows that the profiler works, even if the call launches nothing
        for _ in range(count):
            prepare()
            _pause()
            with profiler.record_function(_SCOPE):
                run()
            _pause()
    finally:
        session.__exit__(None, None, None)
    return _attributed(session.kineto_results.events() if session.kineto_results else [])


def _pause() -> None:
    torch.cuda.synchronize()
    end = time.perf_counter() + 2 * _GUARD_S
    while time.perf_counter() < end:
        pass


def _attributed(events: list[Any]) -> list[list[Activity]]:
    on_card: dict[int, list[Any]] = {}
    for event in events:
        if event.device_type() == DeviceType.CUDA and not event.is_user_annotation():
            on_card.setdefault(event.correlation_id(), []).append(event)
    if not on_card:
        raise DeviceError(
            "the profiler sees nothing on the card: CUPTI is missing, not permitted, or held by another tool "
            f"(Proton, ncu, nsys). {_OTHER_TIMER}"
        )
    on_host = [event for event in events if event.device_type() == DeviceType.CPU]
    guard_ns = int(_GUARD_S * 1e9)
    scopes = sorted(
        (event.start_ns() - guard_ns, event.end_ns() + guard_ns) for event in on_host if event.name() == _SCOPE
    )
    launched: list[list[Any]] = [[] for _ in scopes]
    incomplete = set()
    for event in on_host:
        name = event.name()
        # Operators have correlation numbers too, from another series.
        if not name.startswith("cu") or "::" in name or event.is_user_annotation():
            continue
        call = bisect.bisect(scopes, (event.start_ns(),)) - 1
        if call >= 0 and event.start_ns() <= scopes[call][1]:
            if "LaunchKernel" in name and event.correlation_id() not in on_card:
                incomplete.add(call)
            launched[call] += on_card.get(event.correlation_id(), [])
    return [_activities(found) for call, found in enumerate(launched) if call not in incomplete]


def _activities(events: list[Any]) -> list[Activity]:
    events = sorted(set(events), key=lambda event: event.start_ns())
    return [
        Activity(
            event.name(),
            event.device_resource_id(),
            (event.start_ns() - events[0].start_ns()) / 1e9,
            event.duration_ns() / 1e9,
        )
        for event in events
    ]
