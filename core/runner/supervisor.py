"""Takes a run from its settings to its run file. Never imports torch or the user's code, so it outlives any kernel."""

import contextlib
import os
import platform
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Protocol

from ..errors import DeviceError, UsageError
from ..results.records import FAILED, Environment, Header, Result, Run, Settings
from ..results.runfile import RunWriter
from ..results.settings import uses_profiler
from ..suite.discovery import find_files
from ..suite.selection import check_providers
from .protocol import Description, Load, PlannedPoint
from .station import Station, is_whole


class Observer(Protocol):
    def planned(self, points: int, done: int) -> None: ...
    def starting(self, point: PlannedPoint) -> None: ...
    def arrived(self, result: Result) -> None: ...
    def finished(self, point: PlannedPoint) -> None: ...
    def notice(self, text: str) -> None: ...


@dataclass
class Supervisor:
    settings: Settings
    directory: str = ""  # what the paths in the settings are relative to, if not the working folder
    fail_fast: bool = False
    debug: bool = False
    sudo: bool = False
    force: bool = False
    on_output: Callable[[str], None] | None = None
    run: Run | None = None  # what is done so far, which is all that an interrupted caller has

    def started(self) -> Station:
        """A context manager."""
        files = find_files(os.path.join(self.directory, path) for path in self.settings.paths)
        scripts = [file.name for file in files if file.is_script]
        if scripts and self.settings.mode != "time":
            raise UsageError(
                f"{scripts[0]} has no gpubench.benchmark. A script needs its times, so it can only be timed."
            )
        if self.settings.script_args and not scripts:
            raise UsageError("arguments after -- are for a script, but these files use gpubench.benchmark. Use -p.")
        return Station(Load(files, self.settings, self.debug), self.on_output)

    def measure(self, station: Station, path: Path, observer: Observer, earlier: Run | None = None) -> None:
        """Writes to `path` as results arrive. With `earlier`, which `path` holds, only what that lacks."""
        points = station.plan()
        with contextlib.ExitStack() as stack:
            description = station.describe()
            if self.settings.lock_clocks:
                self._lock(stack, description, observer)
                description = station.describe()
            count = None if any(point.is_script for point in points) else len(points)
            header = Header(environment=_environment(description), settings=self.settings, points=count)
            if earlier:
                _check_resumable(earlier, header, points)
            if description.device.id == "cpu" and self.settings.mode == "time":
                observer.notice(_cpu_notice(self.settings))
            writer = stack.enter_context(RunWriter(path, None if earlier else header))
            self.run = earlier or Run(environment=header.environment, settings=self.settings, points=count)
            whole = self._measure_points(station, points, self.run, writer, observer)
        # Providers that are no axis have names only once their set-ups have run.
        if whole and count and not earlier and all(result.provider for result in self.run.results):
            names = [*station.offered_providers, *(result.provider for result in self.run.results)]
            check_providers(self.settings.providers, names)
            check_providers(filter(None, [self.settings.baseline]), names, "--baseline")

    def _measure_points(
        self, station: Station, points: list[PlannedPoint], run: Run, writer: RunWriter, observer: Observer
    ) -> bool:
        known: dict[str, list[Result]] = defaultdict(list)
        for result in run.results:
            known[result.point_key].append(result)
        timers = self.settings.timers
        profiler_only = timers and all(map(uses_profiler, timers)) and run.environment.devices[0].id != "cpu"
        for profile in (True,) if profiler_only else (False, True):
            waiting = [
                point
                for point in points
                if (not profile or profiler_only if point.is_script else not is_whole(known[point.key]))
            ]
            if waiting or not profile:
                observer.planned(len(points), len(points) - len(waiting))
            for point in waiting:
                observer.starting(point)
                if point.is_script:
                    results = station.run_script(point, [result for result in run.results if result.file == point.file])
                else:
                    results = station.measure(point, known[point.key], profile)
                for result in results:
                    observer.arrived(result)
                    writer.append(result)
                    run.results.append(result)
                    known[point.key].append(result)
                    if self.fail_fast and result.status in FAILED:
                        station.stop()
                        return False
                observer.finished(point)
        return True

    def _lock(self, stack: contextlib.ExitStack, description: Description, observer: Observer) -> None:
        from ..hardware.locks import held

        assert self.settings.lock_clocks
        if description.device.uuid is None:
            raise DeviceError("--lock-clocks needs an NVIDIA card, but the device is the CPU. Leave it out.")
        lock = held([description.device.uuid], self.settings.lock_clocks, sudo=self.sudo, force=self.force)
        for record in stack.enter_context(lock):
            for note in record.notes:
                observer.notice(note)


def _environment(description: Description) -> Environment:
    return Environment(
        started=datetime.now().astimezone().isoformat(timespec="seconds"),
        host=platform.node(),
        directory=os.getcwd(),
        platform=f"{platform.system()} {platform.release()} {platform.machine()}",
        versions=description.versions,
        triton_fingerprint=description.triton_fingerprint,
        flags=description.flags,
        devices=[description.device],
    )


def _cpu_notice(settings: Settings) -> str:
    text = "Timing the CPU" if settings.device == "cpu" else "No GPU was found, so the CPU is timed"
    unused = [timer for timer in settings.timers if timer != "wall"]
    text += f", with the wall timer{f' in place of {unused[0]}' if unused else ''}."
    return text + " The CPU has no kernels to list or trace." * (settings.breakdown or settings.trace)


def _check_resumable(earlier: Run, now: Header, points: list[PlannedPoint]) -> None:
    """The header is written once, and has to be true of every row."""

    def facts(header: Header) -> dict[str, object]:
        devices = header.environment.devices
        return {
            "the device": ", ".join(device.name for device in devices),
            "the clock lock": ", ".join(str(device.locked_mhz or "none") for device in devices),
            **{name: header.environment.versions.get(name) for name in ("torch", "triton")},
            "the number of points": header.points,
        }

    for name, was in facts(earlier).items():
        if was != facts(now)[name]:
            raise UsageError(f"cannot resume: {name} was {was}, and is now {facts(now)[name]}. Start a new run.")
    keys = {point.key for point in points}
    scripts = {point.file for point in points if point.is_script}
    if any(result.point_key not in keys and result.file not in scripts for result in earlier.results):
        raise UsageError("cannot resume: the run has points that its files no longer give. Start a new run.")
