"""Reads the text of `-p`, or of a cell in a points file, as values of an axis."""

import ast
import contextlib
import enum
import numbers
import reprlib
import warnings
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from pathlib import PurePath
from typing import NamedTuple

from gpubench.errors import UsageError, choices_hint
from gpubench.limits import MOST_VALUE_NESTING, check_nesting
from gpubench.suite.axes import AxisValues, Choice, choice_of
from gpubench.suite.dtypes import full_name, library_of
from gpubench.suite.number_text import Notation, NumberRange, is_whole, parse_numbers

_NUMBER_FORMS = "Write a number such as 4096, 4k or 2**12, or a range such as 128..8192*2."


class ValueText(NamedTuple):
    """Holds a value as it was written, with what its source tells of the marks in a number."""

    text: str
    delimiter: str | None = None  # of the CSV or TSV file that it is from
    is_typed: bool = False  # JSON or a workbook stored it as other than text, so a point in it marks decimals


class AxisReader:
    """Reads texts as values of one axis. A text is one of the `known` values' labels, or a new value of their kind."""

    def __init__(self, axis: str, known: Sequence[Choice]) -> None:
        self._axis = axis
        self._known = known
        self._by_label = {str(choice.label): choice for choice in reversed(known)}
        self._by_lower_label = {str(choice.label).lower(): choice for choice in reversed(known)}
        self._by_number = {choice.label: choice for choice in reversed(known) if _is_number(choice.label)}
        self._examples = [choice.value for choice in known if not _is_labelled(axis, choice)]
        self._numbers = [value for value in self._examples if _is_number(value)]
        self._has_only_none = all(choice.value is None for choice in known)
        self._has_tuples = any(isinstance(value, tuple | list) for value in self._examples)
        every_number = self._numbers or self._by_number
        self._has_only_integers = bool(every_number) and all(isinstance(one, numbers.Integral) for one in every_number)
        self.notices: list[str] = []

    @property
    def is_numeric(self) -> bool:
        """Tells whether the axis has numbers that no label stands for, and so takes any number."""
        return bool(self._numbers)

    def read_option(self, texts: Sequence[str]) -> AxisValues:
        """Returns the values that `-p` gives."""
        try:
            parts = [self.read(ValueText(text)) for text in texts]
        except UsageError as error:
            raise UsageError(f"-p {self._axis}: {error}") from None
        return AxisValues(sum(part.length for part in parts), lambda: (one for part in parts for one in part.choices()))

    def read(self, written: ValueText) -> AxisValues:
        """Returns the values that one text gives, which are several if it is a range."""
        text = written.text.strip()
        if found := self._by_label.get(text) or self._by_lower_label.get(text.lower()):
            return AxisValues.of([found])
        if written.is_typed and text == "None":
            raise UsageError(f"null is no value for {self._axis}. Fill it in, or leave out the key.")
        takes_numbers = self._numbers or self._by_number or self._has_only_none
        if takes_numbers and not (self._has_tuples and "," in text):
            parsed = parse_numbers(text, self._notation(written))
            if parsed and self._numbers:
                return self._number_values(text, parsed)
            if parsed and parsed.length == 1 and (found := self._by_number.get(self._plain(parsed.start))):
                return AxisValues.of([found])
        return AxisValues.of([self._read_literal(text)])

    def _notation(self, written: ValueText) -> Notation:
        # A file has semicolons where the comma marks decimals, and there the point may mark thousands on any axis.
        point_may_group = self._has_only_integers or written.delimiter == ";"
        return Notation(written.is_typed or not point_may_group, comma_is_thousands=written.delimiter == ",")

    def _number_values(self, text: str, parsed: NumberRange) -> AxisValues:
        if self._has_only_integers and not self.notices and parsed.has_fraction:
            self.notices.append(f"The axis {self._axis} has integers, but {text} gives it a fraction, as a float.")

        def choices() -> Iterator[Choice]:
            for number in map(self._plain, parsed.numbers()):
                yield self._by_number.get(number) or choice_of(self._axis, number)

        return AxisValues(parsed.length, choices)

    def _plain(self, number: Decimal) -> int | float:
        """Returns an int if the number is whole and the axis starts with an integer, and otherwise a float."""
        first = self._numbers[0] if self._numbers else 0
        return int(number) if isinstance(first, numbers.Integral) and is_whole(number) else float(number)

    def _read_literal(self, text: str) -> Choice:
        """Returns the choice for a text that is neither a label nor a decimal number."""
        check_nesting(f"a value for {self._axis}", text.encode(errors="replace"), MOST_VALUE_NESTING)
        literal = _literal(text)
        label = list(literal) if isinstance(literal, tuple) else literal
        for choice in self._known:
            if choice.label == label or (library_of(choice.value) and full_name(choice.label) == full_name(text)):
                return choice
        for example in self._examples:
            with contextlib.suppress(ValueError):  # which a UsageError is too
                return choice_of(self._axis, _convert_like(example, text, literal))
        if len(self._numbers) == len(self._known):
            hint = _NUMBER_FORMS
        else:
            hint = choices_hint(text, (str(choice.label) for choice in self._known))
        raise UsageError(f"{reprlib.repr(text)} is no value for {self._axis}. {hint}")


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool | enum.Enum)


