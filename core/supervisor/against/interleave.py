"""Measures one point in two workers, with their timers interleaved by the one sampling loop.

Two runs made one after the other differ by whatever drifted between them. So each worker sets the point up and readies
its timers, but takes no samples by itself. The sampling loop runs here, over a RemoteTimer for each of them, and the
comparison is then made round by round. Sampling stops when the ratio is known well enough, which on a noisy machine is
long before either time is.
"""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from gpubench import messages
from gpubench.analysis.time_change import eager_rounds
from gpubench.analysis.verdicts import has_enough_rounds
from gpubench.records.result import Result
from gpubench.records.settings import Settings
from gpubench.records.timers import Pass
from gpubench.sampling.loop import Series, is_precise, may_hide_slow_calls, sample
from gpubench.sampling.timer import Call, RestartSampling, Timer
from gpubench.stats.interleaved import rounds_estimate
from gpubench.stats.intervals import TICK_REACH
from gpubench.supervisor.pool import ResultsArrived
from gpubench.supervisor.retry import KnownResults, WorkerLost, retry_after_crashes
from gpubench.supervisor.worker_client import WorkerClient

# The closer together two sides' samples are, the more of the noise they share.
_LONGEST_TURN_S = 0.003


class _ProviderFailed(Exception):
    """Ends the sampling of one provider, whose failure the worker has already reported."""


class _Rounds(NamedTuple):
    """Holds one side's median in each round."""

    times_s: list[float]
    host_times_s: list[float]  # empty unless the timer takes a host time with each sample


@dataclass
class InterleavedSide:
    """Holds one side's worker, and what it has given of one point."""

    number: int
    worker: WorkerClient
    point: messages.PlannedPoint
    known: KnownResults
    outputs_folder: str | None = None
    rounds: dict[tuple[str, str], _Rounds] = field(default_factory=dict)  # by provider and timer
    unreported: list[Result] = field(default_factory=list)

    def request(self, request: messages.Request, phase: messages.Phase | None = None) -> messages.Reply | None:
        """Returns the worker's reply, and keeps the results that come before it. Raises WorkerLost."""
        for result in self.worker.request(request, self.known, phase):
            if result.median_s is not None and (rounds := self.rounds.get((result.provider, result.timer))):
                result.rounds_s, result.host_rounds_s = rounds.times_s, rounds.host_times_s or None
            self.unreported.append(result)
        return self.worker.last_reply


@dataclass
class _LastTurn:
    """Holds the core of the CPU on which the latest turn ended. The next begins there, whichever side takes it."""

    core: int | None = None


class RemoteTimer(Timer):
    """Stands for a timer in a worker, and asks that for each batch of samples."""

    def __init__(self, side: InterleavedSide, index: int, info: messages.TimerInfo, last_turn: _LastTurn):
        super().__init__(Call(lambda: None), None)
        self.side = side
        self.row = info.provider, info.timer
        self.tick_s = info.tick_s
        self.calls_per_sample = info.calls_per_sample
        self.least_calls = info.least_calls
        self._index = index
        self._last_turn = last_turn
        self._must_rewarm = False
        self._phase: messages.Phase | None = None  # which the worker sends only with the first batch
        self._batches: list[messages.SampleReply] = []

    def rewarm(self) -> None:
        self._must_rewarm = True

    def take(self, count: int) -> list[float]:
        if not count:
            return []
        knows_phase = self._phase is not None
        request = messages.SampleRequest(self._index, count, self._must_rewarm, self._last_turn.core, knows_phase)
        reply = self.side.request(request, self._phase)
        self._phase = self.side.worker.phase
        assert isinstance(reply, messages.SampleReply)
        self._must_rewarm = False
        if reply.outcome == "failed":
            raise _ProviderFailed
        if reply.outcome == "restart":
            raise RestartSampling
        self._last_turn.core = reply.core
        self._batches.append(reply)
        return reply.samples

    def rounds(self, kept: int) -> _Rounds:
        """Returns the medians of the last batches, which hold the `kept` samples. The rest were the warm-up."""
        batches = []
        for batch in reversed(self._batches):
            kept -= len(batch.samples)
            if kept < 0:
                break
            batches.append(batch)
        batches.reverse()
        host_times_s = [round(batch.host_s, 12) for batch in batches if batch.host_s is not None]
        times_s = [round(median(batch.samples), 12) for batch in batches]
        return _Rounds(times_s, host_times_s if len(host_times_s) == len(times_s) else [])


