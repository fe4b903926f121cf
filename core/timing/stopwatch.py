"""A pair of CUDA events, and the gate that keeps the host's time out of it."""

import time
from collections.abc import Callable
from statistics import median
from typing import Any, NamedTuple

import torch

_KNOWN_TICKS_NS = (1024, 1000, 512, 500, 32)


class Reading(NamedTuple):
    device_s: float
    host_s: float  # spent inside the call
    held: bool  # the gate was still shut when all had been queued


def spin(cycles: int) -> None:
    """Keeps the current stream busy for so many SM cycles. It ends by itself, so it cannot deadlock."""
    torch.cuda._sleep(cycles)


class Stopwatch:
    """Of the current device."""

    def __init__(self, clock_hz: float):
        self._clock_hz = clock_hz
        self._start, self._end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self.last_used = -float("inf")
        self.time(lambda: None, 1e-6)  # events and kernels are made at first use, which may synchronize
        # Lengths that share no factor with any tick.
        self.tick_s = tick_of([self.time(lambda n=n: spin(997 + 613 * n), 1e-4).device_s for n in range(16)])  # type: ignore[misc]
        self.floor_s = 0.0
        self.measure_floor()
        self.last_used = -float("inf")

    def time(self, run: Callable[[], Any], gate_s: float) -> Reading:
        """Times `run` behind a gate of `gate_s` seconds, or with no gate if that is 0."""
        stream = torch.cuda.current_stream()
        if gate_s:
            spin(int(gate_s * self._clock_hz))
        self._start.record(stream)
        began = time.perf_counter()
        run()
        host_s = time.perf_counter() - began
        self._end.record(stream)
        held = not self._start.query()
        self._end.synchronize()
        self.note_use()
        return Reading(self._start.elapsed_time(self._end) / 1e3, host_s, held)

    def note_use(self) -> None:
        self.last_used = time.monotonic()

    def measure_floor(self) -> None:
        readings: list[float] = []
        gate_s = 1e-4
        while len(readings) < 15:
            reading = self.time(lambda: None, gate_s)
            # Under CUDA_LAUNCH_BLOCKING or a debugger no gate ever holds.
            if reading.held or gate_s > 1e-3:
                readings.append(reading.device_s)
            else:
                gate_s *= 2
        self.floor_s = median(readings)


def tick_of(readings: list[float]) -> float:
    """The step of the event clock, which no query gives: 32 ns on some cards, and about 1 µs on others."""
    for tick_ns in _KNOWN_TICKS_NS:
        # The coarse clocks are read through the fine one, and may be a step of it off.
        slack_ns = 40 if tick_ns > 32 else 1
        offsets = [abs(reading * 1e9 - round(reading * 1e9 / tick_ns) * tick_ns) for reading in readings]
        if sum(offset <= slack_ns for offset in offsets) >= 0.75 * len(readings):
            return tick_ns / 1e9
    return _KNOWN_TICKS_NS[-1] / 1e9
