"""Tests the gate, the floor and the tick.

On a real GPU a spin kernel runs at whatever the clock is, so its length is judged against a long one.
"""

import itertools

import pytest
import torch
from helpers import busy_wait, by_provider, codes, kernel_of

import gpubench
from gpubench.timing.cuda.events import EventPair

pytestmark = pytest.mark.gpu


@pytest.mark.quirks
@pytest.mark.oldest
@pytest.mark.parametrize("timer", ["event", "graph"])
@pytest.mark.parametrize("cache", ["cold", "warm"])
@pytest.mark.parametrize(
    ("lowest", "highest", "overhead_s"),
    [
        pytest.param(0.9, 1.1, 15e-6, id="any GPU"),
        pytest.param(0.97, 1.02, 7e-6, id="exact", marks=pytest.mark.simulator),
    ],
)
def test_neither_host_time_nor_the_flush_counts(timer, cache, lowest, highest, overhead_s):
    short = kernel_of(50e-6)
    providers = {"long": kernel_of(1e-3), "short": short, "delayed": lambda: (busy_wait(300e-6), short())}
    rows = by_provider(gpubench.measure(providers, timer=timer, cache=cache))
    true_s = rows["long"].median_s / 20
    for name in ("short", "delayed"):
        assert lowest * true_s < rows[name].median_s < highest * true_s + overhead_s
        assert (rows[name].timer, rows[name].cache) == (timer, cache)
    assert rows["delayed"].host_s >= 300e-6
    assert "launch-bound" in codes(rows["delayed"]) - codes(rows["long"])


@pytest.mark.quirks
@pytest.mark.oldest
@pytest.mark.parametrize("cache", ["cold", "warm"])
@pytest.mark.parametrize("seconds", [5e-6, 200e-6])
def test_samples_in_bursts_read_the_same_as_single_ones(cache, seconds, monkeypatch):
    sizes, time_burst = [], EventPair.time_burst

    def counted(*arguments):
        readings = time_burst(*arguments)
        sizes.append(len(readings))
        return readings

    monkeypatch.setattr(EventPair, "time_burst", counted)
    kernel = kernel_of(seconds)
    (single,) = gpubench.measure(gpubench.Case(kernel, reset=lambda: None), cache=cache, samples=200)
    assert not sizes
    (burst,) = gpubench.measure(kernel, cache=cache, samples=200)
    assert max(sizes) > 1
    assert burst.median_s == pytest.approx(single.median_s, rel=0.02, abs=max(0.5e-6, burst.tick_s * 1.01))
    assert "uneven" not in codes(burst)


@pytest.mark.quirks
@pytest.mark.oldest
@pytest.mark.parametrize("buffers", [1, 2, 9])
def test_waiting_for_an_earlier_call_is_not_the_hosts_time(buffers):
    kernel, events = kernel_of(2e-3), itertools.cycle([torch.cuda.Event() for _ in range(buffers)])

    def buffered():
        done = next(events)
        done.synchronize()
        kernel()
        done.record()

    (result,) = gpubench.measure(buffered, samples=150)
    assert result.host_s < 0.08 * result.median_s
    assert not codes(result) & {"synchronizes", "launch-bound"}


@pytest.mark.quirks
@pytest.mark.oldest
def test_a_tiny_kernel_is_marked():
    assert "timer-floor" in codes(gpubench.measure(kernel_of(2e-6))[0])


@pytest.mark.quirks
@pytest.mark.oldest
def test_a_call_that_waits_is_timed_ungated():
    kernel = kernel_of(200e-6)
    rows = by_provider(
        gpubench.measure({"waits": lambda: (kernel(), torch.cuda.synchronize()), "plain": kernel}, budget=0.1)
    )
    assert "synchronizes" in codes(rows["waits"]) - codes(rows["plain"])
    assert rows["waits"].median_s > 0.95 * rows["plain"].median_s


@pytest.mark.quirks
@pytest.mark.oldest
def test_a_call_that_starts_waiting_later_is_caught():
    kernel, calls = kernel_of(50e-6), []

    def later():
        kernel()
        calls.append(1)
        if len(calls) > 100:
            torch.cuda.synchronize()

    (result,) = gpubench.measure(later, samples=150)
    assert "synchronizes" in codes(result)
    assert len(result.samples_s) == 150


@pytest.mark.quirks
@pytest.mark.oldest
@pytest.mark.parametrize("period", [2, 4])
def test_a_call_that_mostly_waits_is_not_sampled_by_its_other_calls(period):
    kernel, calls = kernel_of(50e-6), []

    def mostly():
        kernel()
        calls.append(1)
        if len(calls) % period:
            torch.cuda.synchronize()

    assert "synchronizes" in codes(gpubench.measure(mostly, budget=0.2)[0])


@pytest.mark.simulator
def test_kernels_3_percent_apart_get_the_true_ratio_or_no_verdict(simulated):
    source = """
@gpubench.benchmark(ns=[3_000, 8_700, 9_000, 20_000, 50_000, 70_000, 100_000, 140_000, 300_000])
def job(ns):
    return gpubench.Case({"a": lambda: spin(ns), "b": lambda: spin(1.03 * ns)}, check=False)
"""
    rows = [
        row for row in simulated.run(source, "--quirk event-grid", "--timer", "event,graph") if row["provider"] == "b"
    ]
    for row in rows:
        assert row["speedup"]["verdict"] in ("slower", "inconclusive")
        assert row["speedup"]["verdict"] == "inconclusive" or row["speedup"]["ratio"] == pytest.approx(0.971, abs=0.015)
    told_apart = {(row["timer"], row["params"]["ns"]) for row in rows if row["speedup"]["verdict"] == "slower"}
    assert told_apart >= {("graph", 8_700), ("graph", 100_000), ("event", 300_000)}
    assert (rows[0]["tick_s"], rows[0]["floor_s"]) == pytest.approx((2.048e-6, 2.048e-6))
    assert "steps of 2.05 µs" in simulated.report()
