"""Holds the backend for NVIDIA GPUs."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import torch

from gpubench.errors import DeviceError
from gpubench.hardware.clocks.locks import current_lock
from gpubench.hardware.current_vendor import current_vendor
from gpubench.hardware.peaks import device_peaks
from gpubench.records.run import Device
from gpubench.sampling.timer import Call, Flush, RestartSampling
from gpubench.timing.backend import Backend, GpuUse, MemoryUse, Stream
from gpubench.timing.cuda.contention import Contention
from gpubench.timing.cuda.events import EventPair
from gpubench.timing.cuda.graph_capture import capture_stream
from gpubench.timing.cuda.persisting_l2 import PersistingL2
from gpubench.timing.cuda.streams import (
    StreamWatcher,
    join_side_streams,
    noting_thread_streams,
    outlasts_timed_stream,
    watching_switches,
)
from gpubench.timing.cuda.wake import wake_if_idle
from gpubench.timing.flush import make_flush
from gpubench.timing.originals import current_stream, synchronize, timing_event

_IDLE_SAMPLES = 2  # another program may delay one


class CudaBackend(Backend):
    """Measures on one NVIDIA GPU, and holds what its timers share: the event pair and the flush buffer."""

    least_warmup_s = 1e-3  # the GPU itself is warmed by `wake`

    def __init__(self, index: int):
        if torch.version.hip:
            raise DeviceError("ROCm devices are not supported. Use --device cpu.")
        super().__init__()
        self.device = f"cuda:{index}"
        self._index = index
        self._facts = current_vendor().list_gpus()[index]
        self.uuid = self._facts.uuid
        self._clock_hz = torch.cuda.get_device_properties(index).clock_rate * 1e3
        self._flush: Flush | None = None
        self._rated_peaks = device_peaks(self._facts)
        self._contention = Contention(self._facts.uuid)

    @functools.cached_property
    def event_pair(self) -> EventPair:
        """Returns the GPU's one event pair. The first use calibrates it, and needs this GPU to be current."""
        return EventPair(self._clock_hz)

    @functools.cached_property
    def _persisting_l2(self) -> PersistingL2:
        return PersistingL2(self._facts.l2_bytes or 0)

    def describe(self) -> Device:
        """Describes the GPU with its present clocks, and with the peaks that a clock lock allows."""
        facts = self._facts
        sm_mhz, memory_mhz = current_vendor().read_clocks(facts.uuid)
        lock = current_lock(facts.uuid)
        peaks = device_peaks(facts, lock.sm_mhz, "locked", lock.memory_mhz) if lock else self._rated_peaks
        # A GeForce accepts a lock far above any clock that it reaches.
        if lock and sm_mhz and facts.clock_mhz and facts.clock_mhz <= sm_mhz < lock.sm_mhz:
            peaks = device_peaks(facts, sm_mhz, "observed under the lock", lock.memory_mhz)
        return Device(
            id=self.device,
            name=facts.name,
            uuid=facts.uuid,
            cache_bytes=facts.l2_bytes,
            sm_clock_mhz=sm_mhz,
            memory_clock_mhz=memory_mhz,
            locked_mhz=lock.sm_mhz if lock else None,
            peaks=peaks,
        )

    def flush(self) -> Flush:
        """Returns a function that empties L2. Raises NotCold."""
        self._persisting_l2.check()
        self._flush = self._flush or make_flush(self.device, self._facts.l2_bytes)
        return self._flush

    def synchronize(self) -> None:
        """Waits for every stream of the GPU."""
        synchronize(self._index)

    def queue_timed(self, work: Callable[[], Any]) -> Callable[[], float]:
        """Queues `work` between two events, and returns a function that waits for it and returns its seconds."""
        start, end = timing_event(), timing_event()
        start.record(current_stream(self._index))
        work()
        end.record(current_stream(self._index))

        def seconds() -> float:
            end.synchronize()
            self.event_pair.note_use()
            return float(start.elapsed_time(end)) / 1e3

        return seconds

    @contextlib.contextmanager
    def selected(self, for_graphs: bool = False) -> Iterator[None]:
        """Makes the GPU and the right stream current inside a block, and undoes a persisting L2 limit after it."""
        with torch.cuda.device(self._index):
            self.synchronize()
            # The default stream cannot be captured. It is kept otherwise, as many extensions launch on no other.
            stream = torch.cuda.current_stream()
            if for_graphs:
                stream = capture_stream()
            elif stream == capture_stream():  # a script runs there as a whole if any timer needs graphs
                stream = torch.cuda.default_stream()
            with torch.cuda.stream(stream), self._persisting_l2.restored(), noting_thread_streams():
                yield

    def seed_generator(self, seed: int) -> None:
        """Seeds the default generator of the current GPU."""
        torch.cuda.manual_seed(seed)

    @contextlib.contextmanager
    def generator_restored(self) -> Iterator[None]:
        """Puts the GPU's default generator back when a block ends."""
        state = torch.cuda.get_rng_state(self.device)
        try:
            yield
        finally:
            torch.cuda.set_rng_state(state, self.device)

    @contextlib.contextmanager
    def watch_gpu_use(self) -> Iterator[GpuUse]:
        """Watches the streams, the generators and the memory of the call that is made inside the block."""
        watcher = StreamWatcher()
        torch.cuda.reset_peak_memory_stats()
        before = _allocated_bytes("current")
        with watching_switches(watcher.on_switch):
            yield watcher
        watcher.peak_memory_bytes = _allocated_bytes("peak") - before

    def cover_side_streams(self, run: Callable[[], Any], streams: Collection[Stream]) -> Callable[[], Any]:
        """Returns `run`, with its side streams joined to the timed one. A call that has none stays as it is."""
        return join_side_streams(run, streams) if streams else run

    def leaves_work_running(self, run: Callable[[], Any], prepare: Callable[[], Any]) -> bool:
        """Tells whether the GPU is still busy with `run` when the timed stream is done."""
        return outlasts_timed_stream(run, prepare)

    def stays_idle_during(self, call: Call) -> bool:
        """Tells whether the event timer reads no more for `call` than for an empty kernel."""
        timer = self.make_timer("event", call, None)
        try:
            least_s = min(timer.take(_IDLE_SAMPLES))
        except RestartSampling:  # the call waits for the GPU
            return False
        return not timer.synchronizes and least_s <= self.event_pair.floor_s + self.event_pair.tick_s

    @contextlib.contextmanager
    def named_ranges(self, names: Sequence[str]) -> Iterator[None]:
        """Waits for earlier work, and then puts the block in nested NVTX ranges."""
        self.synchronize()
        with contextlib.ExitStack() as ranges:
            for name in names:
                torch.cuda.nvtx.range_push(name)
                ranges.callback(torch.cuda.nvtx.range_pop)
                # ncu applies a pushed range to one thread, and autograd launches from its own.
                range_id = torch.cuda.nvtx.range_start(name)
                ranges.callback(torch.cuda.nvtx.range_end, range_id)
            yield

    def is_busy(self, thorough: bool = False) -> bool:
        """Tells whether another program is working on the GPU."""
        return self._contention.is_busy(self.event_pair, thorough)

    def memory_use(self) -> MemoryUse:
        """Returns the memory that is in use now, on the host and on the GPU."""
        free, total = torch.cuda.mem_get_info(self._index)
        statistics = torch.cuda.memory_stats_as_nested_dict(self._index)
        tensors, reserved, fragments = (
            statistics[f"{name}_bytes"]["all"]["current"] for name in ("allocated", "reserved", "inactive_split")
        )
        releasable = reserved - tensors - fragments
        return MemoryUse(super().memory_use().host, tensors, total - free - releasable, statistics["num_ooms"])

    def wake(self) -> None:
        """Brings the GPU up to its working clocks, if it has been idle."""
        wake_if_idle(self.event_pair, self._clock_hz, self._flush)


def _allocated_bytes(statistic: str) -> int:
    """Returns the `current` or the `peak` size of PyTorch's tensors on the current GPU."""
    return int(torch.cuda.memory_stats_as_nested_dict()["allocated_bytes"]["all"][statistic])
