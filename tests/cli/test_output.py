"""Tests what the commands that read stored runs print, write and refuse alike."""

import os
from pathlib import Path

import pytest
from cli_helpers import call, said, store
from helpers import make_result, make_run

from gpubench.cli.show import show_run
from gpubench.errors import UsageError

pytestmark = pytest.mark.usefixtures("two_runs")


@pytest.mark.parametrize("output_format", ["table", "markdown", "json", "csv"])
def test_a_cut_file_gives_what_it_holds_and_says_so(output_format):
    store("old.jsonl", make_run(make_result("kept"), make_result(params={"n": 2}), points=2))
    Path("cut.jsonl").write_bytes(Path("old.jsonl").read_bytes()[:-20])
    for arguments, status in ((["report"], 0), (["compare", "--fail-above", "5", "old.jsonl"], 1)):
        text = said(call(*arguments, "cut.jsonl", "--format", output_format, status=status))
        assert "kept" in text
        assert "cut short: its last line is incomplete, and it holds 1 of 2 points" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("report old.jsonl -o link.jsonl", "is being read"),
        ("report old.jsonl --trace old.jsonl", "is being read"),
        ("compare old.jsonl new.jsonl -o link.json", "is being read"),
        ("report old.jsonl new.jsonl -o x.jsonl", "holds one run"),
        ("report old.jsonl --baseline gon", "Did you mean gone?"),
        ("report old.jsonl --trace t.json", "no timeline"),
        ("report missing.jsonl", "cannot read"),
        ("report .", "cannot read"),
        ("report newer.json", "Upgrade gpubench"),
        ("report cut.json", "not whole JSON"),
        ("compare old.jsonl other.json", "not a run file"),
        ("compare old.jsonl", "name two runs"),
        ("compare old.jsonl new.jsonl --fail-above nan", "not a percentage"),
    ],
)
def test_refusals_lose_nothing(arguments, message):
    for link in ("link.jsonl", "link.json"):
        os.link("old.jsonl", link)
    Path("newer.json").write_text('{\n"version": 2, "environment": {}}')
    Path("cut.json").write_text('{\n  "version": 1,\n  "env')
    Path("other.json").write_text('{"rows": []}')
    before = Path("old.jsonl").read_bytes()
    assert message in said(call(*arguments.split(), status=2))
    assert Path("old.jsonl").read_bytes() == before


@pytest.mark.parametrize("arguments", [("report", "old.jsonl"), ("compare", "old.jsonl", "new.jsonl")])
def test_nothing_heavy_is_imported(project, arguments):
    done = project.gpubench(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "msgspec" in imported
    assert not imported & {"torch", "triton", "numpy", "matplotlib", "jinja2"}
    assert max(map(len, done.stdout.splitlines())) <= 80


def test_results_are_printed_even_if_a_file_cannot_be_written(capsys):
    with pytest.raises(UsageError, match="cannot write"):
        show_run(make_run(make_result("kept")), None, "csv", [Path("old.jsonl/out.csv"), Path("other.csv")])
    assert "kept" in capsys.readouterr().out
    assert "kept" in Path("other.csv").read_text()


def test_a_path_is_refused_before_any_is_written():
    assert "cannot be written to" in said(call("report", "old.jsonl", "-oa.csv", "-oold.jsonl/b.csv", status=2))
    assert not Path("a.csv").exists()
