"""The `kernel` and `graph-kernel` timers: the time during which the card ran anything of the call's."""

from collections.abc import Callable
from typing import Any

from ..analysis.activity import busy_time
from ..errors import DeviceError
from ..results.records import Activity
from .event import EventTimer
from .graph import capture_one_call
from .profiler import profile_calls
from .stopwatch import Stopwatch
from .timer import Call, Timer

_MOST_CALLS = 100  # in a session; long sessions have been seen to read slow
_TRIES = 3


class KernelTimer(Timer):
    tick_s = 32e-9  # the step of the card's own clock, at its finest

    def __init__(self, call: Call, flush: Callable[[], Any] | None, stopwatch: Stopwatch, graph: bool = False):
        super().__init__(call, flush)
        self._stopwatch = stopwatch
        eager = EventTimer(call, flush, stopwatch)  # host times are taken outside the profiler, which slows launches
        self._run = capture_one_call(call, eager).replay if graph else call.run
        eager.take(2)
        # The host time of a call that waits for the device is mostly that wait.
        self.host_times = [] if eager.synchronizes else eager.host_times
        self.timelines: list[list[Activity]] = []

    def take(self, count: int) -> list[float]:
        timelines: list[list[Activity]] = []
        fruitless = 0
        while len(timelines) < count:
            found = profile_calls(self._run, self.prepare, min(count - len(timelines), _MOST_CALLS))
            fruitless = 0 if found else fruitless + 1
            if fruitless == _TRIES:
                raise DeviceError("the profiler keeps losing records of this call's kernels. Use --timer graph.")
            timelines += found
        self._stopwatch.note_use()
        self.timelines = (self.timelines + timelines)[-_MOST_CALLS:]
        return [busy_time(timeline) for timeline in timelines]
