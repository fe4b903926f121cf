"""Points files are read as people and spreadsheets save them, and a fault names its line."""

import csv
import datetime
import io
import json
import zipfile

import openpyxl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gpubench
from gpubench.errors import UsageError
from gpubench.records.settings import Settings
from gpubench.suite.points_file import read_points
from gpubench.suite.selection import select_points

AXES = {"n": [1], "drop_rate": [0.1], "dtype": [torch.float32], "tile": [(1, 1)]}
POINTS = [{"n": 4096, "drop_rate": 0.5, "dtype": torch.bfloat16}, {"n": 16384, "drop_rate": 0, "dtype": torch.half}]
CLEAN = "n,drop_rate,dtype\n4096,0.5,bfloat16\n16384,0,float16\n"
OBJECTS = [
    '{"N": 4096.0, "drop_rate": 0.5, "dtype": "bf16"}',
    '{"n": "16384", "drop_rate": 0, "dtype": "torch.float16"}',
]


def points(tmp_path, content):
    """Returns the values that the file gives, for the axes that it names."""
    path = tmp_path / "points"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    rows = read_points(path, AXES).rows
    selected = select_points([gpubench.benchmark(**AXES)(lambda **axes: None)], Settings(), rows=rows)
    return [{axis: point.choices[axis].value for axis in rows[0].cells} for point in selected]


def workbook(*sheets, change=lambda book: None):
    """Returns the bytes of an .xlsx file with these sheets, each a list of rows."""
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    change(book)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def edited(content, old, new):
    """Returns a workbook with some of its XML replaced, since openpyxl cannot write a formula's value."""
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(stream := io.BytesIO(), "w", 8) as target:
        for name in source.namelist():
            target.writestr(
                name, source.read(name).replace(b"<v />", b"<v/>").replace(b"<v></v>", b"<v/>").replace(old, new)
            )
    return stream.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be")),
        *(CLEAN.replace(",", delimiter) for delimiter in (";", "\t", " , ", "|")),
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n", ",\n,,\n", "\n# remark\n")),
        *(CLEAN.replace("\n", f"\n{comment}\n") for comment in ("# a, b, c, d", "#1,0,half", '# a,"b', '"# a, b",,')),
        "# n, dtype, drop_rate, tile\n" + CLEAN,
        "# " + CLEAN,
        "[draft] Shapes, by n\nn\n\n" + CLEAN,
        "sep=;\nN;Drop Rate;DTYPE\n4096,0;0,5;BF16\n16 384;0;fp16\n",
        ',n,drop_rate,dtype,note\n0,"4,096",.5,bf16,"a, b"\n,n,drop_rate,dtype,note\n1,16384.0,0,half\n',
        "\n\n".join(OBJECTS),
        "// shapes\n" + "\n".join(OBJECTS),
        f"[\n{','.join(OBJECTS)}\n]\n".encode("utf-16"),
        f'{{"model": "a", "points": [{",".join(OBJECTS)}]}}',
    ],
)
def test_files_as_people_save_them(content, tmp_path):
    found = points(tmp_path, content)
    assert found == POINTS
    assert [type(point["n"]) for point in found] == [int, int]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no points"),
        ("n\n", "has no points"),
        (b"PK\x03\x04\x14\x00", "is no .xlsx workbook"),
        (b"\xd0\xcf\x11\xe0", "is an .xls workbook"),
        ("n\tdtype\n2.048\tbf16", "line 2: '2.048' could mean two numbers"),
        ("n,dtype\n16.000,bf16", "line 2: '16.000' could mean two numbers"),
        ("n\n2.048", "line 2: '2.048' could mean two numbers"),
        ('{"n": "2.048"}', "line 1: '2.048' could mean two numbers"),
        ("n,drop_rate\n1,000", "line 2: '000' starts with a zero"),
        ("n\n8..1", "line 2: the range 8..1 is empty"),
        ('{"dtype": null}', "line 1: null is no value for dtype"),
        ('{"n": NaN}', "line 1: 'nan' is no value"),
        pytest.param("[" * 5000, "5,000 levels of nesting, and the limit is 100", id="nesting"),
        ("1,2\n3,4", "line 1: no axis is named. The axes are: n, "),
        ("title\nn,dtpye\n1,bf16", "line 2: 'dtpye' is no axis. Did you mean dtype"),
        ("n,n\n1,2", "line 1: n is named twice"),
        ("n,dtype\n\n1,\n", "line 3: it has no value for dtype"),
        ("n,tile\n1,(2, 2)", "line 2: it has more cells"),
        ("n,dtype\n1,bf16\n#REF!,bf16", "line 3: '#REF!' is no value for n"),
        ('n,note\n1,"open\n2,b', "line 2: a quote is not closed"),
        ("n;dtype\n4.096;bf16", "line 2: '4.096' could mean two numbers"),
        (b"n,note\n1,\xe9t\xe9", "line 2: this is not UTF-8"),
        ('{"n": 1}\n{"n": 2', "line 2: this is not JSON"),
        ('[{"n": 1},\n{"n": 2}', "line 2: this is not JSON"),
        ('[{"n": 1},\n3]', "line 2: a point must be an object"),
        ('{"n": 1, "n": 2}', "line 1: an object has a key twice"),
    ],
)
def test_messages_name_line_and_cause(content, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        points(tmp_path, content)


@pytest.mark.parametrize("content", ["tile;n\n64,128;1", '{"tile": [64, 128], "n": 1}'])
def test_a_cell_may_hold_a_tuple(content, tmp_path):
    assert points(tmp_path, content) == [{"tile": (64, 128), "n": 1}]


def test_axes_may_differ_only_in_case_and_other_columns_are_reported(tmp_path):
    (tmp_path / "a").write_text("m,M,layer\n1,2,q")
    found = read_points(tmp_path / "a", ["M", "m"])
    assert {axis: cell.text for axis, cell in found.rows[0].cells.items()} == {"m": "1", "M": "2"}
    assert found.notices == ["These columns of the points file name no axis, and are ignored: layer."]


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("n\tdrop_rate\n1k..4k*2\t2.048\n2**3\t1", [(1024, 2.048), (2048, 2.048), (4096, 2.048), (8, 1)]),
        ('n,drop_rate\n"4,096.00","1.024,5"', [(4096, 1024.5)]),
        ('{"n": 2.048}\n{"n": "1..2"}', [(2.048,), (1,), (2,)]),
    ],
)
def test_cells_hold_numbers_and_ranges(content, values, tmp_path):
    assert [tuple(point.values()) for point in points(tmp_path, content)] == values


