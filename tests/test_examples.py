import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from helpers import ROOT, codes

EXAMPLES = [ROOT / "examples" / f"{name}.py" for name in ("matmul", "softmax", "attention", "optimizer")]
NUMERICS = """
import torch, attention, matmul, softmax

torch.manual_seed(0)
a, b = torch.randn(70, 45), torch.randn(45, 33)
torch.testing.assert_close(matmul.triton_matmul(a, b, tile=32), a @ b, rtol=1e-4, atol=1e-4)
torch.testing.assert_close(softmax.triton_softmax(a), a.softmax(-1))
torch.testing.assert_close(softmax.unfused(a), a.softmax(-1))
q, k, v = torch.randn(3, 2, 2, 37, 16)
torch.testing.assert_close(attention.triton_attention(q, k, v, tile=16), attention.fused(q, k, v))
torch.testing.assert_close(attention.plain(q, k, v), attention.fused(q, k, v))
print("all agree")
"""


@pytest.mark.oldest
def test_the_triton_kernels_are_right_under_the_interpreter():
    environment = {**os.environ, "TRITON_INTERPRET": "1"}
    done = subprocess.run([sys.executable, "-c", NUMERICS], cwd=ROOT / "examples", env=environment, capture_output=True)
    assert done.stdout == b"all agree\n", done.stderr.decode()


def test_the_examples_run_on_the_cpu_against_a_measured_roof(project):
    no_card = {"CUDA_VISIBLE_DEVICES": ""}
    assert project.gpubench("peak", "--measure", env=no_card).returncode == 0
    rows = project.results(*EXAMPLES, "--samples", "10", env=no_card)
    assert {(row["provider"] == "triton", row["status"]) for row in rows} == {(True, "skipped"), (False, "ok")}
    assert all(row["roofline"]["compute"] > 0 for row in rows if row["flops"])
    assert not any("differs" in codes(row) for row in rows)


@pytest.mark.gpu
@pytest.mark.quirks
@pytest.mark.oldest
def test_the_examples_run_on_a_card(project):
    rows = project.results(*EXAMPLES, "--timer", "event,graph", "--samples", "10")
    assert len(rows) == 48 and {row["status"] for row in rows} == {"ok"}
    assert all(row["roofline"]["bound"] for row in rows if row["benchmark"] != "adamw")


@pytest.mark.gpu
def test_peak_measures_a_card(project):
    done = project.gpubench("peak", "--measure", "--format", "csv")
    assert done.returncode == 0 and "not measured" not in done.stdout + done.stderr


def test_the_wheel_holds_every_file_and_runs_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in ("core", "cli"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    files = {str(path.relative_to(source)) for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
        packed = {name for name in wheel.namelist() if ".dist-info" not in name}
    assert packed == {"gpubench/" + name.removeprefix("core/") for name in files}
    program = "import gpubench; print(gpubench.__file__); import gpubench.__main__"
    command = [sys.executable, "-c", program, "peak", "--gpu", "h100"]
    done = subprocess.run(
        command, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(site)}, capture_output=True, text=True
    )
    assert done.stdout.startswith(str(site)) and "989" in done.stdout
