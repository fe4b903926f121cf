"""Tests the sampling loop with timers whose samples the test gives. No device is used."""

import contextlib
import functools
import itertools
import random
from collections import defaultdict
from statistics import median
from types import SimpleNamespace

import pytest
from helpers import correlated

from gpubench.records.settings import Settings
from gpubench.sampling import loop
from gpubench.sampling.loop import Series, sample
from gpubench.sampling.timer import Call, RestartSampling, Timer
from gpubench.stats.intervals import median_interval


@pytest.fixture
def scripted(monkeypatch):
    """Makes series whose samples are given, and which alone move the clock."""
    state = SimpleNamespace(now=0.0, log=[])
    monkeypatch.setattr(loop, "time", SimpleNamespace(perf_counter=lambda: state.now))

    class Scripted(Timer):
        def take(self, count):
            samples = [next(self.script) for _ in range(count)]
            if errors := [item for item in samples if isinstance(item, Exception)]:
                raise errors[0]
            state.now += sum(samples)
            state.log.append(self.name)
            return samples

    def make(script, name="", tick_s=0.0, **options):
        timer = Scripted(Call(lambda: state.log.append(f"rewarm {name}")), None)
        timer.script, timer.name, timer.tick_s = iter(script), name, tick_s
        return Series(timer, **options)

    make.state = state
    return make


def test_a_steady_kernel_stops_after_meeting_the_target_twice(scripted):
    series = scripted(itertools.repeat(1e-4))
    sample([series], Settings())
    assert len(series.samples) == 20


def test_a_noisy_kernel_stops_at_the_budget(scripted):
    series = scripted(correlated(0, 0.5, 0.2, 1e-3))
    sample([series], Settings(budget_s=0.2))
    assert not series.converged
    assert sum(series.samples) == pytest.approx(0.2, rel=0.15)


def test_a_slow_kernel_still_gets_the_minimum_count(scripted):
    series = scripted(itertools.repeat(5.0))
    sample([series], Settings())
    assert len(series.samples) == 10
    assert scripted.state.now == 55.0


@pytest.mark.parametrize("count", [1, 7, 333])
def test_a_fixed_count_is_exact_whatever_the_budget(scripted, count):
    both = [scripted(itertools.repeat(1e-3)), scripted(correlated(0, 0, 0.2, 1e-3))]
    sample(both, Settings(samples=count, budget_s=0.01))
    assert [len(series.samples) for series in both] == [count, count]


def test_one_tick_is_precise_enough(scripted):
    series = scripted(itertools.cycle([4.096e-6, 5.12e-6, 4.096e-6]), tick_s=1.024e-6)
    sample([series], Settings())
    assert series.converged
    assert len(series.samples) < 50


def test_warm_up_outlasts_a_slow_start(scripted):
    series = scripted(1e-4 * (1 + 3 * 0.95**call) for call in itertools.count())
    sample([series], Settings())
    assert max(series.samples) < 1.01e-4


def test_providers_are_interleaved_in_changing_order_and_are_warmed_again(scripted):
    sample([scripted(itertools.repeat(1e-4), name) for name in "ab"], Settings(samples=20))
    log = scripted.state.log
    batches = [entry for entry in log if len(entry) == 1][-40:]
    assert {"".join(batches[start : start + 2]) for start in range(0, 40, 2)} == {"ab", "ba"}
    assert not any({first, second} == {"a", "b"} for first, second in itertools.pairwise(log[-40:]))


@pytest.mark.parametrize(("sample_s", "batch"), [(1e-3, 10), (8e-3, 5), (0.1, 1)])
def test_a_lone_provider_takes_whole_batches_that_fit_their_time_limit(scripted, sample_s, batch):
    series = scripted(itertools.repeat(sample_s))
    series.timer.takes_bursts = True
    sample([series], Settings(budget_s=10))
    assert (series.least_batch, len(series.samples)) == (batch, 20)


def test_bursts_keep_the_interval_honest_when_the_speed_changes_with_time(scripted):
    def covers(seed, takes_bursts, spacing_s):
        speeds = defaultdict(functools.partial(random.Random(seed).gauss, 1, 0.02))  # each lasts 4 ms

        def script():
            while True:
                scripted.state.now += spacing_s - 1e-5
                yield 1e-5 * speeds[int(scripted.state.now / 4e-3)]

        settings = Settings(budget_s=0.1)
        series = scripted(script(), needs_more=functools.partial(loop.may_hide_slow_calls, settings))
        series.timer.takes_bursts = takes_bursts
        sample([series], settings)
        low, high = median_interval(series.samples)
        return low <= 1e-5 <= high

    singly = sum(covers(seed, False, 150e-6) for seed in range(200))
    assert sum(covers(seed, True, 25e-6) for seed in range(200)) >= singly - 6
    assert sum(covers(seed, False, 25e-6) for seed in range(200)) < singly - 30  # as many samples, in less time


def test_drift_falls_on_all_providers_alike(scripted):
    def drifting():
        return (1e-3 * (1 + scripted.state.now) for _ in itertools.count())

    first, second = scripted(drifting()), scripted(drifting())
    sample([first, second], Settings(samples=200))
    assert first.samples[-1] > 1.3 * first.samples[0]
    assert median(first.samples) == pytest.approx(median(second.samples), rel=0.02)


def test_a_failure_costs_one_series(scripted):
    failing = scripted([1e-4] * 8 + [ValueError()], guard=lambda: contextlib.suppress(ValueError))
    healthy = scripted(itertools.repeat(1e-4))
    sample([failing, healthy], Settings())
    assert (failing.failed, healthy.failed, len(healthy.samples)) == (True, False, 20)


def test_samples_of_two_methods_are_never_mixed(scripted):
    series = scripted(itertools.chain([1e-4] * 9, [RestartSampling()], itertools.repeat(3e-4)))
    sample([series], Settings())
    assert set(series.samples) == {3e-4}


def test_stopping_keeps_the_interval_honest_under_autocorrelation(scripted):
    covered = 0
    for seed in range(200):
        series = scripted(correlated(seed, 0.9, 0.02, 1e-3))
        sample([series], Settings())
        low, high = median_interval(series.samples)
        covered += low <= 1e-3 <= high
    assert covered >= 0.93 * 200


def clocked(scripted, mhz_at):
    """Makes a series that takes 1 ms at 2,000 MHz, on a GPU whose clock follows the time."""
    series = scripted(2.0 / mhz_at(scripted.state.now) for _ in itertools.count())
    series.timer.read_clock = lambda: series.timer.clocks_mhz.append(mhz_at(scripted.state.now))
    return series


@pytest.mark.parametrize("settings", [Settings(), Settings(samples=20)])
def test_all_providers_start_again_when_the_clock_falls(scripted, settings):
    both = [clocked(scripted, lambda now: 2000 if now < 0.04 else 1900) for _ in range(2)]
    sample(both, settings)
    assert all(series.samples == [2 / 1900] * 20 and set(series.timer.clocks_mhz) == {1900} for series in both)


def test_sampling_does_not_stop_early_while_the_clock_moves(scripted):
    series = clocked(scripted, lambda now: 2000 * 0.2**now)
    sample([series], Settings(ci=20))
    assert series.spent_s == pytest.approx(1, rel=0.1)
    assert len(series.samples) > 100


def test_a_test_of_its_own_ends_a_noisy_series(scripted):
    series = scripted(correlated(0, 0.5, 0.2, 1e-4), own_test=lambda: len(series.samples) >= 25)
    sample([series], Settings())
    assert 29 <= len(series.samples) <= 40