def test_a_workbook_is_read_from_its_one_visible_sheet_of_points(tmp_path):
    table = [["Shapes"], [], ["N", "Drop Rate", "dtype", "day"], ["=2^12", "0.5", "bf16", datetime.date(2020, 1, 2)]]
    table += [[], ["# slow", 1], [16384.0, 0, "half", "=1+1"]]

    def hide(book):
        book.worksheets[-1].sheet_state = "hidden"
        book.worksheets[-2].row_dimensions[7].hidden = True

    content = workbook([["notes"]], table, [["n"], [1]], change=hide)
    assert points(tmp_path, edited(content, b"2^12</f><v/>", b"2^12</f><v>4096</v>")) == POINTS
    assert "hidden or filtered rows" in read_points(tmp_path / "points", AXES).notices[0]


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ([[["n"], ["=2^12"]]], "row 2: the formula in A2 has no stored value"),
        ([[["n"], [datetime.date(2020, 1, 2)]]], "A2 is the date or time"),
        ([[["n"], ["#DIV/0!"]]], "A2 shows the error #DIV/0!"),
        ([[["n"], ["2.048"]]], "could mean two numbers"),
        ([[["n", "dtype"], [1]]], "row 2: it has no value for dtype"),
        ([[["n"], [1]], [["n"], [2]]], "several sheets: 'Sheet1', 'Sheet2'"),
        ([[["size"], [1]]], "no axis is named"),
        ([], "has no points"),
    ],
)
def test_messages_about_a_workbook_name_cell_and_cause(sheets, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        points(tmp_path, workbook(*sheets))


def test_a_workbook_that_unpacks_to_too_much_is_refused(tmp_path):
    with pytest.raises(UsageError, match="bytes once unpacked, and the limit is 67,108,864"):
        points(tmp_path, edited(workbook(), b"<sheetData", b" " * 2**26 + b"<sheetData"))


@given(st.lists(st.sampled_from([*'n12,;\t\n\r"#[]{}:.\0', "dtype", '"n"', "..", "1e99", "\\ud800"]), max_size=14))
def test_any_file_gives_points_or_a_message_that_names_it(tmp_path_factory, pieces):
    for start in ("", "n\n", '{"n":'):
        try:
            assert points(tmp_path_factory.getbasetemp(), start + "".join(pieces))
        except UsageError as error:
            assert "points" in str(error)


@given(
    rows=st.lists(st.tuples(st.integers(0, 10**12), st.text("ab,;\t|\"' é")), min_size=1, unique_by=lambda row: row[0]),
    delimiter=st.sampled_from([",", ";", "\t", None]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_whatever_a_writer_saves_is_read_back(rows, delimiter, encoding, tmp_path_factory):
    text = io.StringIO()
    if delimiter is None:
        json.dump([{"n": n, "note": note} for n, note in rows], text, indent=1)
    else:
        csv.writer(text, delimiter=delimiter).writerows([("n", "note"), *rows])
    assert points(tmp_path_factory.getbasetemp(), text.getvalue().encode(encoding)) == [{"n": n} for n, _ in rows]
