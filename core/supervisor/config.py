"""Turns a run's settings into the configuration of its workers, and says what is wrong before any starts."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpubench.errors import UsageError
from gpubench.files import AnyPath, check_destinations, working_folder
from gpubench.hardware.current_vendor import current_vendor
from gpubench.messages import WorkerConfig
from gpubench.records.devices import select_devices
from gpubench.records.settings import Settings
from gpubench.suite.discovery import SourceFile, find_files
from gpubench.text import is_encodable


def worker_config(
    settings: Settings, directory: str = "", debug: bool = False, destinations: Sequence[Path] = ()
) -> WorkerConfig:
    """Finds the files that the settings name, which are relative to `directory`, and checks that they can be run.

    `destinations` are the files that the command is going to write, none of which may be among those that it reads.
    """
    if (folder := working_folder()) is None:
        raise UsageError("the working folder no longer exists. Change to one that does.")
    files = find_files(os.path.join(directory, path) for path in settings.paths)
    for path in (folder, *(file.path for file in files)):
        if not is_encodable(path):
            raise UsageError(f"the path {path} is not UTF-8, so a run file cannot hold it. Rename it.")
    scripts = [file.name for file in files if file.is_script]
    if scripts and (settings.mode != "time" or settings.points_file):
        raise UsageError(
            f"{scripts[0]} has no gpubench.benchmark. A script can only be timed, at its own points or with -p."
        )
    if settings.script_args and not scripts:
        raise UsageError("arguments after -- are for a script, but these files use gpubench.benchmark. Use -p.")
    if settings.inputs:
        from gpubench.tensor_files.sources import check_source

        check_source(settings.inputs)
    check_destinations(destinations, read=_files_read(settings, files))
    replaced = [os.fsencode(path.absolute()) for path in destinations if path.is_file()]
    return WorkerConfig(files, settings, debug, replaced_files=replaced)


def _files_read(settings: Settings, files: Sequence[SourceFile]) -> Iterator[AnyPath]:
    """Yields the files that the command line gives to be read. A worker watches for those that the code opens."""
    yield from (file.path for file in files)
    if settings.points_file:
        yield settings.points_file
    if settings.inputs:
        from gpubench.tensor_files.sources import files_of

        yield from files_of(settings.inputs)
    for argument in settings.script_args:  # as in `--config shapes.json` or `--config=shapes.json`
        yield from (argument, argument.partition("=")[2])


def for_each_device(config: WorkerConfig) -> list[WorkerConfig]:
    """Returns a configuration for each device that `--device` names, or one for the default device."""
    if config.settings.device is None:
        return [config]
    return [with_device(config, device) for device in select_devices(config.settings.device, count_gpus)]


def with_device(config: WorkerConfig, device: str | None) -> WorkerConfig:
    """Returns the same configuration for another device."""
    return replace(config, settings=replace(config.settings, device=device))


def count_gpus() -> int:
    """Returns how many GPUs are installed, without importing torch."""
    return len(current_vendor().list_gpus())
