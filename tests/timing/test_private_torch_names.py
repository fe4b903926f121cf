"""Tests that each private name of PyTorch's that the timers use still exists, and is used in one file only."""

import ast
import pkgutil
from collections import defaultdict

import pytest
import torch
from helpers import ROOT

from gpubench.engine.error_boundary import classify_error
from gpubench.timing.cuda.profiler import records_of
from gpubench.timing.cuda.streams import watching_switches
from gpubench.timing.originals import _COMPILED

pytestmark = pytest.mark.oldest

FILE_OF_NAME = {
    "torch._C": "timing/originals.py",
    "torch._C._cuda_endAllocateToPool": "timing/cuda/graph_capture.py",
    "torch._C._cuda_releasePool": "timing/cuda/graph_capture.py",
    "torch._C._autograd.DeviceType": "timing/cuda/profiler.py",
    "torch._C._autograd._KinetoEvent": "timing/cuda/profiler.py",
    "torch._C._autograd._profiler_enabled": "timing/cuda/profiler.py",
}
COMPILED_NAMES = [f"torch._C.{name}" for name in _COMPILED]
FOLDERS = ("engine/", "sampling/", "timing/")


def dotted_names(node):
    """Yields each name that the code under `node` imports or spells out with dots, at its full length."""
    if isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.Attribute) and "(" not in ast.unparse(node):
        yield ast.unparse(node)
    else:
        for child in ast.iter_child_nodes(node):
            yield from dotted_names(child)


def is_private(name):
    package, *parts = name.split(".")
    return package in ("torch", "triton") and any(part.startswith("_") and not part.endswith("__") for part in parts)


def test_each_private_name_is_listed_and_used_in_one_file():
    files_of_name = defaultdict(set)
    for path in (ROOT / "core").rglob("*.py"):
        for name in filter(is_private, dotted_names(ast.parse(path.read_bytes()))):
            files_of_name[name].add(path.relative_to(ROOT / "core").as_posix())
    used_here = {name: files for name, files in files_of_name.items() if any(f.startswith(FOLDERS) for f in files)}
    assert used_here == {name: {file} for name, file in FILE_OF_NAME.items()}


@pytest.mark.skipif(not torch.version.cuda, reason="needs a CUDA build of torch")
@pytest.mark.parametrize("name", sorted({*FILE_OF_NAME, *COMPILED_NAMES} - {"torch._C"}))
def test_each_private_name_still_exists(name):
    assert callable(pkgutil.resolve_name(name))


def test_the_profilers_raw_events_still_have_what_is_read_of_them():
    with torch.autograd.profiler.profile(use_kineto=True) as profile:
        torch.ones(4).neg()
    assert records_of(profile) == ([], [])
    event = profile.kineto_results.events()[0]
    for method in ("device_index", "device_resource_id", "start_ns", "duration_ns", "correlation_id"):
        assert isinstance(getattr(event, method)(), int)


@pytest.mark.gpu
def test_a_stream_block_still_switches_through_set_stream():
    side_stream, seen = torch.cuda.Stream(), []
    with watching_switches(seen.append), torch.cuda.stream(side_stream):
        assert seen == [side_stream]


def test_tritons_error_for_a_kernel_that_does_not_fit_is_still_known():
    errors = pytest.importorskip("triton").runtime.errors
    status = classify_error(errors.OutOfResources(2, 1, "shared memory"), None, usable=True).status
    assert status == "skipped"
