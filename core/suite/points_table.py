"""Finds the header of a table of points, and matches its columns to axes, whatever kind of file it is from."""

import difflib
import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpubench.errors import UsageError
from gpubench.suite.value_text import ValueText

# This matches the start of a comment, and not the error that a spreadsheet shows for a formula.
COMMENT_START = re.compile(r"[ \t\ufeff]*(//|```|#(?!N/A|(REF|DIV/0|VALUE|NUM|NULL|SPILL|CALC|ERROR)!|NAME\?))")
_ROWS_SEARCHED_FOR_HEADER = 1000


class PointsFileRow(NamedTuple):
    """Holds the texts of one row's values."""

    where: str  # such as "shapes.csv, line 3"
    cells: dict[str, ValueText]  # keyed by axis, as the benchmark spells it


class TableRow(NamedTuple):
    """Holds a row of a table that is not blank."""

    number: int
    cells: list[str]
    is_comment: bool


class TableHeader(NamedTuple):
    """Holds the row that names a table's columns, and how many of them are axes."""

    row: TableRow
    axes_named: int

    @property
    def rank(self) -> tuple[bool, int]:
        """Returns what makes a header the likelier. A comment, as `numpy.savetxt` writes it, is the last resort."""
        return self.axes_named > 0 and not self.row.is_comment, self.axes_named

    def is_above(self, row: TableRow) -> bool:
        """Tells whether a row holds a point, and is not a title, a comment or the header again."""
        return row.number > self.row.number and not row.is_comment and row.cells != self.row.cells


def _fold_name(name: str) -> str:
    """Returns one spelling for names that differ only in case, spacing or quotes, such as `Head Dim` and `head_dim`."""
    bare = unicodedata.normalize("NFKC", name).strip("\ufeff#\"' \t")
    return re.sub(r"[\s_-]+", "_", bare.casefold())


class ColumnMatcher:
    """Matches the column names of one file to axes, and notes the columns that name none."""

    def __init__(self, axes: list[str]) -> None:
        self._axes = axes
        self._by_folded: dict[str, list[str]] = {}
        for axis in axes:
            self._by_folded.setdefault(_fold_name(axis), []).append(axis)
        self.ignored: dict[str, None] = {}  # a set that keeps its order

    def axes_named(self, column: str) -> list[str]:
        """Returns the axes that a column may mean, which are several if one benchmark has `N` and another `n`."""
        return self._by_folded.get(_fold_name(column), [])

    def places(self, header: Sequence[str], where: str) -> dict[str, int]:
        """Returns the place in `header` of each axis that it names. An exact spelling wins over a similar one."""
        places = {}
        for axis in self._axes:
            alike = [place for place, column in enumerate(header) if axis in self.axes_named(column)]
            found = [place for place in alike if header[place] == axis] or alike
            if len(found) > 1:
                raise UsageError(f"{where}: {axis} is named twice. Keep one.")
            if found and (header[found[0]] == axis or header[found[0]] not in self._axes):
                places[axis] = found[0]
        unset = {_fold_name(axis): axis for axis in self._axes if axis not in places}
        for place, column in enumerate(header):
            if not column or place in places.values():
                continue
            if near := difflib.get_close_matches(_fold_name(column), unset, n=1, cutoff=0.75):
                raise UsageError(f"{where}: {column!r} is no axis. Did you mean {unset[near[0]]}? If not, remove it.")
            self.ignored[column] = None
        if not places:
            raise UsageError(f"{where}: no axis is named. The axes are: {', '.join(self._axes) or 'none'}.")
        return places

    def find_header(self, rows: Iterable[TableRow]) -> TableHeader | None:
        """Returns the first row that names the most axes, or None if there are no rows."""
        headers = (
            TableHeader(row, sum(bool(self.axes_named(cell)) for cell in row.cells))
            for row in itertools.islice(rows, _ROWS_SEARCHED_FOR_HEADER)
        )
        return max(headers, key=lambda header: header.rank, default=None)


def cells_by_axis(row: TableRow, places: dict[str, int], where: str) -> dict[str, str]:
    """Returns a row's text for each axis. Raises UsageError if one is empty."""
    texts = {axis: row.cells[place] if place < len(row.cells) else "" for axis, place in places.items()}
    if empty := [axis for axis, text in texts.items() if not text]:
        raise UsageError(f"{where}: it has no value for {', '.join(empty)}. Fill it in, or remove the row.")
    return texts
