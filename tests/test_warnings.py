from itertools import islice

import pytest
from helpers import CARD, correlated, make_result
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gpubench.analysis.activity import busy_time, kernel_shares
from gpubench.analysis.disagreement import with_disagreements
from gpubench.analysis.roofline import Arithmetic, roofline
from gpubench.analysis.warnings import Evidence, warnings_for
from gpubench.checks.sanitizer import Sanitized, judge
from gpubench.results.records import Activity, CardState


def warned(**fields):
    result = make_result(**fields)
    result.roofline = roofline(result, Arithmetic("bf16", "tensor"), CARD)
    return [warning.code for warning in warnings_for(result, Evidence(), CARD)]


def clock(mhz, *reasons):
    return CardState(sm_clock_mhz=mhz, sm_clock_range_mhz=(mhz, mhz), throttle_reasons=list(reasons))


def test_above_peak_allows_for_the_observed_clock():
    at_110_percent = {"flops": 1.1 * 800e12 * 1e-4}
    assert warned(card=clock(1500), **at_110_percent) == ["above-peak"]
    assert warned(card=clock(1700), **at_110_percent) == []


def test_above_peak_allows_for_one_cache_of_bytes():
    assert warned(bytes=2e8 + CARD.cache_bytes) == []
    assert warned(bytes=2.2e8 + CARD.cache_bytes) == ["above-peak"]


@pytest.mark.parametrize(
    ("card", "found"),
    [
        (clock(1500), []),
        (clock(1500, "power cap"), []),
        (clock(1400, "power cap"), ["throttled"]),
        (clock(870), ["throttled"]),
        (CardState(other_processes=1), ["gpu-busy"]),
        (CardState(), []),
    ],
)
def test_the_state_of_the_card(card, found):
    assert warned(card=card) == found


def test_drift_and_noise_are_told_apart():
    assert warned(samples_s=[1e-4 * (1 + n / 1000) for n in range(100)]) == ["drifting"]
    assert warned(spread=0.05) == ["noisy"]
    steady = (list(islice(correlated(seed, 0.5, 0.02, 1e-4), 100)) for seed in range(100))
    assert not any(warned(samples_s=samples) for samples in steady)


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 20))))
def test_overlapping_kernels_count_once(spans):
    timeline = [Activity("k", 0, start, length) for start, length in spans]
    assert busy_time(timeline) == len({tick for start, length in spans for tick in range(start, start + length)})


def test_kernel_shares_are_per_call():
    call = [Activity("small", 0, 0, 1.0), Activity("small", 0, 1, 1.0), Activity("large", 0, 2, 6.0)]
    assert [(k.name, k.count, k.time_s, k.share) for k in kernel_shares([call, call])] == [
        ("large", 1, 6, 0.75),
        ("small", 2, 2, 0.25),
    ]


def test_only_a_real_disagreement_is_explained():
    event = make_result(median_s=5e-6, floor_s=2e-6)
    assert "event pair" in with_disagreements([event, make_result(median_s=2e-6, timer="kernel")])[1].disagreement
    assert with_disagreements([event, make_result(median_s=4.9e-6, timer="kernel")])[1].disagreement is None


@pytest.mark.parametrize(
    ("output", "status", "verdict", "errors"),
    [
        ("========= ERROR SUMMARY: 0 errors", "ok", "clean", 0),
        ("========= Invalid __global__ read\n========= ERROR SUMMARY: 1 error", "crashed", "errors", 1),
        ("========= RACECHECK SUMMARY: 2 hazards displayed (2 errors, 0 warnings)", "ok", "errors", 2),
        (
            "========= Error: Target application terminated before first instrumented API call",
            "ok",
            "not checked",
            None,
        ),
        ("========= ERROR SUMMARY: 0 errors", "error", "not checked", None),
        ("========= ERROR SUMMARY: 0 errors", "skipped", "skipped", None),
        ("", "ok", "not checked", None),
    ],
)
def test_sanitizer_reports(output, status, verdict, errors):
    found = judge(
        Sanitized(file="f", provider="a", status="not checked"), output, [replace(make_result(), status=status)]
    )
    assert (found.status, found.errors) == (verdict, errors)
