"""Holds the one sampling loop, which decides when each timer takes samples and when there are enough.

A sample is taken in `_take_batch`, which calls `Timer.take`. Each timer in `gpubench.timing` implements that; the
default on a GPU is `EventTimer.take` in `timing/cuda/event_timer.py`.

`sample` is given one series for each provider of a point, and works as follows:

1. Warm up. Each series in order takes windows of samples, each twice as long as the last, until one is no faster than
   the one before, or a quarter of the budget is spent. These samples are dropped, and their time is not charged.
2. Sample in rounds. In a round each series takes one batch of samples, in shuffled order, so that drift falls on all
   alike. A batch is one sample at first, and grows to a tenth of the samples so far, but lasts 50 ms at most. A series
   that follows another one warms its cache again first. One that is alone, and whose timer takes bursts, takes ten
   samples at a time from the start.
3. Test for convergence, at 10 samples and each time that the count has doubled. The test passes if the confidence
   interval of the median is within `--ci`, or within one tick of the timer. A series has converged when it has passed
   twice in a row, unless its `needs_more` objects. It goes on sampling while the others do. Under --against, the test
   is of the ratio between the two sides instead (`Series.own_test`), and comes each time that the count has grown by a
   fifth. Bursts give many samples in a moment, so theirs must also span 15 ms, and still pass then.
4. Stop when all the running series have converged. A series stops earlier when its `--budget` is spent, but never below
   10 samples. `--samples N` replaces steps 3 and 4 with a fixed count.

Three things interrupt that:

- The SM clock is read before a series' first batch, every 50 ms, and after a batch that may be its last. If the
  readings are over 2% apart, every series drops its samples and starts again. Once one has spent half its budget, all
  go on to the budget's end instead.
- A timer that raises RestartSampling drops the samples of its own series.
- An error that a series' guard swallows ends that series, and the others go on.
"""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from gpubench.records.settings import DEFAULT_BUDGET_S, Settings
from gpubench.sampling.host_clock import time
from gpubench.sampling.timer import RestartSampling, Timer
from gpubench.stats.intervals import BATCHES, TICK_REACH, half_width, median_interval
from gpubench.stats.slow_calls import needs_more_samples

_INTERVAL_GROUPS = BATCHES  # the interval comes from the medians of so many groups of consecutive samples
LEAST_SAMPLES = _INTERVAL_GROUPS
_WARMUP_SHARE = 0.25  # of the budget, at most
_SEARCH_SHARE = 0.25  # of the budget, at most, goes to looking for slow calls of which there is no sign yet
_LONGEST_SEARCH_S = 0.01  # of the calls' own time, so that a long call takes no more samples than its precision needs
_SETTLED = 0.01  # a warm-up window that gains less than this share is the last
_TICK_ROUNDING = 1.01  # a tick is not exact in floating point, nor in the milliseconds that events give
_OWN_TEST_GROWTH = 1.2  # more tests give luck more chances, which the margin and a second pair of processes cover
_LONGEST_BATCH_S = 0.05
_LONE_BATCHES = (1, 2, 5, 10)  # each ends exactly at the first two tests
_LEAST_SPAN_S = 0.015  # of samples in bursts, which is what 100 single samples of a short call span
CLOCK_EVERY_S = 0.05  # power management acts after tens of milliseconds
_CLOCK_MOVED = 1.02  # a healthy GPU wanders by a step or two of 15 MHz


