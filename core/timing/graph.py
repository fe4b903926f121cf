"""The `graph` timer: many calls captured in a CUDA graph, and one replay a sample."""

import math
from collections.abc import Callable
from typing import Any

import torch

from .capture import EmptyGraph, NotCapturable, capture
from .event import EventTimer
from .stopwatch import Stopwatch
from .timer import Call, Timer

_REPLAY_S = 1e-3  # long enough to drown the event pair
_MOST_CALLS = 256
_MOST_CAPTURE_S = 20e-3  # of host time


def capture_one_call(call: Call, eager: EventTimer) -> torch.cuda.CUDAGraph:
    if call.prepare:
        call.prepare()
    try:
        graph = capture(call.run)  # even if no gate held it: it may only have overfilled the launch queue
    except NotCapturable as error:
        if eager.synchronizes:
            error.args = (
                "the call cannot be captured in a CUDA graph, since it waits for the device "
                "(.item(), a copy to the host, or a shape that depends on values). Use --timer event.",
            )
        raise
    if graph is None:
        raise EmptyGraph("the captured CUDA graph is empty: the call launches nothing on the current stream.")
    return graph


class GraphTimer(Timer):
    """A flush or a reset has to be inside the graph, before each call. Each sample then takes off the replay of a
    second graph that holds only those. Unlike rotating through copies of the inputs, this is cold for closures too.
    """

    def __init__(self, call: Call, flush: Callable[[], Any] | None, stopwatch: Stopwatch):
        super().__init__(call, flush)
        eager = EventTimer(call, flush, stopwatch)
        capture_one_call(call, eager)  # beside a flush, a call that queues nothing would go unnoticed
        call_s = min(eager.take(2))
        self.host_times = eager.host_times
        untimed_s = stopwatch.time(self.prepare, 0).device_s if flush or call.prepare else 0.0
        affordable = min(_MOST_CALLS, _MOST_CAPTURE_S / max(self.host_s or 0.0, 1e-9))
        wanted = _REPLAY_S / max(call_s - stopwatch.floor_s + untimed_s, 1e-6)
        self.calls_per_sample = math.ceil(min(max(affordable, 16), wanted))
        self.tick_s = stopwatch.tick_s / self.calls_per_sample

        whole = self._repeated(self.prepare, call.run)
        untimed = self._repeated(self.prepare) if flush or call.prepare else None
        assert whole is not None
        self._whole = EventTimer(Call(whole.replay), None, stopwatch)
        self._untimed = EventTimer(Call(untimed.replay), None, stopwatch) if untimed else None
        self.floor_s = 0.0 if untimed else stopwatch.floor_s / self.calls_per_sample

    def take(self, count: int) -> list[float]:
        samples = []
        for _ in range(count):
            # Not clamped at 0, which would bias the median.
            untimed_s = self._untimed.take(1)[0] if self._untimed else 0.0
            samples.append((self._whole.take(1)[0] - untimed_s) / self.calls_per_sample)
        return samples

    def rewarm(self) -> None:
        if self.flush is None:
            self._whole.rewarm()

    def _repeated(self, *steps: Callable[[], Any]) -> torch.cuda.CUDAGraph | None:
        def work() -> None:
            for _ in range(self.calls_per_sample):
                for step in steps:
                    step()

        return capture(work)
