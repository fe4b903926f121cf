"""Holds the `event` timer, which times one call for each sample, between CUDA events and behind a gate.

The gate is a spin kernel that keeps the GPU busy while the host launches the call. It holds if it outlasts that
launch, and misses otherwise. `events.py` explains it, and outlines how this file lengthens it.
"""

import math
from collections import deque
from itertools import pairwise
from statistics import fmean, median
from typing import NamedTuple

from gpubench.sampling.host_clock import thread_usage
from gpubench.sampling.timer import Call, Flush, RestartSampling, Timer
from gpubench.stats.slow_calls import SampleTrace, has_periodic_slow_calls
from gpubench.timing.cuda.backend import CudaBackend
from gpubench.timing.cuda.events import MOST_IN_BURST, EventPair, EventReading

_GATE_MARGIN_S = 50e-6
_FIRST_GATE_S = 200e-6  # before the host's time is known
# Added after each miss in a row. A call that outlasts the last one too is waiting for the device.
_ESCALATION_S = (0.0, 0.2e-3, 2e-3, 20e-3)
_RECENT = 16  # calls
_MANY_MISSES = 3  # among the recent calls
_REGULAR_MISSES = 3  # so many, at equal distances, show that every nth call outlasts the gate
_MANY_UNEVEN_BURSTS = 3  # in a row, in which some call kept the host twice as long as usual
_BURST_HOST_S = 0.5e-3  # of the host's time in one burst, which is too little to fill the launch queue


class _Miss(NamedTuple):
    """Says which call outlasted its gate, and how long it kept the host."""

    call: int
    host_s: float


class EventPairTimer(Timer):
    """Gives the timers that use the event pair their way to read the SM clock between samples."""

    def __init__(self, call: Call, flush: Flush | None, event_pair: EventPair):
        super().__init__(call, flush)
        self.event_pair = event_pair

    def read_clock(self) -> None:
        """Reads the SM clock into `clocks_mhz`, unless the host was too slow to give a true reading."""
        if mhz := self.event_pair.read_clock():
            self.clocks_mhz.append(mhz)


