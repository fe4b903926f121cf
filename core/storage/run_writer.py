"""Keeps a run file up to date with a run in progress."""

import contextlib
import fcntl
import os
import shutil
from io import FileIO
from pathlib import Path

from msgspec import json

from gpubench.errors import UsageError
from gpubench.files import draft_path
from gpubench.records.result import Result
from gpubench.records.run import Device, Run
from gpubench.storage.runfile import RUNS_FOLDER, run_file_bytes


def make_runs_folder() -> Path:
    """Makes .gpubench/, which git is told to ignore, and returns its path. Raises OSError."""
    RUNS_FOLDER.mkdir(exist_ok=True)
    if not (RUNS_FOLDER / ".gitignore").exists():
        (RUNS_FOLDER / ".gitignore").write_text("*\n")
    return RUNS_FOLDER


class RunWriter:
    """Writes each result of a run as it arrives, and keeps other runs from writing the same file.

    It begins by replacing the file with `run`. For a resumed run, that is what the file held, less a truncated line.
    """

    def __init__(self, path: Path, run: Run):
        self._path, self._run = Path(os.path.realpath(path)), run
        try:
            if path.parent == RUNS_FOLDER:
                make_runs_folder()
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = _open_locked(self._path)
        except OSError as error:
            raise self._unwritable(error) from error
        self.rewrite()

    def append(self, result: Result) -> None:
        """Adds a result to the run and to its file."""
        self._run.results.append(result)
        self._write(self._file, json.encode(result) + b"\n")

    def add_device(self, device: Device) -> None:
        """Adds a device to the header if it is new. Raises UsageError if its id stood for another GPU or lock."""
        known = next((each for each in self._run.environment.devices if each.id == device.id), None)
        if known and (known.name, known.locked_mhz) != (device.name, device.locked_mhz):
            raise UsageError(
                f"cannot go on: {device.id} is no longer the card, or the lock, that it was. Start a new run."
            )
        if known is None:
            self._run.environment.devices.append(device)
            self.rewrite()

    def rewrite(self) -> None:
        """Writes the whole file again after its header has changed. The swap is atomic, so no result is at risk."""
        content = run_file_bytes(self._run)
        if not os.fstat(self._file.fileno()).st_size:
            self._write(self._file, content)
            return
        draft = draft_path(self._path)
        try:
            replacement = _open_locked(draft)
            self._write(replacement, content)
            shutil.copymode(self._path, draft)
            os.fsync(replacement.fileno())
            os.replace(draft, self._path)
        except OSError as error:
            raise self._unwritable(error) from error
        finally:
            draft.unlink(missing_ok=True)
        self._file.close()
        self._file = replacement

    def _write(self, file: FileIO, content: bytes) -> None:
        try:
            while content:  # an unbuffered write may take only a part
                written = file.write(content)
                content = content[written:]
        except OSError as error:
            raise self._unwritable(error) from error

    def _unwritable(self, error: OSError) -> UsageError:
        return UsageError(f"cannot write {self._path}: {error.strerror}. Name another place with -o FILE.jsonl.")

    def __enter__(self) -> "RunWriter":
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._file.close()


def _open_locked(path: Path) -> FileIO:
    """Opens a file for appending. Raises UsageError if another run holds its lock."""
    file = FileIO(path, "a")
    with contextlib.suppress(OSError):  # some network disks have no locks
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise UsageError(f"another run is writing {path}. Wait for it, or name another file.") from None
    return file