@dataclass(eq=False)
class Series:
    """Holds one provider's samples under one timer."""

    timer: Timer
    # Entered around each use of the timer. If it swallows an error, this series fails and the others go on.
    guard: Callable[[], AbstractContextManager[Any]] = nullcontext
    own_test: Callable[[], bool] | None = None  # tells whether the samples suffice, in place of `is_precise`
    needs_more: Callable[["Series"], bool] = lambda series: False  # samples, for another reason than precision
    samples: list[float] = field(default_factory=list)
    spent_s: float = 0.0  # of the budget
    least_batch: int = 1
    failed: bool = False
    _tests_passed: int = 0  # in a row
    _next_test_at: int = LEAST_SAMPLES
    _clock_read_at: float | None = None
    _began_at: float | None = None  # its first batch
    _spans_too_little: bool = False

    @property
    def converged(self) -> bool:
        """Tells whether the latest two tests passed. Stopping after one would favour intervals narrow by luck."""
        return self._tests_passed >= 2 and not self._spans_too_little and not self.needs_more(self)

    def take(self, count: int) -> None:
        """Adds `count` samples."""
        if self._began_at is None:
            self._began_at = time.perf_counter()
            self._spans_too_little = self.timer.takes_bursts
        self.samples += self.timer.take(count)

    def test_convergence(self, ci_percent: float) -> None:
        """Tests the interval's width, but only when the count has grown by much, so that luck gets few chances."""
        if self._spans_too_little and time.perf_counter() - (self._began_at or 0) >= _LEAST_SPAN_S:
            self._spans_too_little = False
            if self._tests_passed and not is_precise(self.samples, self.timer.tick_s, ci_percent):
                self._tests_passed = 0
        if len(self.samples) < self._next_test_at:
            return
        growth = _OWN_TEST_GROWTH if self.own_test else 2
        self._next_test_at = max(2 * LEAST_SAMPLES, math.ceil(growth * len(self.samples)))
        if self.own_test() if self.own_test else is_precise(self.samples, self.timer.tick_s, ci_percent):
            self._tests_passed += 1
        else:
            self._tests_passed = 0

    def restart(self) -> None:
        """Drops the samples so far. The time that they took stays spent."""
        self.samples.clear()
        self.timer.discard()
        self._tests_passed = 0
        self._next_test_at = LEAST_SAMPLES
        self._clock_read_at = self._began_at = None

    def read_clock(self, if_older_s: float) -> None:
        """Reads the SM clock, unless this series has a reading younger than `if_older_s`."""
        if self._clock_read_at is None or time.perf_counter() - self._clock_read_at >= if_older_s:
            self.timer.read_clock()
            self._clock_read_at = time.perf_counter()


def sample(
    all_series: Sequence[Series],
    settings: Settings,
    least_warmup_s: float = 0.0,
    seed: int = 0,
    longest_batch_s: float = _LONGEST_BATCH_S,
) -> None:
    """Fills each series with samples, by the algorithm at the top of this file."""
    shuffler = random.Random(seed)
    previous = None
    for series in all_series:
        with _using_timer(series):
            each_s = _warm_up(series, settings, least_warmup_s)
            if len(all_series) == 1 and series.timer.takes_bursts:  # there is nothing to interleave it with
                fitting = int(_batch_limit_s(settings, longest_batch_s) / max(each_s, 1e-9))
                series.least_batch = max(size for size in _LONE_BATCHES if size <= max(1, fitting))
        series.spent_s = 0.0
        previous = series
    while running := _next_round(all_series, settings):
        shuffler.shuffle(running)
        for series in running:
            with _using_timer(series):
                _take_batch(series, settings, longest_batch_s, follows_another=series is not previous)
            previous = series


def _take_batch(series: Series, settings: Settings, longest_batch_s: float, follows_another: bool) -> None:
    """Takes a series' samples of one round. Every sample that a result keeps is taken here."""
    count = _batch_size(series, settings, longest_batch_s)
    series.read_clock(if_older_s=math.inf)  # only if there is no reading yet
    if follows_another:
        series.timer.rewarm()
    had_converged = series.converged
    series.take(count)
    if settings.samples is None:
        series.test_convergence(settings.ci)
    may_be_last = (series.converged and not had_converged) or not _may_go_on(series, settings)
    series.read_clock(if_older_s=0 if may_be_last else CLOCK_EVERY_S)


def _batch_size(series: Series, settings: Settings, longest_batch_s: float) -> int:
    """Returns how many samples a series takes in this round."""
    taken = len(series.samples)
    # Batches grow with the count, but each of the interval's groups spans a round if there are others to take turns.
    count = taken // _INTERVAL_GROUPS
    if count > 1:
        count = min(count, int(_batch_limit_s(settings, longest_batch_s) * taken / max(series.spent_s, 1e-9)))
    count = max(count, series.least_batch)
    if settings.samples is not None:
        count = min(count, settings.samples - taken)
    return count


