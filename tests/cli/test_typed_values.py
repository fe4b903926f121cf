"""The options of `run` take what people type and pipe, or refuse it with a message."""

import os
from pathlib import Path

import pytest
from cli_helpers import call, said


@pytest.fixture(autouse=True)
def bench(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("bench.py").write_text("import gpubench\n@gpubench.benchmark(m=[1], n=[1])\ndef f(m, n): return lambda: 0\n")


def test_piped_points_and_a_huge_number_reach_the_worker():
    reading, writing = os.pipe()
    os.write(writing, b"n\n4k\n2.5\n")
    os.close(writing)
    with open(reading):
        done = call("run", "bench.py", "--list", "--points", f"/dev/fd/{reading}", "-p", "m=1e20")
    assert f"m={10**20} n=4096" in said(done)
    assert "The axis n has integers, but 2.5 gives it a fraction" in said(done)


@pytest.mark.parametrize(
    ("options", "message"),
    [(["-p", "m=\udcff"], "not UTF-8"), (["-k", "\udcff"], "not UTF-8"), (["--samples", "9" * 30], "over the limit")],
)
def test_an_option_that_cannot_be_stored_is_refused(options, message):
    assert message in said(call("run", "bench.py", *options, status=2))


def test_a_file_behind_a_descriptor_is_not_written_over():
    Path("shapes.csv").write_text("n\n1\n")
    with open("shapes.csv") as file:
        done = call("run", "bench.py", "--points", f"/dev/fd/{file.fileno()}", "-o", "shapes.csv", status=2)
    assert "is being read" in said(done)


@pytest.mark.parametrize("options", [["--list"], ["--device", "cpu", "--samples", "1", "--budget", "0.01"]])
def test_a_fraction_for_a_script_gets_its_notice(options):
    Path("script.py").write_text(
        "from triton.testing import Benchmark, do_bench, perf_report\n"
        "@perf_report(Benchmark(['n'], [1], 'line', ['a'], ['a'], 'sweep', {}))\n"
        "def sweep(n, line): return do_bench(int)\n"
    )
    assert said(call("run", "script.py", "-p", "n=2.5", *options)).count("2.5 gives it a fraction") == 1
