"""Tests that a run writes over nothing that it reads, and that one run is never of two programs."""

import json
import os

import pytest
from helpers import codes

QUICK = ("--device", "cpu", "--samples", "3", "--budget", "0.01")
BENCHMARK = """
    import json, pathlib, gpubench, kernels

    @gpubench.benchmark(n=json.loads(pathlib.Path("sizes.json").read_text()))
    def job(n):
        import lazy
        if n == 2:
            open("late.csv").close()
        return kernels.call
"""
FILES = {
    "bench.py": BENCHMARK,
    "kernels.py": "def call(): pass",
    "lazy.py": "",
    "unused.py": "",
    "script.py": "raise SystemExit('it was started')",
    "sizes.json": "[1, 2]",
    "late.csv": "mine",
    "shapes.csv": "n\n1\n",
    "points.jsonl": '{"n": 1}\n',
    "points.old.jsonl": '{"n": 1}\n',
}


def write_files(project):
    for name, source in FILES.items():
        project.write(name, source)
    return project


def contents(project):
    return {path.name: path.read_bytes() for path in project.root.iterdir() if path.is_file()}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("run bench.py --points shapes.csv -o shapes.csv", "shapes.csv is being read"),
        ("run bench.py --points shapes.csv -o link.csv --list", "link.csv is being read as"),
        ("run bench.py --points points.jsonl -o points.jsonl", "points.jsonl is being read"),
        ("run bench.py --points points.old.jsonl -o points.jsonl --against HEAD", "points.old.jsonl is being read"),
        ("sanitize bench.py --points shapes.csv -o shapes.csv", "shapes.csv is being read"),
        ("run bench.py --trace bench.py", "over the Python file bench.py"),
        ("run bench.py --trace lazy.py", "over the Python file lazy.py"),
        ("run . -o bench.md", "bench.md is being read as"),
        ("run script.py -o sizes.json -- --sizes=sizes.json", "sizes.json is being read"),
        ("run bench.py -o new.json --trace new.json", "for two outputs"),
        ("run bench.py --trace shapes.csv/trace.json", "cannot be written to"),
        ("run bench.py -o sizes.json", "sizes.json is being read"),
    ],
)
def test_a_run_that_would_lose_a_file_is_refused_before_any_work(project, arguments, said):
    write_files(project)
    os.symlink("shapes.csv", project.root / "link.csv")
    os.link(project.root / "bench.py", project.root / "bench.md")
    before = contents(project)
    done = project.gpubench(*arguments.split())
    assert done.returncode == 2
    assert said in done.stderr
    assert contents(project) == before
    assert not (project.root / ".gpubench").exists()


@pytest.mark.parametrize("command", ["inputs weights", "run bench.py --inputs weights"])
def test_the_files_of_a_source_of_tensors_are_not_written_over(project, command):
    import torch
    from safetensors.torch import save_file

    write_files(project)
    index = project.write("weights/model.safetensors.index.json", '{"weight_map": {"w": "a.safetensors"}}')
    save_file({"w": torch.ones(1)}, index.with_name("a.safetensors"))
    done = project.gpubench(*command.split(), "-o", index)
    assert (done.returncode, "is being read" in done.stderr) == (2, True)
    assert "weight_map" in index.read_text()


def test_an_export_that_a_set_up_reads_is_not_written_and_the_results_are_shown(project):
    done = write_files(project).gpubench("run", "bench.py", *QUICK, "-o", "late.csv")
    assert (done.returncode, "late.csv is being read" in done.stderr) == (2, True)
    assert "n=1" in done.stdout
    assert (project.root / "late.csv").read_text() == "mine"


def test_a_run_file_that_a_set_up_reads_is_put_back_and_the_results_are_kept(project):
    write_files(project).write("bench.py", BENCHMARK.replace("late.csv", "points.jsonl"))
    done = project.gpubench("run", "bench.py", *QUICK, "-o", "points.jsonl")
    assert (done.returncode, "points.jsonl is being read" in done.stderr) == (2, True)
    assert (project.root / "points.jsonl").read_text() == FILES["points.jsonl"]
    (kept,) = project.root.glob(".gpubench/*.jsonl")
    assert kept.name in done.stderr
    assert json.loads(kept.read_text().splitlines()[1])["params"] == {"n": 1}


def test_numpy_is_seen_to_read_and_open_stays_a_plain_function(project):
    source = """
        import numpy, gpubench

        class Reader:
            opener = open

        Reader().opener("sizes.json").close()

        @gpubench.benchmark(n=numpy.loadtxt("shapes.csv", skiprows=1, ndmin=1).tolist())
        def job(n):
            return int
    """
    write_files(project).write("bench.py", source)
    assert "shapes.csv is being read" in project.gpubench("run", "bench.py", *QUICK, "-o", "shapes.csv").stderr
    assert (project.root / "shapes.csv").read_text() == FILES["shapes.csv"]


