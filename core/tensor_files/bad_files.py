"""Turns what can be wrong with a file into an error that names the file."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from gpubench.errors import GpubenchError, UsageError
from gpubench.limits import MOST_INDEX_BYTES, check_nesting, read_limited


def corrupt_file_error(file: Path, cause: object) -> UsageError:
    """Returns the error to raise for a damaged file."""
    return UsageError(f"{file} is corrupt or truncated ({cause}). Copy or save it again.")


@contextlib.contextmanager
def report_read_errors(file: Path) -> Iterator[None]:
    """Turns any exception in the block into a UsageError that names `file`.

    It catches every kind, since damaged pickles and archives raise nearly every kind.
    """
    try:
        yield
    except GpubenchError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise UsageError(f"cannot read {file}: {error.strerror}. Check the path, and that all was copied.") from error
    except Exception as error:
        raise corrupt_file_error(file, str(error) or type(error).__name__) from error


def read_index(file: Path) -> bytes:
    """Returns the content of a file that says where tensors are, unless it is past the limit."""
    return read_limited(file, MOST_INDEX_BYTES, "Check that it is the right file, or save fewer tensors in one source.")


def read_json_index(file: Path) -> str:
    """Returns the text of such a file in JSON, which an editor or a shell may have saved in UTF-16 or with a mark."""
    data = read_index(file)
    text = data.decode(json.detect_encoding(data))
    check_nesting(file, text.encode())
    return text


def join_inside(folder: Path, name: str, named_by: Path) -> Path:
    """Returns `folder / name`, and refuses a name that leads outside the folder.

    Links are not resolved, because the files of a Hugging Face snapshot are all links to another folder.
    """
    parsed = PureWindowsPath(name)  # knows both kinds of slash, and drives
    if parsed.anchor or ".." in parsed.parts:
        raise UsageError(f"{named_by} names the file {name!r}, which is outside its folder. Get a sound copy.")
    return folder / name
