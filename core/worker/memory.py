"""Frees what each point leaves in a worker, and knows when the points have filled it nonetheless.

The problem. Tensors that only a cycle holds stay until Python's collector runs, which it does by the count of objects
and not by their size. But a collection walks every object of torch, and takes longer than measuring a short kernel.

The method. After each point, the objects made since the last one are collected, and the survivors are frozen, which
hides them from later collections. A frozen object may die too, as a model does when a cache drops it. So once the
memory in use has grown, everything is unfrozen and collected.

The caveat. A `gc.collect()` in a setup does not see what earlier points left. If that makes the point run out of
memory, it is tried again in a new worker, as is any point that runs out of memory in a filled one.
"""

import gc

from gpubench.engine.error_boundary import is_out_of_memory
from gpubench.timing.backend import Backend, MemoryUse

_GROWTH_TO_COLLECT = 32 << 20
_GROWTH_WHEN_FILLED = 512 << 20  # more than the flush buffer and the libraries' workspaces


class WorkerMemory:
    """Follows a worker's memory from one point to the next. It is made before the first point."""

    def __init__(self, backend: Backend):
        self._backend = backend
        self._at_start = self._latest = backend.memory_use()
        self._least: MemoryUse | None = None  # since the first point or the last full collection
        self._saw_error = False
        if self._at_start.tensors > _GROWTH_TO_COLLECT:  # an import may have left garbage too
            self._collect_all()

    @property
    def is_filled(self) -> bool:
        """Tells whether the points that have ended hold much memory, on the host or on the device."""
        growth = self._latest.host - self._at_start.host, self._latest.device - self._at_start.device
        return max(growth) > _GROWTH_WHEN_FILLED

    def begin_point(self) -> None:
        """Collects the frozen objects too, if the memory in use has grown."""
        self._saw_error = False
        latest, least = self._latest, self._least or self._latest
        if max(latest.host - least.host, latest.tensors - least.tensors) > _GROWTH_TO_COLLECT:
            self._collect_all()

    def end_point(self) -> None:
        """Frees the garbage that the point has made, freezes what survives, and notes what is still in use."""
        gc.collect()
        gc.freeze()
        self._latest = self._backend.memory_use()
        self._least = MemoryUse(*map(min, self._least or self._latest, self._latest))

    def note_error(self, error: BaseException) -> None:
        """Is shown each error that ends a row."""
        self._saw_error |= is_out_of_memory(error)

    def has_run_out(self) -> bool:
        """Tells whether an allocation has failed during this point, even if a check or a library went on without it."""
        if self._saw_error:
            return True
        backend = self._backend
        return backend.is_usable() and backend.memory_use().failed_allocations > self._latest.failed_allocations

    def _collect_all(self) -> None:
        gc.unfreeze()
        self._least = None
        self.end_point()
