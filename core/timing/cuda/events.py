"""Times work between two CUDA events, behind a gate that keeps the host's time out of the reading.

Problem: an idle GPU records the start event at once, and then waits while the host is still in Python, launching the
call's kernels. The pair counts that wait. A 10 µs kernel that takes 200 µs to launch then reads as 200 µs.

Method: queue a spin kernel, the gate, before the start event. The manual calls it the blocking kernel, as nvbench does.
While the GPU spins, the host queues all the rest:

    host:  launch gate, record start, launch the call's kernels, record end, query start
    GPU:      [ gate ................................................................. ] start [ kernels ] end

If the start event is still pending once the end event is queued, the gate held: all the work was waiting in the queue
before the clock started. Every reading says whether it did.

The gate must outlast the host, and `event_timer.py` chooses its length. It begins with twice the host's recent time
plus 50 µs. A sample whose gate did not hold is dropped, and taken again with 0.2, 2 and then 20 ms more, and last with
twice the longest host time of those misses. If all of them fail, the call is timed with no gate from then on, and its
row is marked `synchronizes`.

Most of a short call's sample is its gate. So several samples may be queued in one burst, without waiting in between:

    GPU:   flush [ gate .......... ] start [ kernels ] end flush [gate] start [ kernels ] end flush [gate] start ...

The samples ahead of one hold it back just as a gate does, and its own gate only makes up what they lack of the usual
length. Each has its own events, and is checked in the same way.

Caveats:

- No gate holds a call that waits for the device, or one that fills the launch queue, or any call under
  CUDA_LAUNCH_BLOCKING. The gate ends by itself, so none of these can deadlock.
- The gate holds only the current stream; `streams.py` brings others under it.
- A pair reads a few µs around an empty kernel, the floor, and its readings move in steps of 32 ns to 2 µs, by GPU, the
  tick. Both are measured here and stored with each result. Neither is subtracted.
- The GPU rests between bursts, and does little during a gate, so the times are not those of a steady load.
"""

from collections.abc import Callable
from statistics import median
from typing import Any, NamedTuple

import torch

from gpubench.sampling.host_clock import time
from gpubench.stats.tick import tick_of
from gpubench.timing.originals import current_stream, spin, timing_event

_GATE_S, _LONGEST_GATE_S = 1e-4, 1e-3  # for one launch of our own
_LEAST_GATE_S = 1e-6  # in a burst, so that every sample follows the same kind of kernel
MOST_IN_BURST = 10
_SWEEP_SPINS = 64  # from which the tick is found
_SWEEP_CYCLES = 256  # on average, between the lengths of two of those
_CLOCK_SPIN_S, _CLOCK_SPIN_TICKS = 200e-6, 200  # at least, for a reading good to 0.5%
_SAME_CLOCK = 0.01  # a reading within this share of the last one needs no confirming
_CONFIRMING_SPINS = 5
_OVERRUN = 1.5  # times the shortest of a few equal spins


class EventReading(NamedTuple):
    """Holds what one use of the event pair showed."""

    device_s: float  # between the two events
    host_s: float  # spent inside the call
    held: bool  # the gate was still shut when all had been queued


def empty_kernel() -> None:
    """Launches a kernel that does nothing."""
    spin(0)


