"""What is past a limit is refused with the count and the limit, before it is read or built."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import make_result, make_run

import gpubench
from gpubench import limits
from gpubench.errors import UsageError
from gpubench.records.settings import Settings
from gpubench.storage.runfile import read_run_or_export, run_file_bytes
from gpubench.suite import points_file
from gpubench.suite.points_file import read_points
from gpubench.suite.selection import select_points
from gpubench.tensor_files.sources import check_source


def made(name, points=None, **axes):
    benchmark = gpubench.benchmark(points, **axes)(lambda **values: None)
    benchmark.name = name
    return benchmark


def test_a_trillion_points_are_refused_in_little_memory():
    code = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
import gpubench
gpubench.benchmark(**dict.fromkeys("abcdef", range(100)))(lambda **axes: None).points()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "has 1,000,000,000,000 points, and the limit is 1,000,000" in done.stderr


@pytest.mark.parametrize(
    ("values", "count"),
    [(range(10**12), "1,000,000,000,000"), (range(10**40), "at least 1,0"), (itertools.count(), "at least 1,000,001")],
)
def test_a_huge_axis_is_refused_unless_an_option_narrows_the_run(values, count):
    huge, small = made("huge", n=values), made("small", m=[1])
    with pytest.raises(UsageError, match=f"huge has {count}.* points, and the limit is 1,000,000"):
        gpubench.measure(huge, device="cpu")
    assert [point.params for point in select_points([huge], Settings(params={"n": ["4k"]}))] == [{"n": 4096}]
    assert [point.params for point in select_points([huge, small], Settings(keywords=["small"]))] == [{"m": 1}]


def test_endless_listed_points_are_refused():
    with pytest.raises(UsageError, match="at least 1,000,001 points"):
        made("endless", itertools.repeat({"n": 1})).points()


def test_benchmarks_are_counted_together():
    with pytest.raises(UsageError, match=r"the run has 1,100,000 points.* axes of b "):
        select_points([made("a", n=range(500_000)), made("b", n=range(600_000))], Settings())


def test_rows_are_counted_with_their_ranges_and_after_the_options(tmp_path):
    (tmp_path / "a.csv").write_text("n\n" + "".join(f"{start}..{start + 999_999}\n" for start in range(2000)))
    rows = read_points(tmp_path / "a.csv", ["n"]).rows
    benchmark = made("listed", [{"n": n} for n in range(2000)], m=range(1000))
    with pytest.raises(UsageError, match="2,000,000,000,000 points"):
        select_points([benchmark], Settings(), rows=rows)
    assert len(select_points([benchmark], Settings(params={"n": ["1"]}), rows=rows)) == 1000


def test_too_many_rows_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(points_file, "MOST_POINTS", 2)
    (tmp_path / "a.csv").write_text("n\n1\n2\n3\n4")
    with pytest.raises(UsageError, match="at least 3 rows, and the limit is 2"):
        read_points(tmp_path / "a.csv", ["n"])


@pytest.mark.parametrize(
    ("name", "read", "limit"),
    [
        ("a.csv", lambda path: read_points(path, ["n"]), limits.MOST_POINTS_FILE_BYTES),
        ("a.jsonl", read_run_or_export, limits.MOST_RUN_FILE_BYTES),
        ("a.index.json", check_source, limits.MOST_INDEX_BYTES),
        ("capture.json", check_source, limits.MOST_INDEX_BYTES),
    ],
)
def test_a_file_that_is_too_large_or_too_deep_is_refused(name, read, limit, tmp_path):
    (tmp_path / name).write_text('{"n": ' + "[" * 5000 + "]" * 5000 + "}")
    with pytest.raises(UsageError, match="5,001 levels of nesting, and the limit is 100"):
        read(tmp_path / name)
    os.truncate(tmp_path / name, limit + 1)
    with pytest.raises(UsageError, match=f"has {limit + 1:,} bytes, and the limit is {limit:,}"):
        read(tmp_path / name)


def test_only_brackets_outside_text_count_as_nesting(tmp_path):
    run = make_run(make_result(params={"n": "NESTED"}, message='\\"' + "[" * 500))
    (tmp_path / "a").write_bytes(run_file_bytes(run))
    assert read_run_or_export(tmp_path / "a").run == run
    (tmp_path / "a").write_bytes(run_file_bytes(run).replace(b'"NESTED"', b"[" * 5000 + b"]" * 5000))
    with pytest.raises(UsageError, match="a:2 has 5,002 levels of nesting"):
        read_run_or_export(tmp_path / "a")


def test_a_device_and_a_long_pipe_are_refused():
    with pytest.raises(UsageError, match="is a device"):
        read_run_or_export(Path("/dev/zero"))
    reading, writing = os.pipe()
    os.write(writing, b"123")
    os.close(writing)
    with open(reading), pytest.raises(UsageError, match="at least 3 bytes, and the limit is 2"):
        limits.read_limited(Path(f"/dev/fd/{reading}"), 2, "")
