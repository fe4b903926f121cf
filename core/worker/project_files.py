"""Knows which of the project's files the user's code has imported, and keeps it from reading a file that is output."""

import builtins
import io
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from gpubench.files import file_digest, is_same_file
from gpubench.suite.discovery import SourceFile
from gpubench.text import is_encodable


class ImportedSources:
    """Keeps a digest of each file of the project that has been imported, from when it was first seen."""

    def __init__(self, files: Sequence[SourceFile]):
        """Takes the digests of the benchmark files, before they are imported."""
        self._began = time.time()
        self._root = Path(os.path.realpath(files[0].root)) if files else None
        self._modules: list[object] = []
        self._seen: set[str] = set()
        self._digests = {file.name: file_digest(Path(file.path)) or "" for file in files}

    def digests(self) -> dict[str, str]:
        """Returns the digests by the files' paths in the project. It is quick if nothing has been imported since."""
        modules: list[object] = list(sys.modules.values())
        if self._root and modules != self._modules:
            self._modules = modules
            new = [file for file in _module_files() if file not in self._seen]
            self._seen.update(new)
            for name, path in _in_project(self._root, new):
                if name not in self._digests and not self._was_generated(path):
                    self._digests[name] = file_digest(path) or ""
        return self._digests

    def _was_generated(self, path: Path) -> bool:
        """Tells whether the file is newer than this worker. Code that a benchmark writes may differ each time."""
        return self._began <= path.stat().st_mtime <= time.time()


def project_modules(root: Path) -> dict[str, str]:
    """Returns the digest that each imported file under `root` has now, by its path from there."""
    return {name: file_digest(path) or "" for name, path in _in_project(root, _module_files())}


def is_our_module(name: str) -> bool:
    """Tells whether a module is one of gpubench's, which may lie in the project without being part of it."""
    return name.partition(".")[0] == "gpubench"


def path_in_project(root: Path, file: str) -> Path | None:
    """Returns a file's path from `root`, or None if it is not the project's, as in a virtual environment there."""
    if "-packages" in file or not os.path.isabs(file):
        return None
    path = Path(os.path.realpath(file))
    in_environment = path.is_relative_to(sys.base_prefix) and Path(sys.base_prefix).is_relative_to(root)
    return path.relative_to(root) if path.is_relative_to(root) and not in_environment else None


def watch_for_reading(paths: Sequence[str], on_read: Callable[[str, str], None]) -> None:
    """Calls `on_read` with one of `paths`, and the name that was used, whenever Python's `open` is to read it.

    An audit hook would see more, but it slows the calls that are timed, and torch.compile would trace it.
    """
    plain_open = io.open

    def watched_open(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        opened = plain_open(file, mode, *args, **kwargs)
        if "r" in mode and not isinstance(file, int):
            for path in paths:
                if is_same_file(file, path):
                    on_read(path, os.fsdecode(file))
        return opened

    builtins.open = io.open = watched_open


def _module_files() -> Iterator[str]:
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")  # a lazy module would import on `getattr`
        if isinstance(file, str) and not is_our_module(name):
            yield file


def _in_project(root: Path, files: Iterable[str]) -> Iterator[tuple[str, Path]]:
    """Yields the name in the project and the whole path of each of these files that is the project's."""
    for file in files:
        relative = path_in_project(root, file)
        if relative and (root / relative).is_file() and is_encodable(str(relative)):
            yield relative.as_posix(), root / relative
