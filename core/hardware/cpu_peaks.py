"""Stores the rates that `peak --measure` finds for a CPU, which later runs use as its peaks.

There is one file for each model of CPU and number of threads.
"""

import hashlib
import os
import re
from pathlib import Path

import msgspec

from gpubench.errors import GpubenchError
from gpubench.files import replacing
from gpubench.hardware.cpu import cpu_name
from gpubench.records.run import Peaks

_VERSION = 1


class _CpuPeaksFile(msgspec.Struct):
    """Holds one file's content. The field names are stored: add fields, and never rename one."""

    version: int
    cpu: str
    threads: int
    peaks: Peaks


def stored_cpu_peaks(threads: int) -> Peaks | None:
    """Returns what was measured on this model of CPU with this many threads. A damaged file counts as none."""
    try:
        stored = msgspec.json.decode(_file_path(threads).read_bytes(), type=_CpuPeaksFile)
    except (OSError, ValueError, msgspec.DecodeError, RecursionError):
        return None
    if (stored.version, stored.cpu, stored.threads) != (_VERSION, cpu_name(), threads):
        return None
    peaks = stored.peaks
    rates = [peaks.dram_bytes_per_s, *peaks.tensor_flops_per_s.values(), *peaks.vector_flops_per_s.values()]
    return peaks if all(rate is None or rate > 0 for rate in rates) else None


def latest_cpu_peaks() -> tuple[int, Peaks] | None:
    """Returns the thread count and the rates of the latest measurement on this model of CPU, if there is one."""
    found = []
    for path in _folder().glob(f"{_file_prefix()}-*.json"):
        if count := re.fullmatch(r".*-([0-9]+)", path.stem):
            threads = int(count[1])
            if peaks := stored_cpu_peaks(threads):
                found.append((path.stat().st_mtime_ns, threads, peaks))
    if not found:
        return None
    _, threads, peaks = max(found, key=lambda entry: entry[:2])
    return threads, peaks


def store_cpu_peaks(peaks: Peaks, threads: int) -> None:
    """Replaces the stored rates in one step, so that no reader sees half a file."""
    path = _file_path(threads)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(msgspec.json.encode(_CpuPeaksFile(_VERSION, cpu_name(), threads, peaks)))
    except OSError as error:
        raise GpubenchError(
            f"cannot store the CPU's rates in {path.parent}: {error.strerror}. "
            "Set GPUBENCH_CACHE_DIR to a folder you can write to."
        ) from error


def _folder() -> Path:
    if chosen := os.environ.get("GPUBENCH_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "gpubench")


def _file_prefix() -> str:
    return f"cpu-{hashlib.sha256(cpu_name().encode()).hexdigest()[:12]}"


def _file_path(threads: int) -> Path:
    return _folder() / f"{_file_prefix()}-{threads}.json"