def measure_interleaved(
    sides: Sequence[InterleavedSide], settings: Settings, pass_name: Pass
) -> Iterator[ResultsArrived]:
    """Yields each side's results. After a crash, both start the point again without the provider that caused it."""

    def attempt() -> Iterator[ResultsArrived]:
        unfinished = [side for side in sides if not side.known.is_complete]
        try:
            _measure_once(unfinished, settings, pass_name)
        except WorkerLost:
            for side in unfinished:
                if isinstance(side.worker.last_reply, messages.TimersReady | messages.SampleReply):
                    side.worker.stop()  # it is in the middle of the point
            yield from _take_unreported(sides)
            raise
        yield from _take_unreported(sides)

    return retry_after_crashes(attempt)


def _take_unreported(sides: Sequence[InterleavedSide]) -> Iterator[ResultsArrived]:
    for side in sides:
        results, side.unreported = side.unreported, []
        if results:
            yield ResultsArrived(results, side.number, side.worker.sources)


def _measure_once(sides: Sequence[InterleavedSide], settings: Settings, pass_name: Pass) -> None:
    # One after the other, so that no setup runs while anything is timed.
    for side in sides:
        side.request(
            messages.MeasureRequest(
                side.point, side.known.failed, pass_name, remote_sampling=True, outputs_folder=side.outputs_folder
            )
        )
    # A worker readies its providers for one kind of timer at a time.
    while ready := [side for side in sides if isinstance(side.worker.last_reply, messages.TimersReady)]:
        _sample_ready_timers(ready, settings)


def _sample_ready_timers(sides: Sequence[InterleavedSide], settings: Settings) -> None:
    """Runs the sampling loop over the timers of all these sides, and gives each worker back its samples."""
    timers: list[RemoteTimer] = []
    least_warmup_s = 0.0
    last_turn = _LastTurn()
    for side in sides:
        ready = side.worker.last_reply
        assert isinstance(ready, messages.TimersReady)
        timers += [RemoteTimer(side, index, info, last_turn) for index, info in enumerate(ready.timers)]
        least_warmup_s = ready.least_warmup_s
    guard = functools.partial(contextlib.suppress, _ProviderFailed)
    needs_more = functools.partial(may_hide_slow_calls, settings)
    series = {timer: Series(timer, guard, needs_more=needs_more) for timer in timers}
    by_row: dict[tuple[str, str], list[Series]] = defaultdict(list)
    for timer in timers:
        by_row[timer.row].append(series[timer])
    # Rounds mean something only if the other side shares them.
    paired = [timer for timer in timers if len(by_row[timer.row]) > 1]
    for timer in paired:
        series[timer].own_test = functools.partial(_has_enough, series[timer], by_row[timer.row], settings.ci)
    sample(list(series.values()), settings, least_warmup_s, sides[0].point.index, _LONGEST_TURN_S)

    for timer in paired:
        timer.side.rounds[timer.row] = _rounds_of(series[timer])
    for side in sides:
        side.request(messages.FinishSampling([series[timer].samples for timer in timers if timer.side is side]))


def _rounds_of(series: Series) -> _Rounds:
    assert isinstance(series.timer, RemoteTimer)
    return series.timer.rounds(len(series.samples))


def _has_enough(own: Series, pair: Sequence[Series], ci_percent: float) -> bool:
    """Tells whether the ratio of a row's times, and that of its eager times, are known well enough."""
    old, new = map(_rounds_of, pair)
    estimate = rounds_estimate(old.times_s, new.times_s)
    # The first test of the side that leads a round comes before the other side has enough rounds for an interval.
    if estimate is None or any(series.failed and series is not own for series in pair):
        return is_precise(own.samples, own.timer.tick_s, ci_percent)
    tick = sum(TICK_REACH * series.timer.tick_s / max(median(series.samples), 1e-12) for series in pair)
    if not has_enough_rounds(estimate._replace(tick=tick), ci_percent):
        return False
    eager = rounds_estimate(eager_rounds(*old), eager_rounds(*new))
    return eager is None or has_enough_rounds(eager._replace(tick=tick, source="host"), ci_percent)