def _batch_limit_s(settings: Settings, longest_batch_s: float) -> float:
    return min(longest_batch_s, _budget_s(settings) / _INTERVAL_GROUPS)


def _next_round(all_series: Sequence[Series], settings: Settings) -> list[Series]:
    """Returns the series of the next round, or none when sampling is over. Restarts all if the clock has moved."""
    alive = [series for series in all_series if not series.failed]
    clock_moved = _clock_moved(alive)
    if clock_moved and all(series.spent_s < _budget_s(settings) / 2 for series in alive):
        for series in alive:
            series.restart()
    running = [series for series in alive if _may_go_on(series, settings)]
    if not clock_moved and all(series.converged for series in running):
        return []
    return running


def _warm_up(series: Series, settings: Settings, least_s: float) -> float:
    """Takes and drops samples until a window is no faster than the one before. Windows grow, to catch a slow gain.

    Returns the seconds that it took to take one, or infinity if that is not known.
    """
    least_s = max(least_s, settings.warmup_s or 0)
    most_s = max(_WARMUP_SHARE * _budget_s(settings), settings.warmup_s or 0)
    began = time.perf_counter()
    first = series.timer.calibration_sample
    earlier = series.timer.take(1) if first is None else [first]
    window, each_s = 2, math.inf
    while (elapsed_s := time.perf_counter() - began) < most_s:
        later = series.timer.take(1)  # alone, to learn how many more fit in the time that is left
        each_s = time.perf_counter() - began - elapsed_s
        affordable = int((most_s - elapsed_s) / max(each_s, 1e-9))
        later += series.timer.take(max(0, min(window, affordable) - 1))
        gain_s = median(earlier) - median(later)
        if time.perf_counter() - began >= least_s and gain_s <= max(_SETTLED * median(later), series.timer.tick_s):
            break
        earlier = later
        window *= 2
    return each_s


@contextmanager
def _using_timer(series: Series) -> Iterator[None]:
    """Runs a block inside the series' guard, handles a restart or a failure, and charges the time to the budget."""
    began = time.perf_counter()
    series.failed = True  # stays so if the guard swallows an error
    with series.guard():
        try:
            yield
        except RestartSampling:
            series.restart()
        series.failed = False
    series.spent_s += time.perf_counter() - began


def is_precise(samples: Sequence[float], tick_s: float, ci_percent: float) -> bool:
    """Tells whether the interval of the median is within `ci_percent` of it, or as narrow as the tick allows."""
    interval = median_interval(samples, tick_s)
    centre = median(samples)
    narrowest_s = TICK_REACH * tick_s * _TICK_ROUNDING  # no interval is narrower than the tick makes it
    widest_s = max(centre * ci_percent / 100, narrowest_s)
    return interval is not None and half_width(centre, interval) <= widest_s


def may_hide_slow_calls(settings: Settings, series: Series) -> bool:
    """Tells whether a series, however precise its median, is too short to show work that only some calls do."""
    timer = series.timer
    is_short = len(series.samples) * timer.calls_per_sample < timer.least_calls
    is_cheap = is_short and sum(series.samples) * timer.calls_per_sample < _LONGEST_SEARCH_S
    if is_cheap and series.spent_s < _SEARCH_SHARE * _budget_s(settings):
        return True
    return needs_more_samples(series.samples, timer.tick_s, timer.rewarm_times)


def _may_go_on(series: Series, settings: Settings) -> bool:
    """Tells whether the fixed count, or else the budget, allows a series more samples."""
    if settings.samples is not None:
        return len(series.samples) < settings.samples
    return len(series.samples) < LEAST_SAMPLES or series.spent_s < _budget_s(settings)


def _clock_moved(all_series: Sequence[Series]) -> bool:
    clocks = [mhz for series in all_series for mhz in series.timer.clocks_mhz]
    return bool(clocks) and max(clocks) > _CLOCK_MOVED * min(clocks)


def _budget_s(settings: Settings) -> float:
    return settings.budget_s or DEFAULT_BUDGET_S