class EventTimer(EventPairTimer):
    """Takes each sample as: reset, flush, gate, start event, call, end event."""

    def __init__(self, call: Call, flush: Flush | None, event_pair: EventPair, takes_bursts: bool = False):
        """Makes a call or two, to learn the host's time and whether a gate holds the call."""
        super().__init__(call, flush, event_pair)
        self.tick_s = event_pair.tick_s
        self.floor_s = event_pair.floor_s
        self.empty_s = event_pair.empty_pair_s
        # A reset may touch what a queued call has yet to read, and side streams keep the memory of queued calls.
        self.takes_bursts = takes_bursts and call.prepare is None and not call.has_side_streams
        self._uneven_bursts = 0  # in a row
        self._least_device_s = math.inf
        self._level = 0  # where in the escalation each sample starts
        self._recently_held: deque[bool] = deque(maxlen=_RECENT)
        self._misses: deque[_Miss] = deque(maxlen=_REGULAR_MISSES)  # the first of each recent sample that had any
        self._gated_host_times: dict[SampleTrace, float] = {}
        self.prepare()
        first = event_pair.time(call.run, _FIRST_GATE_S)
        self._first_host_s = first.host_s
        if first.held:
            self._note(first)
        self.calibration_sample = first.device_s if first.held else self._gated_sample()

    @property
    def host_s(self) -> float | None:
        """Returns the host's median time per call, or its mean if every nth call keeps it far longer."""
        if self._gated_host_times and not self.synchronizes:
            traces, times = zip(*self._gated_host_times.items(), strict=True)
            if has_periodic_slow_calls(times, traces, calls_per_sample=1, tick_s=0.0):
                return fmean(times)
        return super().host_s

    def take(self, count: int) -> list[float]:
        """Takes `count` samples. Raises RestartSampling, once, if the gate has to be given up."""
        samples: list[float] = []
        while len(samples) < count:
            if (size := self._burst_size(count - len(samples))) > 1:
                samples += self._burst_samples(size)
                continue
            sample = self._ungated_sample() if self.synchronizes else self._gated_sample()
            if sample is None:
                raise RestartSampling
            samples.append(sample)
        return samples

    def probe(self, count: int) -> list[float]:
        """Takes samples for a caller outside the sampling loop, which has no earlier ones to throw away."""
        try:
            return self.take(count)
        except RestartSampling:  # the gate is given up only once
            return self.take(count)

    def _usual_gate_s(self) -> float:
        recent = sorted(self.host_times[-_RECENT:]) or [self._first_host_s]
        slow_host_s = recent[int(0.9 * (len(recent) - 1))]  # the 90th percentile
        return 2 * slow_host_s + _GATE_MARGIN_S

    def _burst_size(self, wanted: int) -> int:
        """Returns how many samples to queue at once. A call that has twice outlasted its gate is sampled singly."""
        is_steady = not self.synchronizes and self._level == 0 and len(self._misses) < 2 and all(self._recently_held)
        if wanted == 1 or not self.takes_bursts or not is_steady:
            return 1
        return min(wanted, MOST_IN_BURST, int(_BURST_HOST_S / max(median(self.host_times[-_RECENT:]), 1e-9)))

    def _burst_samples(self, count: int) -> list[float]:
        """Takes up to `count` samples in one burst. It gives fewer after a miss."""
        gate_s = self._usual_gate_s()
        readings = self.event_pair.time_burst(self.call.run, self.prepare, count, gate_s, self._least_device_s)
        # A later call may have waited for an earlier one, as under double buffering, which is not the host's own time.
        for position, reading in enumerate(readings):
            self._note(reading, counts_host_time=position == 0)
        if not readings[-1].held:
            self._misses.append(_Miss(self.calls_made, readings[-1].host_s))
        is_uneven = max(reading.host_s for reading in readings) > 2 * median(self.host_times[-_RECENT:])
        self._uneven_bursts = self._uneven_bursts + 1 if is_uneven else 0
        if self._uneven_bursts == _MANY_UNEVEN_BURSTS:  # only single samples tell such waits from periodic work
            self.takes_bursts = False
            self._gated_host_times.clear()
        return [reading.device_s for reading in readings if reading.held]

    def _gated_sample(self) -> float | None:
        """Takes one sample, behind ever longer gates. If none holds, it gives up gates for good and returns None."""
        gate_s = self._usual_gate_s()
        if self._expects_miss():
            return self._sample_slow_call(gate_s)
        missed_host_s: list[float] = []
        while (step := self._level + len(missed_host_s)) < len(_ESCALATION_S):  # a miss may raise the level too
            reading = self._time_behind_gate(gate_s + _ESCALATION_S[step])
            if reading.held:
                return reading.device_s
            if not missed_host_s:
                self._misses.append(_Miss(self.calls_made, reading.host_s))
            missed_host_s.append(reading.host_s)
        # The host may simply have become much slower. Then it does not take longer still behind a longer gate.
        if self._level < len(_ESCALATION_S):
            reading = self._time_behind_gate(2 * max(missed_host_s))
            if reading.held:
                # `_time_behind_gate` has recorded this time once. It takes three to move the 90th percentile of the
                # recent times, which sizes the next gate.
                self.host_times += [reading.host_s, reading.host_s]
                return reading.device_s
        self._give_up_gate()
        return None

    def _expects_miss(self) -> bool:
        """Tells whether the latest misses came at equal distances, and the next call is due to be another."""
        if len(self._misses) < _REGULAR_MISSES:
            return False
        distances = {later.call - earlier.call for earlier, later in pairwise(self._misses)}
        return len(distances) == 1 and (self.calls_made + 1 - self._misses[-1].call) % distances.pop() == 0

    def _sample_slow_call(self, usual_gate_s: float) -> float | None:
        """Samples a call that is expected to miss, behind the longest gate. If even that fails, it returns None.

        Taking the sample again would time the next call instead, and so leave out all the work of every nth one.
        """
        reading = self._time_behind_gate(2 * max(miss.host_s for miss in self._misses) + _ESCALATION_S[-1])
        if not reading.held:
            self._give_up_gate()
            return None
        if reading.host_s < usual_gate_s:  # the distances were equal by chance
            self._misses.clear()
        return reading.device_s

    def _give_up_gate(self) -> None:
        self.synchronizes = True
        self.host_times.clear()

    def _time_behind_gate(self, gate_s: float) -> EventReading:
        """Prepares and times one call behind a gate of `gate_s` seconds, which may fail to hold."""
        self.prepare()
        reading = self.event_pair.time(self.call.run, gate_s)
        self._note(reading)
        return reading

    def _note(self, reading: EventReading, counts_host_time: bool = True) -> None:
        """Records one gated call."""
        self.calls_made += 1
        if reading.held:
            self._least_device_s = min(self._least_device_s, reading.device_s)
            if counts_host_time:
                self.host_times.append(reading.host_s)
            self.note_sample()
            self._gated_host_times[self.traces[-1]] = reading.host_s
        self._adjust_level(reading.held)

    def _adjust_level(self, held: bool) -> None:
        """Starts later samples further up the escalation after frequent misses, and further down after none.

        A call that waits only at times must not be sampled by its other calls alone. Its misses never stop, so it
        climbs past the last step, and loses its gate.
        """
        self._recently_held.append(held)
        if self._recently_held.count(False) >= _MANY_MISSES:
            self._level += 1
            self._recently_held.clear()
        elif self._recently_held.count(True) == _RECENT and self._level > 0:
            self._level -= 1
            self._recently_held.clear()

    def _ungated_sample(self) -> float:
        """Takes one sample with no gate, so that the host's time is part of it."""
        self.prepare()
        # The flush must be over, or the wait for it would count as the call's host time.
        self.event_pair.time(lambda: None, gate_s=0)
        usage = thread_usage()
        reading = self.event_pair.time(self.call.run, gate_s=0)
        self.calls_made += 1
        self.note_sample(usage.lost_since_s())
        self.host_times.append(reading.host_s)
        return reading.device_s


def create(call: Call, flush: Flush | None, backend: CudaBackend) -> Timer:
    """Makes the `event` timer."""
    return EventTimer(call, flush, backend.event_pair, takes_bursts=True)
