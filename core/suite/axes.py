"""Labels the values of axes, and counts them without building more than a run can have."""

import enum
import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence, Set, Sized
from pathlib import PurePath
from typing import Any, NamedTuple

from gpubench.errors import UsageError
from gpubench.limits import MOST_DIGITS, MOST_POINTS, MOST_VALUE_NESTING, limit_error
from gpubench.suite.dtypes import library_of
from gpubench.text import encodable

EXAMPLES_KEPT = 1000  # of values that are too many to run, so that -p can still tell their kind
_SENDABLE_INTEGERS = range(-(2**63), 2**64)  # what the messages between processes can hold
_TOO_LARGE = 10**MOST_DIGITS


class Choice(NamedTuple):
    """Holds one value of an axis, and the label that results give it."""

    label: Any  # plain JSON, the same in every process
    value: Any


class AxisValues(NamedTuple):
    """Stands for the values of an axis, which can be counted before they are built."""

    length: int
    choices: Callable[[], Iterable[Choice]]  # to be called only once the length is known to be within the limit
    examples: Sequence[Choice] = ()  # those by which a text is read as a value of the axis
    is_exact: bool = True  # if not, the values were counted only until they passed the limit

    @classmethod
    def of(cls, choices: Sequence[Choice]) -> "AxisValues":
        """Returns the values that are these choices."""
        return cls(len(choices), lambda: choices, choices)


def choice_of(axis: str, value: object) -> Choice:
    """Returns the value with its label, or raises a UsageError if it has no stable text form."""
    return Choice(_label(axis, value), value)


def values_of(axis: str, values: object) -> AxisValues:
    """Returns the values of an axis that was given as a dict from labels to values, a sequence, or one value."""
    if isinstance(values, Set):
        raise UsageError(f"axis {axis} is a set, which has no fixed order. Give a list.")
    if isinstance(values, range) and values:
        length = (values[-1] - values[0]) // values.step + 1  # len() stops at 2**63
        ends = [choice_of(axis, values[0]), choice_of(axis, values[-1])]
        return AxisValues(length, lambda: (choice_of(axis, value) for value in values), ends)
    if isinstance(values, Mapping):
        found = AxisValues.of([Choice(_label(axis, label), value) for label, value in values.items()])
    elif isinstance(values, Iterable) and not isinstance(values, str):
        found = _listed_values(axis, values)
    else:
        found = AxisValues.of([choice_of(axis, values)])
    if not found.length:
        raise UsageError(f"axis {axis} has no values. Give it at least one.")
    return found


def _listed_values(axis: str, values: Iterable[object]) -> AxisValues:
    """Takes the values of a list or an iterator, which may be endless."""
    remaining = iter(values)
    first = [choice_of(axis, value) for value in itertools.islice(remaining, EXAMPLES_KEPT)]
    if isinstance(values, Sized) and len(values) > MOST_POINTS:
        return AxisValues(len(values), list, first)
    rest = list(itertools.islice(remaining, MOST_POINTS + 1 - len(first)))
    if len(first) + len(rest) > MOST_POINTS:
        return AxisValues(MOST_POINTS + 1, list, first, is_exact=False)
    return AxisValues.of(first + [choice_of(axis, value) for value in rest])


def _label(axis: str, value: object, depth: int = 0) -> Any:
    """Returns plain JSON data that stand for the value."""
    if depth > MOST_VALUE_NESTING:
        raise limit_error(f"a value of axis {axis}", depth, "levels of nesting", MOST_VALUE_NESTING, "Label it.", False)
    if hasattr(value, "gpubench_label"):
        return value.gpubench_label
    if isinstance(value, enum.Enum):
        return value.name
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral):
        return _integer_label(axis, int(value))
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, str | PurePath):
        return encodable(str(value))
    if library_of(value):
        return str(value).removeprefix("torch.")
    if isinstance(value, tuple | list):
        return [_label(axis, item, depth + 1) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {encodable(key): _label(axis, item, depth + 1) for key, item in value.items()}
    raise UsageError(
        f"a value of axis {axis} is a {type(value).__name__}, which has no stable text form. "
        f'Label it: {axis}={{"some label": value, ...}}.'
    )


def _integer_label(axis: str, value: int) -> int | str:
    """Returns the integer, or its digits as text if it has more than 64 bits."""
    if abs(value) >= _TOO_LARGE:
        digits = int(math.log10(abs(value))) + 1
        raise limit_error(f"a value of axis {axis}", digits, "digits", MOST_DIGITS, "Label it.")
    return value if value in _SENDABLE_INTEGERS else str(value)
