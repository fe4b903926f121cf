"""Packs the user's project for nodes that share no disk. Ray's own packing would leave out what git ignores."""

import contextlib
import itertools
import os
import sys
import zipfile
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpubench.errors import UsageError
from gpubench.suite.loader import package_of
from gpubench.supervisor.ray.messages import ActorConfig
from gpubench.text import pluralize

LARGEST_FILE = 10 << 20
LARGEST_TOTAL = 100 << 20
MOST_FILES = 20_000
# Ray puts the archive's folder on the import path. No module can be found under these names.
_PROJECT, _POINTS = Path("project-files"), Path("points-file")
_NEVER_ENTERED = ("__pycache__", "node_modules", "site-packages")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


def pack(config: ActorConfig, archive: Path) -> tuple[ActorConfig, list[str]]:
    """Writes the archive, and returns the configuration with its paths inside that, and notices of what is left out."""
    files, settings = config.worker.files, config.worker.settings
    sources = [Path(file.path) for file in files]
    # A package's parent is only a place to import from, and may be the whole home folder.
    packages = [folder.joinpath(*names[:1]) for folder, names in map(package_of, sources)]
    root = Path(os.path.commonpath([files[0].root, *packages]))

    def shipped(path: Path) -> Path:
        return _PROJECT / (root.name or "root") / path.relative_to(root)

    needed = {shipped(source): source for source in sources}
    if settings.points_file:
        points = _POINTS / Path(settings.points_file).name
        needed[points] = Path(settings.points_file)
        settings = replace(settings, points_file=str(points))
    chosen, notices = _choose_files(root, sources)
    _write_archive(archive, needed, optional={shipped(path): path for path in chosen})
    shipped_files = [file._replace(path=str(shipped(Path(file.path)))) for file in files]
    worker = replace(config.worker, settings=settings, files=shipped_files)
    # Such as the src/ of an editable install: the code to time is this copy, whatever a node has installed.
    holders = {folder for path in chosen for folder in path.parents if folder.is_relative_to(root)}
    import_path = [Path(os.path.abspath(entry)) for entry in sys.path]
    imports = [str(shipped(folder)) for folder in import_path if folder in holders]
    directory = shipped(Path.cwd() if Path.cwd().is_relative_to(root) else root)
    return replace(config, worker=worker, directory=str(directory), import_folders=imports), notices


def _write_archive(archive: Path, needed: dict[Path, Path], optional: dict[Path, Path]) -> None:
    """Stores files under their names in the archive. An optional one that cannot be read is left out."""
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as packed:
        for name, path in (optional | needed).items():
            try:
                packed.write(path, name)
            except (OSError, UnicodeError) as error:
                if name in needed:
                    reason = getattr(error, "strerror", error)
                    raise UsageError(f"cannot read {path}: {reason}. Check that path.") from None


def _choose_files(root: Path, sources: Sequence[Path]) -> tuple[list[Path], list[str]]:
    """Returns the files that fit in the archive, and notices of those that do not.

    Code comes first, then what lies with the benchmarks, and the small before the large.
    """
    homes = list(dict.fromkeys(source.parent for source in sources))
    sizes = dict(itertools.islice(_files_nearest_first([*homes, root]), MOST_FILES))
    chosen, left, room = [], [], LARGEST_TOTAL
    for path in sorted(sizes, key=lambda path: (path.suffix != ".py", path.parent not in homes, sizes[path])):
        if sizes[path] <= min(LARGEST_FILE, room):
            chosen.append(path)
            room -= sizes[path]
        else:
            left.append(str(path.relative_to(root)))
    notices = []
    if left:
        names = ", ".join(left[:3])
        if len(left) > 3:
            names += f" and {pluralize(len(left) - 3, 'other file')}"
        notices.append(
            f"Too large to send to the nodes: {names}. "
            "If a benchmark needs such a file, read it from a disk that all nodes share."
        )
    if len(sizes) == MOST_FILES:
        notices.append(f"Only the {MOST_FILES:,} files of {root} that are nearest to the benchmarks go to the nodes.")
    return chosen, notices


def _files_nearest_first(starts: Sequence[Path]) -> Iterator[tuple[Path, int]]:
    """Yields the files under these folders with their sizes. Links are followed, unless they lead back up."""
    waiting, seen = deque(starts), set()
    while waiting:
        folder = waiting.popleft()
        if folder in seen:
            continue
        seen.add(folder)
        for path in _entries(folder):
            with contextlib.suppress(OSError):
                if path.is_file():
                    yield path, path.stat().st_size
                elif path.is_dir() and not _is_environment(path) and not _leads_back(path):
                    waiting.append(path)


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError:
        return []


def _is_environment(folder: Path) -> bool:
    return folder.name in _NEVER_ENTERED or any((folder / mark).exists() for mark in _ENVIRONMENT_MARKS)


def _leads_back(folder: Path) -> bool:
    return folder.is_symlink() and any(above.resolve().is_relative_to(folder.resolve()) for above in folder.parents)
