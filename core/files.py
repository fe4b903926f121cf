"""Handles files and folders so that nothing is lost.

A file is replaced whole or not at all, and never while it is being read.
"""

import contextlib
import errno
import hashlib
import itertools
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from gpubench.errors import OutputIsInput, UsageError

AnyPath = str | os.PathLike[str]


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Gives a draft to write, which takes the place of `path` only if the block ends well. Raises OSError.

    A link is followed, and the file keeps its permissions. A pipe or a device cannot be replaced, and is written to.
    """
    if _is_stream(path):
        with path.open("wb") as stream:
            yield stream
        return
    target = Path(os.path.realpath(path))
    draft = draft_path(target)
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())  # a network disk may only now say that it is full
        if target.exists():
            shutil.copymode(target, draft)
        _move(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def draft_path(path: Path) -> Path:
    """Returns an unused name beside a file, under which its new content can be written."""
    return path.with_name(f".gpubench-{os.urandom(6).hex()}.draft")


def write_file(path: Path, content: bytes) -> None:
    """Writes a whole file, and makes its folder if need be. Raises UsageError, and then leaves the file as it was."""
    try:
        _refuse_read_only(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(content)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}. Name another place.") from error


@contextlib.contextmanager
def put_back_if_read(paths: Iterable[Path]) -> Iterator[None]:
    """Puts back the files that a block has replaced, if it ends in OutputIsInput."""
    with contextlib.ExitStack() as stack:
        # An open file keeps its content when another takes its name.
        earlier = {path: stack.enter_context(path.open("rb")) for path in paths if has_content(path)}
        try:
            yield
        except OutputIsInput:
            for path, file in earlier.items():
                if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    write_file(path, file.read())
            raise


def has_content(path: Path) -> bool:
    """Tells whether a path leads to a regular file that is not empty."""
    return path.is_file() and path.stat().st_size > 0


def check_destinations(written: Sequence[Path], read: Iterable[AnyPath] = ()) -> None:
    """Raises UsageError unless each path can be written to, and is neither another of them nor one that is `read`."""
    existing = [path for path in written if os.path.isfile(path)]
    for source, path in itertools.product(read if existing else (), existing):
        if is_same_file(source, path):
            raise OutputIsInput.of(path, source)
    for first, second in itertools.combinations(written, 2):
        if is_same_file(first, second) and not _is_stream(first):
            names = f"{first} is named" if first == second else f"{first} and {second} are one file, named"
            raise UsageError(f"{names} for two outputs, and one would replace the other. Name two files.")
    for path in written:
        try:
            _try_writing(path)
        except OSError as error:
            raise UsageError(f"{path} cannot be written to: {error.strerror}. Name another place.") from None


def is_same_file(first: AnyPath, second: AnyPath) -> bool:
    """Tells whether two names lead to one file, which need not exist yet."""
    try:
        return os.path.samefile(first, second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


def file_digest(path: Path) -> str | None:
    """Returns the SHA-256 of a file's content, or None if it cannot be read."""
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError:
        return None


def working_folder() -> str | None:
    """Returns the working folder, or None if it has been removed."""
    try:
        return os.getcwd()
    except OSError:
        return None


@contextlib.contextmanager
def working_folder_restored() -> Iterator[None]:
    """Returns to the present working folder when a block ends, unless that folder is gone."""
    folder = working_folder()
    try:
        yield
    finally:
        if folder:
            with contextlib.suppress(OSError):
                os.chdir(folder)


def _is_stream(path: Path) -> bool:
    """Tells whether a path leads to a pipe, a terminal or another device."""
    try:
        mode = path.stat().st_mode
    except OSError:
        return False
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))


def _move(draft: Path, target: Path) -> None:
    try:
        os.replace(draft, target)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        shutil.copyfile(draft, target)  # a file that is mounted by itself, as into a container, cannot be replaced


def _try_writing(path: Path) -> None:
    """Raises the OSError that writing the file would, and leaves nothing behind."""
    _refuse_read_only(path)
    if _is_stream(path):
        return
    target = Path(os.path.realpath(path))
    with contextlib.suppress(FileNotFoundError):
        target.stat()  # which fails for a name that is too long, a loop of links, or a file in place of a folder
    if target.is_dir():
        raise _os_error(errno.EISDIR)
    nearest = next(folder for folder in target.parents if folder.exists())
    tempfile.TemporaryFile(dir=nearest).close()  # permissions do not tell, least of all to root


def _refuse_read_only(path: Path) -> None:
    """Raises OSError for a file that may not be written to, which its folder would still let a draft replace."""
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise _os_error(errno.EACCES)


def _os_error(number: int) -> OSError:
    return OSError(number, os.strerror(number))
