"""Reads the points of `--points FILE`, as people and spreadsheets save them. The content tells the format."""

import io
import itertools
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from gpubench.errors import UsageError
from gpubench.limits import MOST_POINTS, MOST_POINTS_FILE_BYTES, limit_error, read_limited
from gpubench.suite.points_csv import csv_rows
from gpubench.suite.points_json import is_json, json_rows
from gpubench.suite.points_table import ColumnMatcher, PointsFileRow
from gpubench.text import printable

_XLSX_START = b"PK\x03\x04"
_XLS_START = b"\xd0\xcf\x11\xe0"  # and that of an .xlsx with a password
_FEWER_ROWS = "Split it, or write ranges such as 128..8192*2."


class PointsFile(NamedTuple):
    """Holds what was read from a points file."""

    rows: list[PointsFileRow]
    notices: list[str]


def read_points(path: str | os.PathLike[str], axes: Iterable[str]) -> PointsFile:
    """Reads the file's rows, and matches their columns to `axes`. A fault raises a UsageError that names its line."""
    columns = ColumnMatcher(list(dict.fromkeys(axes)))
    notices: list[str] = []
    found = _rows(os.fspath(path), read_points_bytes(Path(path)), columns, notices)
    rows = list(itertools.islice(found, MOST_POINTS + 1))
    if len(rows) > MOST_POINTS:
        raise limit_error(path, len(rows), "rows", MOST_POINTS, _FEWER_ROWS, is_exact=False)
    if not rows:
        raise UsageError(f"{path} has no points. Give it a header that names axes, and then one row for each point.")
    if columns.ignored:
        ignored = printable(", ".join(columns.ignored))
        notices.append(f"These columns of the points file name no axis, and are ignored: {ignored}.")
    return PointsFile(rows, notices)


def read_points_bytes(path: Path) -> bytes:
    """Returns the content of a points file or pipe, or raises UsageError."""
    try:
        return read_limited(path, MOST_POINTS_FILE_BYTES, _FEWER_ROWS)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Check the path given to --points.") from error


def _rows(name: str, data: bytes, columns: ColumnMatcher, notices: list[str]) -> Iterator[PointsFileRow]:
    if data.startswith(_XLS_START):
        raise UsageError(f"{name} is an .xls workbook, or has a password. Save it as .xlsx or CSV, without one.")
    if data.startswith(_XLSX_START):
        from gpubench.suite.points_workbook import workbook_rows  # openpyxl is slow to import

        return workbook_rows(name, data, columns, notices)
    text = _decode(name, data)
    return json_rows(name, text, columns) if is_json(text) else csv_rows(name, text, columns)


def _decode(name: str, data: bytes) -> str:
    """Returns the text of a file in UTF-8 or UTF-16, with its line ends as `\\n`."""
    try:
        # No one codec reads both UTF-8 and UTF-16, so the standard library names the codec, as in `json.loads`.
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{name}, line {line}: this is not UTF-8 or UTF-16 text. Save it as CSV UTF-8.") from error
