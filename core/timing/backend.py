"""Defines the backend, which is the engine's only way to a device.

The defaults here are those of a device with no streams and no clock to watch, as the CPU is.
"""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import psutil
import torch

from gpubench.errors import GpubenchError
from gpubench.hardware.telemetry import GpuMonitor, HostLoad
from gpubench.records.run import Device
from gpubench.records.timers import TIMERS
from gpubench.sampling.timer import Call, Flush, Timer
from gpubench.work.observe import Watcher

TimerFactory = Callable[[Call, Flush | None, "Backend"], Timer]
Stream = Any  # of the backend's own kind; the engine only hands it back


class NotCold(Exception):
    """Signals that the cache cannot be flushed. The message says why."""


class NothingToTime(GpubenchError):
    """Signals that a timer cannot be made, since the call launches nothing that it would see."""


class MemoryUse(NamedTuple):
    """Holds how many bytes are in use at one moment, and how many allocations have failed by then."""

    host: int  # resident in this process
    tensors: int = 0  # on the GPU
    device: int = 0  # all that is in use on the GPU, by any library or process, less what PyTorch could release
    failed_allocations: int = 0  # on the GPU


class GpuUse(Watcher):
    """Holds what one watched call did on the GPU. The backend's subclass fills it in."""

    def __init__(self) -> None:
        self.saw_work = False
        self.uses_other_gpu = False
        self.side_streams: set[Stream] = set()  # those besides the timed one on which the call may run work
        self.generators: list[torch.Generator] = []  # those that it passed to an operator
        self.peak_memory_bytes = 0  # above what was allocated before the call


class Backend(ABC):
    """Gives timers and the engine what they need of one device."""

    device: str  # `cpu` or `cuda:N`
    least_warmup_s: float  # for each provider
    uuid: str | None = None  # of a GPU
    peer_workers = 0  # other workers of this run on the device, which wait while this one is timed

    def __init__(self) -> None:
        self.host_load = HostLoad()

    @abstractmethod
    def describe(self) -> Device:
        """Describes the device as it is now. A clock lock changes its peaks."""

    @abstractmethod
    def flush(self) -> Flush:
        """Returns a function that empties the cache. Raises NotCold."""

    @abstractmethod
    def synchronize(self) -> None:
        """Waits until the device has done all its work."""

    @abstractmethod
    def queue_timed(self, work: Callable[[], Any]) -> Callable[[], float]:
        """Starts `work`, and returns a function that waits for it and returns its seconds."""

    def make_timer(self, name: str, call: Call, flush: Flush | None) -> Timer:
        """Makes the timer that the table in `records/timers.py` has under `name`. This already makes a few calls."""
        create: TimerFactory = pkgutil.resolve_name(f"gpubench.timing.{TIMERS[name].factory}")
        return create(call, flush, self)

    def make_monitor(self) -> GpuMonitor | None:
        """Makes a monitor of the GPU's clocks and throttling for one result, or returns None if this is no GPU."""
        return GpuMonitor(self.uuid, self.peer_workers) if self.uuid else None

    def selected(self, for_graphs: bool = False) -> AbstractContextManager[Any]:
        """Makes the device current inside a block, and with `for_graphs` the stream on which graphs are captured."""
        return nullcontext()

    def seed_generator(self, seed: int) -> None:  # noqa: B027 (the CPU's is one of the host's)
        """Seeds the device's own generator of random numbers. The device has to be selected."""

    def generator_restored(self) -> AbstractContextManager[None]:
        """Puts the device's own generator back when a block ends."""
        return nullcontext()

    def watch_gpu_use(self) -> AbstractContextManager[GpuUse | None]:
        """Returns a block for one call. It gives a watcher to pass to `observe`, or None if this is no GPU."""
        return nullcontext()

    def cover_side_streams(self, run: Callable[[], Any], streams: Collection[Stream]) -> Callable[[], Any]:
        """Returns `run`, changed so that a timer also covers its work on `streams`, which `GpuUse` has found."""
        return run

    def leaves_work_running(self, run: Callable[[], Any], prepare: Callable[[], Any]) -> bool:
        """Tells whether `run` leaves work on a stream that is not covered. It may call both a few times."""
        return False

    def stays_idle_during(self, call: Call) -> bool:
        """Tells whether this is a GPU to which `call` gives nothing to do. It may make the call a few times."""
        return False

    def named_ranges(self, names: Sequence[str]) -> AbstractContextManager[None]:
        """Puts a block's work in nested ranges of these names, by which an outside profiler can select it."""
        return nullcontext()

    def is_busy(self, thorough: bool = False) -> bool | None:
        """Tells whether another program is working on the device, or returns None where that is not looked for.

        `thorough` looks for every sign, and not only on a suspicion.
        """
        return None

    def memory_use(self) -> MemoryUse:
        """Returns the memory that is in use now."""
        return MemoryUse(psutil.Process().memory_info().rss)

    def wake(self) -> None:  # noqa: B027 (most devices need nothing)
        """Brings an idle device up to its working clocks."""

    def is_usable(self) -> bool:
        """Tells whether the device still works. Some errors last until the process ends."""
        try:
            self.synchronize()
        except RuntimeError:
            return False
        return True
