"""Reads the rows of a points file that is an Excel workbook."""

import contextlib
import datetime
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import openpyxl

from gpubench.errors import UsageError
from gpubench.limits import MOST_POINTS_FILE_BYTES, limit_error
from gpubench.suite.points_table import COMMENT_START, ColumnMatcher, PointsFileRow, TableRow, cells_by_axis
from gpubench.suite.value_text import ValueText

_EXCEL_ROWS = 2**20
_HIDDEN_ROW = re.compile(rb'<row [^<>]*hidden="(1|true)"')
_DATES = (datetime.date, datetime.time, datetime.timedelta)


class _Sheet(NamedTuple):
    """Holds one sheet twice, since openpyxl gives either a formula or the value that was stored for it."""

    values: Any
    formulas: Any

    def rows(self) -> Iterator[tuple[TableRow, tuple[Any, ...]]]:
        """Yields each row that is not blank, with its cells. A formula that has no stored value stands for itself."""
        for sheet in self:
            sheet.reset_dimensions()  # some writers state a wrong size
        both = itertools.islice(zip(self.values.iter_rows(), self.formulas.iter_rows(), strict=True), _EXCEL_ROWS)
        for number, (values, formulas) in enumerate(both, 1):
            cells = tuple(map(_value_or_formula, values, formulas))
            texts = ["" if cell.value is None else str(cell.value).strip() for cell in cells]
            if any(texts):
                yield TableRow(number, texts, bool(COMMENT_START.match(texts[0]))), cells


def workbook_rows(name: str, data: bytes, columns: ColumnMatcher, notices: list[str]) -> Iterator[PointsFileRow]:
    """Yields the rows of the one visible sheet that has points, and adds to `notices`."""
    with _reading(name):
        _check_archive(name, data, notices)
        values, formulas = (
            openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=data_only, keep_links=False)
            for data_only in (True, False)
        )
        sheets = [_Sheet(one, formulas[one.title]) for one in values.worksheets if one.sheet_state == "visible"]
        headers = {one: header for one in sheets if (header := columns.find_header(row for row, _ in one.rows()))}
        with_axes = [sheet for sheet, header in headers.items() if header.axes_named]
        with_points = [sheet for sheet in with_axes if any(headers[sheet].is_above(row) for row, _ in sheet.rows())]
        if len(with_points) > 1:
            titles = ", ".join(repr(sheet.values.title) for sheet in with_points)
            raise UsageError(f"{name} has points on several sheets: {titles}. Hide or delete all but one.")
        if not headers:
            return
        sheet = (with_points or with_axes or list(headers))[0]
        header, sheet_name = headers[sheet], f"{name}, sheet {sheet.values.title!r}"
        places = columns.places(header.row.cells, f"{sheet_name}, row {header.row.number}")
        for row, cells in sheet.rows():
            if header.is_above(row):
                where = f"{sheet_name}, row {row.number}"
                texts = cells_by_axis(row, places, where)
                yield PointsFileRow(
                    where, {axis: _value_text(cells[places[axis]], texts[axis], where) for axis in texts}
                )


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    """Turns any exception in the block into a UsageError, since a damaged workbook raises nearly every kind."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # they tell what would be lost in saving it
            yield
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"{name} is damaged, or is no .xlsx workbook ({error}). Save it as .xlsx or CSV.") from error


def _check_archive(name: str, data: bytes, notices: list[str]) -> None:
    """Refuses a workbook that unpacks to too much, and notes hidden rows, which openpyxl's streaming does not show."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > MOST_POINTS_FILE_BYTES:
            raise limit_error(name, unpacked, "bytes once unpacked", MOST_POINTS_FILE_BYTES, "Save its sheet as CSV.")
        sheets = [member for member in archive.namelist() if member.startswith("xl/worksheets/")]
        if any(_HIDDEN_ROW.search(archive.read(member)) for member in sheets):
            notices.append("The points file has hidden or filtered rows. They are read like the others.")


def _value_or_formula(value: Any, formula: Any) -> Any:
    """Returns the cell with its stored value, unless it has none. A formula's value may be an empty string."""
    return formula if value.value is None and value.data_type != "str" else value


def _value_text(cell: Any, text: str, where: str) -> ValueText:
    """Returns what a cell holds. Raises UsageError if that cannot be what was meant."""
    if cell.data_type == "f":
        raise UsageError(
            f"{where}: the formula in {cell.coordinate} has no stored value. "
            "Open the workbook in a spreadsheet program and save it, or type the value."
        )
    if cell.data_type == "e":
        raise UsageError(f"{where}: {cell.coordinate} shows the error {text}. Correct it.")
    if isinstance(cell.value, _DATES):
        raise UsageError(
            f"{where}: {cell.coordinate} is the date or time {text}, which a spreadsheet makes of text such as 1/2. "
            "Format the cell as text or a number, and type it again."
        )
    return ValueText(text, is_typed=isinstance(cell.value, int | float))
