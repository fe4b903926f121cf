"""The decorator turns axes into labelled points, without running the setup."""

import functools

import numpy
import pytest
import torch
import triton.language as tl
from msgspec import msgpack

import gpubench
from gpubench.errors import UsageError
from gpubench.records.settings import Settings
from gpubench.suite.selection import select_points


def anything(**axes):
    raise AssertionError("no setup may run")


def params(made):
    return [point.params for point in made.points()]


def test_points_are_listed_ones_times_axes():
    made = gpubench.benchmark([{"m": 1}, {"m": 8}], dtype=[torch.float16, tl.bfloat16], provider=["a", "b"])(anything)
    assert params(made) == [{"m": m, "dtype": dtype} for m in (1, 8) for dtype in ("float16", "bf16")]
    assert params(gpubench.benchmark(anything)) == [{}]


def test_labels_are_plain_data():
    made = gpubench.benchmark(n=numpy.array([4]), shape=[torch.Size([2, 3])], act={"relu": torch.relu}, mode="fwd")
    assert params(made(anything)) == [{"n": 4, "shape": [2, 3], "act": "relu", "mode": "fwd"}]


def test_any_value_gets_a_label_that_can_be_sent_to_another_process():
    made = gpubench.benchmark(x=[2**64 - 1, 2**70, (-(2**63) - 1,), float("inf"), float("nan"), {"\udc80": "\ud800"}])
    points = made(anything).points()
    labels = [2**64 - 1, str(2**70), [str(-(2**63) - 1)], "inf", "nan", {"\\udc80": "\\ud800"}]
    assert msgpack.decode(msgpack.encode([point.params["x"] for point in points])) == labels
    assert points[1].choices["x"].value == 2**70


def test_seeds_differ_between_points_and_not_with_the_other_points():
    made = gpubench.benchmark(n=[1, 2])(anything)
    first, second = made.points()
    assert first.seed != second.seed
    assert second.seed == select_points([made], Settings(params={"n": ["2"]}))[0].seed


@pytest.mark.parametrize(
    ("axes", "said"),
    [
        ({"n": [lambda: 0]}, "no stable text form"),
        ({"n": []}, "no values"),
        ({"n": range(0)}, "no values"),
        ({"n": [10**5000]}, "5,001 digits, and the limit is 300"),
        ({"n": [functools.reduce(lambda inner, _: [inner], range(5000), 1)]}, "nesting, and the limit is 32"),
        ({"n": {1, 2}}, "no fixed order"),
        ({"n": [1], "device": ["cpu"]}, "--device"),
        ({"nn": [1]}, "Did you mean n"),
        ({}, "Give it an axis"),
    ],
)
def test_bad_axes_are_explained(axes, said):
    with pytest.raises(UsageError, match=said):
        gpubench.benchmark(**axes)(lambda n: None)