def _is_labelled(axis: str, choice: Choice) -> bool:
    """Tells whether the user gave a value its label. An axis takes no new values of the kind of such a one."""
    if hasattr(choice.value, "gpubench_label"):
        return True
    try:
        return bool(choice_of(axis, choice.value).label != choice.label)
    except UsageError:
        return True


def _literal(text: str) -> object:
    """Returns the Python or JSON literal that `text` spells, or else the text itself."""
    words = {"true": True, "false": False, "none": None, "null": None}
    if text.lower() in words:
        return words[text.lower()]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python warns of text such as `1in` before it refuses it
            return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text


def _convert_like(example: object, text: str, literal: object) -> object:
    """Returns `text`, or its `literal`, as a value of the same kind as `example`, or raises ValueError."""
    if library := library_of(example):
        if library_of(dtype := getattr(library, full_name(text), None)):
            return dtype
    elif isinstance(example, enum.Enum):
        if text in type(example).__members__:
            return type(example)[text]
    elif isinstance(example, bool):
        if literal in (True, False):
            return bool(literal)
    elif isinstance(example, numbers.Real):
        # What is left here is the like of 0x10 and inf.
        if isinstance(example, numbers.Integral):
            if type(literal) is int:
                return literal
        elif type(literal) is int or text.lower().lstrip("+-") == "inf":
            return float(text if isinstance(literal, str) else str(literal))
    elif isinstance(example, str | PurePath):
        return type(example)(text)
    elif isinstance(example, tuple | list):
        if isinstance(literal, tuple | list):
            return tuple(literal) if isinstance(example, tuple) else list(literal)
    elif isinstance(example, dict):
        if isinstance(literal, dict):
            return literal
    elif not isinstance(literal, str):  # the example is None, which stands beside values of any kind
        return literal
    raise ValueError(text)


def parse_overrides(arguments: Iterable[str]) -> dict[str, list[str]]:
    """Returns the texts of the values in `-p NAME=V1,V2` arguments, by axis."""
    overrides: dict[str, list[str]] = {}
    for argument in arguments:
        name, _, listed = argument.partition("=")
        values = _split_outside_brackets(listed)
        if not name.strip() or not all(value.strip() for value in values):
            raise UsageError(f"-p {argument}: write -p NAME=V1,V2, such as -p n=1024,2048.")
        overrides.setdefault(name.strip(), []).extend(values)
    return overrides


def _split_outside_brackets(text: str) -> list[str]:
    """Splits the text at its commas. A comma inside brackets belongs to its value."""
    values = [""]
    depth = 0
    for character in text:
        if character in "([{":
            depth += 1
        elif character in ")]}":
            depth -= 1
        if character == "," and depth == 0:
            values.append("")
        else:
            values[-1] += character
    return values
