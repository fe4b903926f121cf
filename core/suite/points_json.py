"""Reads the rows of a points file in JSON or JSON Lines."""

import json
import re
from collections.abc import Iterator
from typing import Any

from gpubench.errors import UsageError
from gpubench.limits import check_nesting
from gpubench.suite.points_table import ColumnMatcher, PointsFileRow
from gpubench.suite.value_text import ValueText

_JSON_START = re.compile(r"\s*(\{\s*[\"'}]|\[\s*([\[{\]]|$))")
_COMMENT = re.compile(r"^[ \t]*(//|#|```).*", re.MULTILINE)  # no line of JSON starts so
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff\x1a]*")  # joined files have byte-order marks inside, and DOS adds Ctrl-Z


def is_json(text: str) -> bool:
    """Tells whether the text starts as JSON does, after any comments."""
    return bool(_JSON_START.match(_COMMENT.sub("", text)))


def json_rows(name: str, text: str, columns: ColumnMatcher) -> Iterator[PointsFileRow]:
    """Yields a row for each object."""
    places_by_keys: dict[tuple[str, ...], dict[str, int]] = {}
    for where, point in _points(name, _COMMENT.sub("", text), columns):
        if not isinstance(point, dict):
            raise UsageError(f'{where}: a point must be an object, such as {{"n": 1024}}.')
        keys, values = tuple(key.strip() for key in point), list(point.values())
        if keys not in places_by_keys:
            places_by_keys[keys] = columns.places(keys, where)
        yield PointsFileRow(where, {axis: _value_text(values[place]) for axis, place in places_by_keys[keys].items()})


def _points(name: str, text: str, columns: ColumnMatcher) -> Iterator[tuple[str, Any]]:
    """Yields each point with its place in the file.

    The text holds objects one after another, in a list or not, or an object that holds a list of them.
    """
    check_nesting(name, text.encode(errors="replace"))
    decoder = json.JSONDecoder(object_pairs_hook=_dict_without_repeats)
    in_list = text.lstrip().startswith("[")
    ending = "]" if in_list else ""
    position = text.index("[") + 1 if in_list else 0
    line, counted_to = 1, 0
    while True:
        position += len(_BETWEEN_VALUES.match(text, position)[0])  # type: ignore[index]
        if text[position : position + 1] in ("", "]") and text[position:].strip() == ending:
            return
        line += text.count("\n", counted_to, position)
        counted_to = position
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise UsageError(f"{name}, line {error.lineno}: this is not JSON ({error.msg}). Correct it.") from None
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{name}, line {line}: {error}. Correct it.") from None
        if (key := _key_of_points(value, columns)) is None:
            yield f"{name}, line {line}", value
        else:
            for number, item in enumerate(value[key], 1):
                yield f"{name}, item {number} of {key}", item


def _key_of_points(value: Any, columns: ColumnMatcher) -> str | None:
    """Returns the key of an object's one list of objects, unless the object is itself a point."""
    if not isinstance(value, dict) or any(map(columns.axes_named, value)):
        return None
    lists = [key for key, item in value.items() if item and isinstance(item, list) and isinstance(item[0], dict)]
    return lists[0] if len(lists) == 1 else None


def _dict_without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("an object has a key twice")
    return found


def _value_text(value: object) -> ValueText:
    return ValueText(value.strip()) if isinstance(value, str) else ValueText(repr(value), is_typed=True)
