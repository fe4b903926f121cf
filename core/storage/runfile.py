"""Reads and encodes run files. A run file is JSON Lines: a header, and then one line for each result."""

import codecs
import os
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import json

from gpubench.errors import UsageError
from gpubench.limits import MOST_RUN_FILE_BYTES, check_nesting, read_limited
from gpubench.records.result import Result
from gpubench.records.run import FORMAT_VERSION, Header, Run

RUNS_FOLDER = Path(".gpubench")
_NOT_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_decode_result = json.Decoder(Result).decode


class StoredRun(NamedTuple):
    """Holds a run as it was read from a file."""

    run: Run
    truncated: bool  # its last line was cut short, and is left out


def new_run_path(name: str) -> Path:
    """Returns a path under .gpubench/ for a run that starts now."""
    return RUNS_FOLDER / f"{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}-{name}.jsonl"


def run_file_bytes(run: Run) -> bytes:
    """Returns the whole content of a run's file."""
    header = Header(**{name: getattr(run, name) for name in Header.__struct_fields__})
    return b"".join(json.encode(record) + b"\n" for record in (header, *run.results))


def read_run(path: Path) -> StoredRun:
    """Reads a run file. Raises UsageError if it is not one, or is damaged anywhere but in its last line."""
    return _read_lines(path, _content(path))


def read_run_or_export(path: Path) -> StoredRun:
    """Reads a run file, or what `--format json` gave, which is fit to read but not to add to."""
    content = _content(path)
    try:
        json.decode(content, type=msgspec.Raw)
    except _NOT_JSON as error:
        if _starts_like_export(content):
            check_nesting(path, content)
            raise UsageError(f"{path} is not whole JSON: {error}. Name the run's .jsonl file instead.") from None
        return _read_lines(path, content)
    run = _decode_run(path, content)
    for result in run.results:  # each view derives these afresh
        result.speedup = result.disagreement = result.headroom = None
    return StoredRun(run, truncated=False)


def read_header(path: Path) -> Header:
    """Reads only the first line of a run file."""
    return _decode_run(path, _content(path, first_line=True))


def _starts_like_export(content: bytes) -> bool:
    """Tells whether the content opens as indented JSON does, and not with a whole header on its first line."""
    first_words = content.split(maxsplit=2)[:2]
    first_line = content.partition(b"\n")[0]
    return first_words == [b"{", b'"version":'] and not _is_json(first_line)


def _content(path: Path, first_line: bool = False) -> bytes:
    try:
        if first_line:
            with path.open("rb") as file:
                content = file.readline(MOST_RUN_FILE_BYTES)
        else:
            content = read_limited(path, MOST_RUN_FILE_BYTES, "Check that it is a run file, or use --split.")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Name a run file, such as one in .gpubench/.") from None
    return content.removeprefix(codecs.BOM_UTF8)


def _read_lines(path: Path, content: bytes) -> StoredRun:
    lines = [(number, line) for number, line in enumerate(content.split(b"\n"), 1) if line.strip()]
    run = _decode_run(path, lines[0][1] if lines else b"")
    for number, line in lines[1:]:
        check_nesting(f"{path}:{number}", line)
        try:
            run.results.append(_decode_result(line))
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            last_number, _ = lines[-1]
            if number == last_number and not _is_json(line):
                return StoredRun(run, truncated=True)
            raise UsageError(f"{path}:{number} is not a result: {error}. Mend or delete that line.") from None
    return StoredRun(run, truncated=False)


def _decode_run(path: Path, content: bytes) -> Run:
    """Decodes a header, which gives a run with no results, or a whole JSON export."""
    if content.lstrip().startswith(b"{"):
        check_nesting(path, content)
    fields = json.decode(content) if _is_json(content) else None
    if not isinstance(fields, dict) or not isinstance(fields.get("version"), int) or "environment" not in fields:
        raise UsageError(f"{path} is not a run file. Name the .jsonl file that `gpubench run` wrote, as it wrote it.")
    if fields["version"] > FORMAT_VERSION:
        raise UsageError(
            f"{path} has format version {fields['version']}, and this gpubench reads up to {FORMAT_VERSION}. "
            "Upgrade gpubench."
        )
    try:
        return msgspec.convert(fields, Run)
    except msgspec.ValidationError as error:
        raise UsageError(f"{path} is damaged: {error}. Mend that value.") from None


def _is_json(line: bytes) -> bool:
    try:
        json.decode(line)
    except _NOT_JSON:
        return False
    return True
