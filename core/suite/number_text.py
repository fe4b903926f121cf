"""Reads numbers and ranges of numbers as people type them, such as `4k`, `2**20` and `128..8192*2`.

The arithmetic is decimal, so `1e20` and each step of `0.1..0.5+0.1` are exact.
"""

import decimal
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from gpubench.errors import UsageError
from gpubench.limits import MOST_DIGITS, MOST_POINTS, limit_error

_SUFFIXES = {"k": 1024, "K": 1024, "M": 1024**2, "G": 1024**3}
# It traps nothing, so what is too large becomes an infinity at once and is never built.
_ARITHMETIC = decimal.Context(prec=2 * MOST_DIGITS, Emax=10**6, Emin=-(10**6), traps=[])
_TOO_LARGE = Decimal(10**MOST_DIGITS)

# These are the minus sign, and the full-width forms that an East Asian keyboard types. NFKC would also make 2² into 22.
_TO_ASCII = {ord("−"): ord("-"), **{code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}}
_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_DECIMAL = rf"(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?[0-9]+)?"
_NUMBER = re.compile(rf"(?P<sign>[-+]?)(?P<base>{_DECIMAL}) *(?:(?P<suffix>[kKMG])|\*\* *(?P<power>[-+]?[0-9]+))?")
# This matches the `*` or `+` before a range's step, and not that of a power, an exponent or a sign.
_STEP_MARK = re.compile(r"(?<=[^*eE])(\*(?!\*)|\+)")
# This matches a whole number with marks between its thousands.
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?P<mark>[,. '’\xa0\u202f])\d{3}(?P<more>(?P=mark)\d{3})*")
_GROUPED_WITH_DECIMALS = re.compile(
    r"(?P<whole>[-+]?[1-9]\d{0,2}(?P<mark>[,. '’\xa0\u202f])\d{3}(?:(?P=mark)\d{3})*)(?!(?P=mark))[,.](?P<part>\d+)"
)
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
_LEADING_ZERO = re.compile(r"0[0-9]")


class Notation(NamedTuple):
    """Says what a lone mark before three digits, as in `2.048` and `2,048`, is known to mean."""

    point_is_decimal: bool
    comma_is_thousands: bool


class NumberRange(NamedTuple):
    """Stands for `length` numbers from `start`, and builds none until they are wanted. One number is such a range."""

    start: Decimal
    length: int = 1
    step: Decimal = Decimal(1)
    multiplies: bool = False

    def numbers(self) -> Iterator[Decimal]:
        """Yields the numbers in order."""
        advance = _ARITHMETIC.multiply if self.multiplies else _ARITHMETIC.add
        number = self.start
        for _ in range(self.length):
            yield number
            number = advance(number, self.step)

    @property
    def has_fraction(self) -> bool:
        """Tells whether any of the numbers is not whole."""
        if self.multiplies:
            return not all(map(is_whole, self.numbers()))
        return not is_whole(self.start) or (self.length > 1 and not is_whole(self.step))


def is_whole(number: Decimal) -> bool:
    """Tells whether a number has no fraction."""
    return number == number.to_integral_value()


def parse_numbers(text: str, notation: Notation) -> NumberRange | None:
    """Returns the number or range that `text` spells, or None if it spells neither.

    Raises UsageError for one that could mean two things, is empty, cannot end or is past a limit.
    """
    first, dots, rest = text.translate(_TO_ASCII).partition("..")
    start = _parse_number(first, notation)
    if start is None or rest.startswith("."):
        return None
    if not dots:
        return NumberRange(start)
    last, *stepping = _STEP_MARK.split(rest.strip(), maxsplit=1)
    mark, step_text = stepping or ("+", "1")
    end, step = _parse_number(last, notation), _parse_number(step_text, notation)
    if end is None or step is None:
        return None
    if end < start:
        raise UsageError(f"the range {text} is empty. Put its smaller end first.")
    if not stepping and not (is_whole(start) and is_whole(end)):
        raise UsageError(f"the range {text} has a fraction, but no step. Give it one, as in {text}+0.1.")
    if mark == "*" and (start <= 0 or step <= 1):
        raise UsageError(f"the range {text} never ends. Start it above 0, and multiply by more than 1.")
    if step <= 0:
        raise UsageError(f"the range {text} never ends. Give it a step above 0.")
    with decimal.localcontext(_ARITHMETIC):
        steps = _count_factors(start, end, step) if mark == "*" else (end - start) / step
        length = int(min(steps, _TOO_LARGE)) + 1
    if length > MOST_POINTS:
        raise limit_error(f"the range {text}", length, "values", MOST_POINTS, "Give it a larger step, such as *2.")
    return NumberRange(start, length, step, multiplies=mark == "*")


def _count_factors(start: Decimal, end: Decimal, factor: Decimal) -> Decimal:
    """Returns how many times `start` can be multiplied by `factor` without passing `end`."""
    with decimal.localcontext() as rough:
        rough.prec = 40  # a logarithm with every digit is slow
        estimate = ((end / start).ln() / factor.ln()).to_integral_value()
    if estimate > 2 * MOST_POINTS or start * factor**estimate <= end:
        return estimate
    return estimate - 1


def _parse_number(text: str, notation: Notation) -> Decimal | None:
    text = text.strip()
    found = _NUMBER.fullmatch(_without_marks(text, notation))
    if not found:
        return None
    if _LEADING_ZERO.match(text):
        raise UsageError(
            f"{text!r} starts with a zero, so it may be the end of a number such as 1,{text}, which the comma has cut "
            "in two. Write each number without commas or leading zeros."
        )
    with decimal.localcontext(_ARITHMETIC):
        number = Decimal(found["base"])
        if found["suffix"]:
            number *= _SUFFIXES[found["suffix"]]
        elif found["power"]:
            number **= Decimal(found["power"])
    if number.is_nan():
        return None
    if number >= _TOO_LARGE:
        digits = number.adjusted() + 1 if number.is_finite() else _ARITHMETIC.Emax
        raise limit_error("the number", digits, "digits", MOST_DIGITS, "Give a smaller one.", number.is_finite())
    return number.copy_negate() if found["sign"] == "-" else number


def _without_marks(text: str, notation: Notation) -> str:
    """Returns a number without its thousands marks, and with a decimal point for a decimal comma.

    A lone mark before three digits may be either, and raises UsageError unless the notation decides it.
    """
    if found := _GROUPED_WITH_DECIMALS.fullmatch(text):
        return f"{found['whole'].replace(found['mark'], '')}.{found['part']}"
    if not (grouped := _GROUPED.fullmatch(text)):
        return text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text
    mark = grouped["mark"]
    if grouped["more"] or mark not in ",." or (mark == "," and notation.comma_is_thousands):
        return text.replace(mark, "")
    if mark == "." and notation.point_is_decimal:
        return text
    whole, fraction = text.replace(mark, ""), text.replace(mark, ".") + "0"
    raise UsageError(
        f"{text!r} could mean two numbers, since {mark!r} may mark thousands or decimals. "
        f"Write {whole}, or {fraction} if it has decimals."
    )
