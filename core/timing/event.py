"""The `event` timer: one call a sample, between CUDA events, behind a gate."""

from collections.abc import Callable
from typing import Any

from .stopwatch import Stopwatch
from .timer import Call, SamplesVoid, Timer

_GATE_MARGIN_S = 50e-6
# Added after each miss in a row. A call that outlasts the last one too is waiting for the device.
_ESCALATION_S = (0.0, 0.2e-3, 2e-3, 20e-3)
_RECENT = 16


class EventTimer(Timer):
    def __init__(self, call: Call, flush: Callable[[], Any] | None, stopwatch: Stopwatch):
        super().__init__(call, flush)
        self._stopwatch = stopwatch
        self.tick_s = stopwatch.tick_s
        self.floor_s = stopwatch.floor_s
        self.prepare()
        self._ungated_host_s = stopwatch.time(call.run, 0).host_s
        self._gated = True
        self._gated_sample()  # learns whether a gate holds this call

    def take(self, count: int) -> list[float]:
        samples = []
        for _ in range(count):
            sample = self._gated_sample() if self._gated else self._ungated_sample()
            if sample is None:
                raise SamplesVoid
            samples.append(sample)
        return samples

    def _gated_sample(self) -> float | None:
        """None, and no gate from then on, if none can hold the call."""
        recent = sorted(self.host_times[-_RECENT:]) or [self._ungated_host_s]
        gate_s = 2 * recent[int(0.9 * (len(recent) - 1))] + _GATE_MARGIN_S
        missed = []
        for extra_s in _ESCALATION_S:
            self.prepare()
            reading = self._stopwatch.time(self.call.run, gate_s + extra_s)
            if reading.held:
                self.host_times.append(reading.host_s)
                return reading.device_s
            missed.append(reading.host_s)
        # The host may simply have become much slower. Then it does not take longer still behind a longer gate.
        self.prepare()
        reading = self._stopwatch.time(self.call.run, 2 * max(missed))
        if reading.held:
            self.host_times += [reading.host_s] * 3
            return reading.device_s
        self._gated = False
        self.synchronizes = True
        self.host_times.clear()
        return None

    def _ungated_sample(self) -> float:
        self.prepare()
        # Not a gate, but the flush must be over, or the wait for it would count as the call's host time.
        self._stopwatch.time(lambda: None, 0)
        reading = self._stopwatch.time(self.call.run, 0)
        self.host_times.append(reading.host_s)
        return reading.device_s
