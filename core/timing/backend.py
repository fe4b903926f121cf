"""The seam between timing and a device."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from ..errors import UsageError
from ..hardware.telemetry import HostLoad
from ..results.records import Device
from .timer import Call, Timer


class NotCold(Exception):
    """The cache cannot be flushed; the message says why."""


class Backend(ABC):
    device: str
    default_cache: str
    least_warmup_s: float
    uuid: str | None = None
    companions = 0  # other workers of this run on the device, which wait while this one is timed

    def __init__(self) -> None:
        self.host_load = HostLoad()

    @abstractmethod
    def describe(self) -> Device:
        """As it is now: a clock lock changes the peaks."""

    @abstractmethod
    def timer_for(self, wanted: str | None) -> str:
        """The timer that is really used here when `wanted` is asked for."""

    @abstractmethod
    def make_timer(self, name: str, call: Call, flush: Callable[[], Any] | None) -> Timer: ...

    @abstractmethod
    def flush(self) -> Callable[[], Any]:
        """A function that empties the cache. Raises NotCold."""

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def queue_timed(self, work: Callable[[], Any]) -> Callable[[], float]:
        """Starts `work`, and gives a function that waits for it and returns its seconds."""

    def selected(self, for_graphs: bool = False) -> AbstractContextManager[Any]:
        """Makes current the device, and the stream on which a set-up must run if graphs are to be captured of it."""
        return nullcontext()

    def is_busy(self, thorough: bool = False) -> bool | None:
        """Tells whether another program is working on the device, or None where that is not looked for.

        `thorough` looks for every sign, and not only on a suspicion.
        """
        return None

    def wake(self) -> None:  # noqa: B027 (most devices need nothing)
        """Brings an idle device up to its working clocks."""

    def is_usable(self) -> bool:
        """False after an error that lasts until the process ends."""
        try:
            self.synchronize()
        except RuntimeError:
            return False
        return True


def resolve_device(wanted: str | None) -> str:
    """`cpu` or `cuda:N`. With nothing named, the current card if there is one."""
    if wanted and not re.fullmatch(r"cpu|cuda(:[0-9]+)?", wanted):
        raise UsageError(f"one device is needed here, not {wanted!r}. Name cpu, or a card such as cuda:0.")
    count = 0 if wanted == "cpu" or not torch.cuda.is_available() else torch.cuda.device_count()
    if wanted == "cpu" or (wanted is None and not count):
        return "cpu"
    if not count:
        raise UsageError(f"--device {wanted}: PyTorch finds no CUDA device. Check nvidia-smi, or use --device cpu.")
    index = int(wanted[5:]) if wanted and ":" in wanted else torch.cuda.current_device()
    if index >= count:
        raise UsageError(f"--device {wanted}: the cards here are {', '.join(f'cuda:{n}' for n in range(count))}.")
    return f"cuda:{index}"


_opened: dict[str, Backend] = {}


def open_backend(wanted: str | None) -> Backend:
    """One for each device and process, so that a card is calibrated and warmed once."""
    from .cpu import CpuBackend
    from .cuda import CudaBackend

    device = resolve_device(wanted)
    if device not in _opened:
        _opened[device] = CpuBackend() if device == "cpu" else CudaBackend(int(device[5:]))
    return _opened[device]