@pytest.fixture(scope="module")
def cut_run(shared_project):
    """Returns the lines of a run file that lacks its second point."""
    write_files(shared_project).write("run.jsonl", "an earlier run, which nothing reads")
    shared_project.results("bench.py", *QUICK, "-o", "run.jsonl")
    return (shared_project.root / "run.jsonl").read_text().splitlines(keepends=True)[:-1]


@pytest.fixture
def resumable(shared_project, cut_run):
    write_files(shared_project).write("run.jsonl", "".join(cut_run))
    return shared_project


def test_a_run_notes_the_files_that_it_imported_even_in_a_set_up(cut_run):
    assert sorted(json.loads(cut_run[0])["environment"]["sources"]) == ["bench.py", "kernels.py", "lazy.py"]


@pytest.mark.parametrize("name", ["bench.py", "kernels.py", "lazy.py"])
def test_resuming_after_an_edit_is_refused_and_names_the_file(resumable, name):
    with (resumable.root / name).open("a") as file:
        file.write("\nedited = True\n")
    before = contents(resumable)
    done = resumable.gpubench("run", "--resume", "run.jsonl")
    assert (done.returncode, f"cannot resume: {name} changed" in done.stderr) == (2, True)
    assert contents(resumable) == before


def test_files_that_were_only_saved_again_or_are_not_imported_do_not_hinder_resuming(resumable):
    resumable.write("unused.py", "edited = True")
    rows = resumable.results("--resume", "run.jsonl", "-o", resumable.root / "run.jsonl")
    assert [(row["params"]["n"], "edited-code" in codes(row)) for row in rows] == [(1, False), (2, False)]


def test_a_run_file_with_no_digests_resumes(resumable, cut_run):
    header = json.loads(cut_run[0])
    del header["environment"]["sources"]
    resumable.write("run.jsonl", "".join([json.dumps(header), "\n", *cut_run[1:]]))
    resumable.write("kernels.py", "def call(): return None")
    assert len(resumable.results("--resume", "run.jsonl")) == 2


def test_the_run_that_is_resumed_is_no_place_for_a_trace(resumable):
    assert (
        "run.jsonl is being read" in resumable.gpubench("run", "--resume", "run.jsonl", "--trace", "run.jsonl").stderr
    )


def test_a_script_notes_its_imports_before_it_ends(project):
    write_files(project).write(
        "script.py", "import os, kernels, triton.testing\ntriton.testing.do_bench(kernels.call)\nos._exit(1)"
    )
    project.results("script.py", *QUICK, "-o", "run.jsonl", status=1)
    project.write("kernels.py", "def call(): return None")
    assert "cannot resume: kernels.py changed" in project.gpubench("run", "--resume", "run.jsonl").stderr


def test_an_edit_is_seen_however_and_from_wherever_a_file_was_loaded(project, tmp_path_factory):
    outside = tmp_path_factory.mktemp("elsewhere") / "outside.py"
    outside.write_text("")
    source = f"""
        import importlib.util, pathlib, sys, gpubench
        sys.path.append({str(outside.parent)!r})
        import outside
        spec = importlib.util.spec_from_file_location("unlisted", "kernels.py")
        spec.loader.exec_module(importlib.util.module_from_spec(spec))

        @gpubench.benchmark
        def job():
            import lazy
            pathlib.Path("lazy.py").write_text("edited = True")
            return int
    """
    write_files(project).write("bench.py", source)
    project.results("bench.py", *QUICK, "-o", "run.jsonl")
    for path in (outside, project.root / "kernels.py"):
        path.write_text("edited = True")
    said = project.gpubench("run", "--resume", "run.jsonl").stderr
    assert f"cannot resume: {outside}, kernels.py, lazy.py changed" in said


def test_rows_of_code_that_was_edited_during_the_run_say_so_but_generated_code_is_no_edit(project):
    source = """
        import os, pathlib, gpubench, kernels
        pathlib.Path("generated.py").write_text(f"PID = {os.getpid()}")
        import generated

        @gpubench.benchmark
        def job():
            pathlib.Path("kernels.py").write_text("def call(): return None")
            return kernels.call
    """
    write_files(project).write("bench.py", source)
    first, second = project.results("bench.py", *QUICK, "--repeat", "2")
    assert "edited-code" not in codes(first)
    (message,) = [warning["message"] for warning in second["warnings"] if warning["code"] == "edited-code"]
    assert message.startswith("kernels.py changed during the run")
