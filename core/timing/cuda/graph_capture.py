"""Captures a CUDA graph that holds all of a call's work and all of its memory, and leaves CUDA usable if that fails.

Problem: four things go wrong with a plain `torch.cuda.graph`.

1. Work on the legacy default stream, where an extension's `<<<grid, block>>>` and every new thread launch, neither
   joins nor breaks a capture on one of PyTorch's streams. It is left out in silence, and the time is too low.
2. The graphs of one stream share a cuBLAS workspace, and from torch 2.14 the end of any of them frees it
   (pytorch#193402).
3. `CUDAGraph.replay` of a graph that draws random numbers first launches two fills, which are no work of the call's.
4. After a failed capture, the allocator still serves the graph's pool, and the generator is still in capture mode.

Method, in the same order:

1. `refuse_escaping` makes a trial capture in which a blocking stream takes part. That turns such work into an error.
2. An empty capture before and after each real one makes PyTorch let go of the stream's workspace, so each graph
   allocates one in its own pool.
3. `Graph.replay` launches the graph through the driver.
4. The pool is released through two private calls of PyTorch's, and the empty capture frees the generator.

Caveats:

- The default stream cannot be captured, so captures run on a stream of their own. A backward pass runs on the stream of
  its forward pass, so the setup has to run there too.
- Each replay draws the same random numbers.
- PyTorch's allocator cache is emptied before each capture.
"""

import contextlib
import functools
import gc
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch

from gpubench.errors import GpubenchError
from gpubench.timing.backend import NothingToTime
from gpubench.timing.cuda import driver
from gpubench.timing.originals import current_stream, synchronize
from gpubench.tracebacks import error_text


class NotCapturable(GpubenchError):
    """Signals that a call cannot be captured in a CUDA graph. The message says why."""


class EmptyGraph(NotCapturable, NothingToTime):
    """Signals that a capture holds none of the call's work."""

    def __init__(self) -> None:
        super().__init__("the captured CUDA graph is empty: the call launches nothing on the current stream.")


class Graph:
    """Holds a captured graph that is ready to be replayed."""

    def __init__(self, graph: torch.cuda.CUDAGraph):
        self._graph = graph  # owns the executable and the memory pool
        self.nodes, self.kernels = driver.count_nodes(graph.raw_cuda_graph())
        graph.instantiate()
        self._executable = graph.raw_cuda_graph_exec()
        self._device = torch.cuda.current_device()

    def replay(self) -> None:
        """Launches the graph and nothing else, so each replay draws the same random numbers."""
        driver.launch_graph(self._executable, current_stream(self._device))


def capture_stream() -> torch.cuda.Stream:
    """Returns the stream on which the current device's graphs are captured."""
    return _streams_of(torch.cuda.current_device()).captured


class _CaptureStreams(NamedTuple):
    """Holds the two streams that a device's captures use."""

    captured: torch.cuda.Stream
    blocking: torch.cuda.Stream  # takes part in trial captures only


@functools.cache
def _streams_of(_device: int) -> _CaptureStreams:
    """Returns the streams of the current device, whose index is only the key of the cache."""
    return _CaptureStreams(driver.new_stream(blocking=False), driver.new_stream(blocking=True))


def refuse_escaping(work: Callable[[], Any], generators: Iterable[torch.Generator]) -> None:
    """Raises NotCapturable if `work`, which may draw from these `generators`, uses the legacy default stream.

    This takes a capture of its own. From torch 2.14, a generator's first draw in a capture waits for the default
    stream, so each must have drawn before the blocking stream joins, and those draws must not be timed.
    """
    device = torch.cuda.current_device()
    captured, blocking = _streams_of(device)

    def guarded() -> None:
        for generator in (None, *generators):
            torch.rand(1, device=device, generator=generator)
        blocking.wait_stream(captured)
        work()
        captured.wait_stream(blocking)

    _capture_in_isolation(guarded)


def capture(work: Callable[[], Any]) -> Graph:
    """Captures what `work` launches, which may be nothing. Raises NotCapturable."""
    return Graph(_capture_in_isolation(work))


def _capture_in_isolation(work: Callable[[], Any]) -> torch.cuda.CUDAGraph:
    """Captures `work` on the capture stream, so that its graph shares no memory with any other."""
    synchronize()
    collecting = gc.isenabled()
    gc.disable()  # destroying another graph is forbidden during a capture
    try:
        with torch.cuda.stream(capture_stream()), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # PyTorch warns of each empty graph
            # So that a product allocates a new workspace, in this graph's own pool, and no later graph takes it over.
            _capture_nothing()
            torch.cuda.empty_cache()  # nothing else frees the pools of dead graphs in time
            try:
                return _capture_in_new_pool(work)
            finally:
                _capture_nothing()
    finally:
        if collecting:
            gc.enable()


def _capture_nothing() -> None:
    """Makes PyTorch let go of this stream's cuBLAS workspace, and takes its generator out of a failed capture.

    `_cuda_clearCublasWorkspaces` would free those of every stream, which the user's own graphs still use.
    """
    with contextlib.suppress(RuntimeError):  # if the device is lost, the caller's error says so
        empty = torch.cuda.CUDAGraph(keep_graph=True)
        empty.capture_begin()
        empty.capture_end()
        empty.reset()


def _capture_in_new_pool(work: Callable[[], Any]) -> torch.cuda.CUDAGraph:
    """Captures `work` on the current stream, and turns the first error of a failed capture into NotCapturable."""
    graph = torch.cuda.CUDAGraph(keep_graph=True)
    pool = torch.cuda.graph_pool_handle()
    try:
        graph.capture_begin(pool)
        try:
            work()
        finally:
            _end_capture(graph, pool)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        first: BaseException = error
        if isinstance(error, _Invalidated) and error.__context__:  # what `work` raised is the cause
            first = error.__context__
        raise NotCapturable(_describe_failure(first)).with_traceback(first.__traceback__) from None
    return graph


class _Invalidated(Exception):
    """Signals that a capture could not be ended, since something in it had broken it."""


def _end_capture(graph: torch.cuda.CUDAGraph, pool: Any) -> None:
    """Ends a capture. If that fails, it releases the graph's pool and raises _Invalidated."""
    try:
        graph.capture_end()
        return
    except RuntimeError as error:
        message = str(error)
    # After a failed capture_end, the allocator still serves the graph's pool.
    device = torch.cuda.current_device()
    with contextlib.suppress(RuntimeError):
        torch._C._cuda_endAllocateToPool(device, pool)
        torch._C._cuda_releasePool(device, pool)
    raise _Invalidated(message)


def _describe_failure(error: BaseException) -> str:
    """Says why a capture failed, with the likely cause in place of CUDA's two obscure messages."""
    lines = error_text(error).strip().splitlines() or [type(error).__name__]
    said = lines[0].rstrip(".")
    if "legacy stream" in said or "default stream" in said:
        said = (
            "it launches work on the default stream, which the graph would leave out. An extension that is given no "
            "stream does so, as do a new thread and a backward pass whose forward pass ran outside the set-up"
        )
    elif "previous error during capture" in said or "CaptureStatusInvalidated" in said:
        said = (
            "something that raised no error here broke the capture, such as a launch on the default stream "
            "from another thread or from an extension"
        )
    return f"the call cannot be captured in a CUDA graph: {said}. Use --timer event."
