"""Capturing a CUDA graph, and leaving CUDA usable when that fails."""

import contextlib
import gc
import warnings
from collections.abc import Callable
from typing import Any

import torch

from ..errors import GpubenchError


class NotCapturable(GpubenchError):
    pass


class EmptyGraph(NotCapturable):
    pass


def capture(work: Callable[[], Any]) -> torch.cuda.CUDAGraph | None:
    """Captures on the current stream. Gives None if `work` queued nothing there."""
    graph = torch.cuda.CUDAGraph()
    pool = torch.cuda.graph_pool_handle()
    torch.cuda.synchronize()
    collecting = gc.isenabled()
    gc.disable()  # destroying another graph is forbidden during a capture
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            graph.capture_begin(pool)
            try:
                work()
            finally:
                _end(graph, pool)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        first = error.__context__ if isinstance(error, _Invalidated) and error.__context__ else error
        raise NotCapturable(_reason(first)).with_traceback(first.__traceback__) from None
    finally:
        if collecting:
            gc.enable()
    return None if any("Graph is empty" in str(warning.message) for warning in caught) else graph


class _Invalidated(Exception):
    pass


def _end(graph: torch.cuda.CUDAGraph, pool: Any) -> None:
    try:
        graph.capture_end()
        return
    except RuntimeError as error:
        message = str(error)
    # After a failed capture_end, the allocator still serves the graph's pool and the generator expects a capture.
    device = torch.cuda.current_device()
    with contextlib.suppress(RuntimeError):
        torch._C._cuda_endAllocateToPool(device, pool)
        torch._C._cuda_releasePool(device, pool)
    with contextlib.suppress(RuntimeError):
        empty = torch.cuda.CUDAGraph()
        empty.capture_begin()
        empty.capture_end()
    raise _Invalidated(message)


def _reason(error: BaseException) -> str:
    said = (str(error).strip().splitlines() or [type(error).__name__])[0]
    if "legacy stream" in said or "default stream" in said:
        said += ". It uses the default stream, as a backward pass does if its forward pass ran outside the set-up"
    return f"the call cannot be captured in a CUDA graph: {said.rstrip('.')}. Use --timer event."
