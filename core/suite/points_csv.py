"""Reads the rows of a points file in CSV or TSV, with whichever delimiter it has."""

import csv
import io
import itertools
from collections.abc import Iterator

from gpubench.errors import UsageError
from gpubench.suite.points_table import COMMENT_START, ColumnMatcher, PointsFileRow, TableRow, cells_by_axis
from gpubench.suite.value_text import ValueText

_DELIMITERS = ",;\t|"


def csv_rows(name: str, text: str, columns: ColumnMatcher) -> Iterator[PointsFileRow]:
    """Yields the rows below the header. The delimiter is the one under which the header names the most axes."""
    headers = {one: header for one in _DELIMITERS if (header := columns.find_header(_split(name, text, one)))}
    if not headers:
        return
    delimiter = max(headers, key=lambda candidate: headers[candidate].rank)
    header = headers[delimiter]
    width = len(header.row.cells)
    places = columns.places(header.row.cells, f"{name}, line {header.row.number}")
    for row in filter(header.is_above, _split(name, text, delimiter)):
        where = f"{name}, line {row.number}"
        if any(row.cells[width:]):
            raise UsageError(
                f"{where}: it has more cells than the header on line {header.row.number}. "
                f"Put quotes around a value that holds {delimiter!r}."
            )
        if width > 1 and any("\n" in cell and cell.count(delimiter) >= width - 1 for cell in row.cells):
            raise UsageError(f"{where}: a quote is not closed, and takes in the next line. Close it.")
        texts = cells_by_axis(row, places, where)
        yield PointsFileRow(where, {axis: ValueText(cell, delimiter) for axis, cell in texts.items()})


def _split(name: str, text: str, delimiter: str) -> Iterator[TableRow]:
    """Yields each row that is not blank, numbered by the line on which it starts."""
    lines = io.StringIO(text)
    number = 1
    for line in lines:
        is_comment = bool(COMMENT_START.match(line))
        # A quoted cell may go on in the next lines, but a quote in a comment must not take them in.
        source = [line] if is_comment else itertools.chain([line], lines)
        reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True)
        try:
            # Files that were joined have byte-order marks inside, and DOS ends a file with Ctrl-Z.
            cells = [cell.strip().strip("\ufeff\x1a") for cell in next(reader)]
        except csv.Error as error:
            raise UsageError(f"{name}, line {number}: {error}. Save it as CSV, TSV or JSON.") from error
        if any(cells):
            is_quoted_comment = bool(COMMENT_START.match(cells[0])) and not any(cells[1:])  # as a spreadsheet saves one
            yield TableRow(number, cells, is_comment or is_quoted_comment)
        number += reader.line_num
