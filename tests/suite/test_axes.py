"""Text from the command line becomes a value of the same kind as the axis has."""

import itertools

import pytest
import torch
import triton.language as tl
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack

from gpubench.errors import UsageError
from gpubench.suite.axes import values_of
from gpubench.suite.value_text import AxisReader, parse_overrides


def reader_of(values):
    return AxisReader("x", values_of("x", values).examples)


def read(values, text):
    """Returns what `-p x=TEXT` gives to an axis that has these values."""
    return [choice.value for choice in reader_of(values).read_option(parse_overrides([f"x={text}"])["x"]).choices()]


@pytest.mark.parametrize(
    ("values", "text", "value"),
    [
        ([1], "4096.0", 4096),
        ([1], "1e3", 1000),
        ([0.5], "2", 2.0),
        ([True], "false", False),
        ([torch.float16], "BF16", torch.bfloat16),
        ([torch.float16], "torch.int8", torch.int8),
        ([tl.float16], "float32", tl.float32),
        (["a"], "12", "12"),
        ([(1, 2)], "(3, 4)", (3, 4)),
        ([None, 3], "7", 7),
        ({"Small": 16}, "small", 16),
        ({16: "a"}, "16.0", "a"),
        ([1], "4k", 4096),
        ([1], "1.5K", 1536),
        ([1], "1M", 2**20),
        ([1], "2G", 2**31),
        ([1], "2**20", 2**20),
        ([1], "1e23", 10**23),
        ([1], "0x10", 16),
        ([1], "１２８", 128),
        ([1], "-1_000", -1000),
        ([0.5], "2.048", 2.048),
        ([0.5], "2**-3", 0.125),
        ([0.5], "-inf", float("-inf")),
        (["auto", 64], "1k", 1024),
        (["a"], "4k", "4k"),
        (["a"], "1..3", "1..3"),
        (["a"], "007", "007"),
        ([1, "4k"], "4k", "4k"),
        ({"4k": 4000, "1..3": 2}, "1..3", 2),
    ],
)
def test_text_becomes_a_value_of_the_axis_kind(values, text, value):
    (parsed,) = read(values, text)
    assert (parsed, type(parsed)) == (value, type(value))


@pytest.mark.parametrize(("values", "text"), [([1], "big"), ([torch.int8], "nn"), ({"small": 16}, "32"), ([True], "2")])
def test_text_that_is_no_value_is_refused(values, text):
    with pytest.raises(UsageError, match="is no value for x"):
        read(values, text)


@pytest.mark.parametrize(
    ("values", "text", "expected"),
    [
        ([1], "1,128", [1, 128]),
        ([1], "1,0", [1, 0]),
        ([1], "65,536", [65, 536]),
        ([1], "-1..2,7", [-1, 0, 1, 2, 7]),
        ([1], "128..1000*2", [128, 256, 512]),
        ([1], "1k..2**12*2", [1024, 2048, 4096]),
        ([1], "0 .. 1e+3 + 500", [0, 500, 1000]),
        ([1], "1..1000*10", [1, 10, 100, 1000]),
        ([0.5], "0.1..0.3+0.1", [0.1, 0.2, 0.3]),
    ],
)
def test_commas_separate_values_and_ranges_expand(values, text, expected):
    assert read(values, text) == expected


@pytest.mark.parametrize(
    ("values", "text", "said"),
    [
        ([1], "2.048", "could mean two numbers.* Write 2048, or 2.0480"),
        ([16], "16.000", "could mean two numbers"),
        ([None, 16], "1..16.000", "could mean two numbers"),
        ({16: "a"}, "16.000", "could mean two numbers"),
        ([0, 1], "1,000", "'000' starts with a zero"),
        ([1], "1..1,024", "'024' starts with a zero"),
        ([0.5], "2,048", "'048' starts with a zero"),
        ([None], "1,000", "'000' starts with a zero"),
        ([0.5], "0.1..0.5", "has a fraction, but no step"),
        ([1], "8..1", "is empty"),
        ([1], "0..8*2", "never ends"),
        ([1], "1..8*1", "never ends"),
        ([1], "1..8+0", "never ends"),
        ([1], "1..8+-1", "never ends"),
        ([1], "0...5", "is no value"),
        ([1], "1..10**12", "1,000,000,000,000 values, and the limit is 1,000,000"),
        ([1], "1..2*1.00000000001", "values, and the limit is 1,000,000"),
        ([1], "9**9**9", "is no value"),
        ([1], "2**99999999", "digits, and the limit is 300"),
        ([1], "1e999", "1,000 digits, and the limit is 300"),
        pytest.param([1], "9" * 5000, "5,000 digits", id="digits"),
        pytest.param([(1,)], "[" * 500 + "]" * 500, "500 levels of nesting, and the limit is 32", id="nesting"),
        ([1], "2²", "is no value"),
        ([1], "inf", "is no value"),
        ([0.5], "nan", "is no value"),
        ([1], "1\0", "is no value"),
        ({"small": 16}, "4k", "is no value"),
    ],
)
def test_doubtful_and_endless_numbers_are_refused(values, text, said):
    with pytest.raises(UsageError, match=said):
        read(values, text)


@pytest.mark.parametrize(
    ("values", "text", "has_notice"),
    [
        ([1], "2.5", True),
        ([1], "0.125", True),
        ([1], "2..8*1.5", True),
        ([1], "4..9*1.5", False),
        ([1], "2048.0", False),
        ([1, 0.5], "2.5", False),
    ],
)
def test_a_fraction_on_an_axis_of_integers_gives_a_notice(values, text, has_notice):
    reader = reader_of(values)
    reader.read_option([text])
    assert [text in notice for notice in reader.notices] == ([True] if has_notice else [])


@given(st.lists(st.tuples(st.integers(), st.integers()) | st.integers(), min_size=1))
def test_overrides_round_trip(values):
    assert read([0, (0, 0)], ",".join(map(str, values))) == values


@given(st.floats(allow_nan=False, min_value=-1e299, max_value=1e299))
def test_a_float_is_read_as_python_writes_it(value):
    assert read([0.5], repr(value)) == [value]


@given(st.integers(-(10**20), 10**20), st.integers(0, 50), st.integers(1, 9))
def test_an_arithmetic_range_is_pythons_with_its_end(start, span, step):
    assert read([1], f"{start}..{start + span}+{step}") == list(range(start, start + span + 1, step))


@given(st.integers(1, 1000), st.integers(2, 10), st.integers(1, 80), st.integers(-1, 1))
def test_a_geometric_range_takes_its_end_only_if_it_reaches_it(start, factor, steps, miss):
    expected = [start * factor**power for power in range(steps + (miss >= 0))]
    end = start * factor**steps + miss
    assert read([1], f"{start}..{end}*{factor}") == expected


PIECES = [*"0129.,*+-_ekM ()[]'", "..", "**", "000", "inf", "\0", "\ud800", "9" * 40]


@settings(max_examples=500)
@given(
    st.sampled_from([[1], [0.5], [None], [(1, 2)], ["a"], {1: "a"}]),
    st.text(max_size=20) | st.lists(st.sampled_from(PIECES), max_size=8).map("".join),
)
def test_any_text_gives_values_that_can_be_sent_or_a_message(values, text):
    try:
        found = reader_of(values).read_option([text])
    except UsageError as error:
        assert str(error).startswith("-p x: ")
    else:
        labels = [choice.label for choice in itertools.islice(found.choices(), 3)]
        assert msgpack.decode(msgpack.encode(labels)) == labels != []
