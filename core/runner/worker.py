"""The process in which users' code runs. It answers the supervisor's requests until that hangs up."""

import faulthandler
import gc
import os
import pdb
import platform
import signal
import sys
import traceback
from importlib import metadata
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

import torch
from msgspec import msgpack
from msgspec.structs import replace

from .. import __version__
from ..errors import GpubenchError, UsageError
from ..hardware.capabilities import probe
from ..hardware.fingerprint import triton_fingerprint
from ..results.records import Result, Settings, Status
from ..results.settings import uses_profiler
from ..suite.benchmark import Benchmark, Point
from ..suite.discovery import SourceFile
from ..suite.loader import Loader
from ..suite.selection import select_points
from ..suite.skipping import Skipped, measured_device
from ..timing.backend import Backend, open_backend
from .attempts import DeviceLost
from .failures import describe_error
from .flags import Flags, apply_flags, current_flags, flags_at_start, flags_restored
from .isolation import forget_compiled_code, seed_everything
from .point import measure_point
from .protocol import (
    Describe,
    Description,
    Done,
    Finished,
    Found,
    Load,
    Measure,
    Plan,
    PlannedPoint,
    Probe,
    Refusal,
    Reply,
    Request,
    RunScript,
    SelfTest,
    Step,
    Trials,
)