class EventPair:
    """Times calls between two CUDA events on the current device. It is calibrated when it is made."""

    def __init__(self, clock_hz: float):
        self._clock_hz = clock_hz
        self._device = torch.cuda.current_device()  # looking it up for each reading takes longer than a launch
        self._pairs = [(timing_event(), timing_event()) for _ in range(MOST_IN_BURST)]
        self.last_used = -float("inf")
        self.overruns = 0  # spins that took far longer than their cycles, as when another process has the GPU
        self._latest_mhz = clock_hz / 1e6
        for start, end in self._pairs:  # events and kernels are made at first use, which may synchronize
            self._queue(lambda: None, _LEAST_GATE_S, start, end)
        end.synchronize()
        self.tick_s = self.empty_pair_s = self.floor_s = 0.0
        self.calibrate()
        self.last_used = -float("inf")  # calibrating is too little work to have woken the GPU

    def time(self, run: Callable[[], Any], gate_s: float) -> EventReading:
        """Times `run` behind a gate of `gate_s` seconds, or with no gate if that is 0."""
        start, end = self._pairs[0]
        return self._read(start, end, *self._queue(run, gate_s, start, end))

    def time_burst(
        self, run: Callable[[], Any], prepare: Callable[[], Any], count: int, gate_s: float, least_call_s: float
    ) -> list[EventReading]:
        """Times up to `count` calls, each after `prepare`, and waits only at the end. A miss is the last reading.

        The GPU is to be `gate_s` behind the host as each call begins, given that a call takes it `least_call_s`.
        """
        queued = []
        busy_until = 0.0  # at least, by the host's clock
        for start, end in self._pairs[:count]:
            prepare()
            now = time.perf_counter()
            busy_until = max(busy_until, now)
            own_gate_s = max(_LEAST_GATE_S, now + gate_s - busy_until)
            busy_until += own_gate_s + least_call_s
            host_s, held = self._queue(run, own_gate_s, start, end)
            queued.append((start, end, host_s, held))
            if not held:
                break
        return [self._read(*each) for each in queued]

    def time_spin(self, cycles: int) -> EventReading:
        """Times a spin kernel behind a gate that holds, if any does."""
        return self._gated(lambda: spin(cycles))

    def note_use(self) -> None:
        """Notes that the GPU has just been at work, so that it needs no waking."""
        self.last_used = time.monotonic()

    def calibrate(self) -> None:
        """Learns the tick, and what a pair reads around nothing and around an empty kernel, which is the floor."""
        self.tick_s = self._measure_tick()
        self.empty_pair_s = median(self._gated(lambda: None).device_s for _ in range(7))
        self.floor_s = median(self._gated(empty_kernel).device_s for _ in range(11))

    def read_clock(self) -> float | None:
        """Reads the SM clock in MHz from the time that a spin takes, since NVML's figure may be old.

        A wait can only lengthen a spin, so a reading unlike the last one is the fastest of several.
        """
        readings = self.spin_clocks(1)
        if readings and abs(readings[0] / self._latest_mhz - 1) > _SAME_CLOCK:
            readings += self.spin_clocks(_CONFIRMING_SPINS)
            self.overruns += count_overruns(readings)
            self._latest_mhz = max(readings)
        return max(readings, default=None)

    def spin_clocks(self, count: int) -> list[float]:
        """Returns the clock in MHz that each of `count` spins implies, less those that no gate held."""
        cycles = int(max(_CLOCK_SPIN_S, _CLOCK_SPIN_TICKS * self.tick_s) * self._clock_hz)
        readings = [self.time_spin(cycles) for _ in range(count)]
        return [
            cycles / (reading.device_s - self.floor_s) / 1e6
            for reading in readings
            if reading.held and reading.device_s > self.floor_s
        ]

    def _queue(self, run: Callable[[], Any], gate_s: float, start: Any, end: Any) -> tuple[float, bool]:
        """Queues a gate, and `run` between two events. Returns the host's time in `run`, and whether the gate held."""
        stream = current_stream(self._device)
        if gate_s:
            spin(int(gate_s * self._clock_hz))
        start.record(stream)
        began = time.perf_counter()
        run()
        host_s = time.perf_counter() - began
        end.record(stream)
        return host_s, not start.query()

    def _read(self, start: Any, end: Any, host_s: float, held: bool) -> EventReading:
        """Waits for a call that has been queued, and returns its reading."""
        end.synchronize()
        self.note_use()
        return EventReading(start.elapsed_time(end) / 1e3, host_s, held)

    def _gated(self, launch: Callable[[], Any]) -> EventReading:
        """Times one launch of our own, and doubles the gate until it holds or is the longest."""
        gate_s = _GATE_S
        # Under CUDA_LAUNCH_BLOCKING or a debugger no gate ever holds.
        while not (reading := self.time(launch, gate_s)).held and gate_s < _LONGEST_GATE_S:
            gate_s *= 2
        return reading

    def _measure_tick(self) -> float:
        """Finds the tick from spins of slowly growing length, and tries a wider range if they all read the same."""
        for cycles in (_SWEEP_CYCLES, 16 * _SWEEP_CYCLES):
            # Unevenly spaced, so that the lengths have no step of their own.
            lengths = [n * cycles + n * n * 37 % cycles for n in range(_SWEEP_SPINS)]
            if tick_s := tick_of([self.time_spin(length).device_s for length in lengths]):
                return tick_s
        return lengths[-1] / self._clock_hz  # all that is known is that it is no finer


def count_overruns(clocks_mhz: list[float]) -> int:
    """Counts the spins, of a few taken together, that were held up."""
    return sum(mhz * _OVERRUN < max(clocks_mhz) for mhz in clocks_mhz)