class Worker:
    def __init__(self, connection: Connection):
        self._connection = connection
        self._loader = Loader()
        self._settings = Settings()
        self._debug = False
        self._quitting = False
        self._sources: dict[str, SourceFile] = {}
        self._points: dict[str, Point] = {}  # by key
        self._files: dict[str, tuple[Path, Flags]] = {}  # by name, with the flags that its import left

    def serve(self) -> None:
        while True:
            try:
                request = msgpack.decode(self._connection.recv_bytes(), type=Request)
            except (EOFError, ConnectionError):
                return
            try:
                match request:
                    case Load():
                        self._send(self._load(request))
                    case Describe():
                        self._send(
                            Description(self._backend().describe(), _versions(), triton_fingerprint(), flags_at_start())
                        )
                    case Measure():
                        self._send(self._measure(request))
                    case RunScript():
                        self._send(self._run_script(request))
                    case Probe():
                        self._send(Found(probe(request.capability, self._backend().device)))
                    case SelfTest():
                        from .selftest import run_selftest

                        self._send(Trials(run_selftest(self._backend())))
            except GpubenchError as error:
                self._send(Refusal(str(error), error.exit_status))

    def step(self, step: Step) -> None:
        self._send(step)

    def result(self, result: Result) -> None:
        self._send(Finished(result))
        if self._quitting:
            self._send(Refusal("the debugger was quit.", 1))

    def error(self, error: BaseException, status: Status) -> None:
        if self._debug and status != "skipped":
            traceback.print_exception(error)
            debugger = pdb.Pdb()
            debugger.reset()
            debugger.interaction(None, error.__traceback__)
            self._quitting = debugger.quitting

    def _send(self, reply: Reply) -> None:
        self._connection.send_bytes(msgpack.encode(reply))

    def _backend(self) -> Backend:
        try:
            return open_backend(self._settings.device)
        except (torch.AcceleratorError, torch.OutOfMemoryError) as error:
            raise GpubenchError(f"the device cannot be opened: {describe_error(error)}") from error

    def _load(self, request: Load) -> Plan:
        self._settings, self._debug = request.settings, request.debug
        measured_device.set(self._settings.device)
        if (self._settings.device or "").startswith("cuda:"):  # so that "cuda" means this card in a module too
            torch.cuda.set_device(self._backend().device)
        files: dict[Benchmark, str] = {}
        planned: list[PlannedPoint] = []
        self._sources = {file.name: file for file in request.files}
        for path, name, is_script in request.files:
            if is_script:
                planned.append(PlannedPoint(index=len(planned), file=name, benchmark="", params={}, is_script=True))
                continue
            try:
                files |= dict.fromkeys(self._import(Path(path), name), name)
            except Skipped as reason:
                planned.append(
                    PlannedPoint(index=len(planned), file=name, benchmark="", params={}, skipped=str(reason))
                )
        for point in (
            select_points(list(files), self._settings, lenient=any(file.is_script for file in request.files))
            if files
            else []
        ):
            providers = [str(choice.label) for choice in point.providers]
            name = point.benchmark.name
            entry = PlannedPoint(
                index=len(planned),
                file=files[point.benchmark],
                benchmark=name,
                params=point.params,
                providers=providers,
            )
            self._points[entry.key] = point
            planned.append(entry)
        _settle_garbage()
        return Plan(planned)

    def _import(self, path: Path, name: str) -> list[Benchmark]:
        self.step(Step(f"importing {name}"))
        with flags_restored():
            seed_everything(0, "cuda")  # lazily: a module may draw its own inputs
            try:
                benchmarks = self._loader.load(path)
            except (Exception, SystemExit) as error:
                self.error(error, "error")
                raise UsageError(f"{name} cannot be imported: {describe_error(error)}") from error
            self._files[name] = path, current_flags()
        if not benchmarks:
            raise UsageError(
                f"{name} has no benchmark. Put @gpubench.benchmark on a function that returns what to time."
            )
        return benchmarks

    def _measure(self, request: Measure) -> Done:
        backend, planned = self._backend(), request.point
        blank = planned.blank(backend.device)
        if planned.key not in self._points:
            why = planned.skipped or "the file gave other points when it was imported again. Keep its axes fixed."
            timer, cache = backend.timer_for(None), self._settings.cache or backend.default_cache
            status = "error" if planned.skipped is None else "skipped"
            self.result(replace(blank, status=status, message=why, timer=timer, cache=cache))
            return Done()
        path, flags = self._files[planned.file]
        self._loader.enter(path)
        apply_flags(flags)
        forget_compiled_code()
        point = self._points[planned.key]

        def is_due(timer: str) -> bool:
            return uses_profiler(timer) == request.profile

        try:
            return Done(measure_point(point, blank, self._settings, backend, self, request.failed, is_due))
        except DeviceLost:
            return Done(device_lost=True)
        finally:
            _settle_garbage()

    def _run_script(self, request: RunScript) -> Plan | Done:
        from ..testing.recording import Recording
        from ..testing.script import run_script

        def abandon() -> NoReturn:
            self._send(Done(device_lost=True))
            os._exit(1)

        path = Path(self._sources[request.script.file].path)
        self._loader.enter(path)
        recording = Recording(
            path, request.script, self._settings, self._backend(), self, abandon, request.known, request.listing
        )
        run_script(recording, alone=len(self._sources) == 1)
        return Plan(sorted(recording.points.values(), key=lambda point: point.index)) if request.listing else Done()


def _settle_garbage() -> None:
    """Frees tensors that only cycles hold. What survives is set aside, or each collection would walk all of torch."""
    if gc.get_freeze_count():
        gc.collect()
    gc.freeze()


def _versions() -> dict[str, str]:
    versions = {"gpubench": __version__, "python": platform.python_version(), "torch": str(torch.__version__)}
    if torch.version.cuda:
        versions["cuda"] = torch.version.cuda
    if triton := sys.modules.get("triton"):
        versions["triton"] = triton.__version__
    elif installed := next(iter(metadata.distributions(name="triton")), None):
        versions["triton"] = installed.version
    return versions


def main() -> None:
    channel, dump = map(int, sys.argv[1:])
    for descriptor in (channel, dump):
        os.set_inheritable(descriptor, False)
    faulthandler.enable(dump)
    faulthandler.register(signal.SIGUSR1, dump)  # how the supervisor learns where a hang is
    Worker(Connection(channel)).serve()
