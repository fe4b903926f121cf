"""Reads what `torch.save` wrote, in the zip or the legacy format, as a file of its own or inside another file.

`torch.load(weights_only=True, mmap=True)` is not used, because it misses these promises:

- Memory: copying a shard of columns out of the mapped file makes the whole tensor resident.
- Damage: it does not verify checksums, so a flipped bit gives wrong values with no error.
- Formats: it cannot map a legacy file. It refuses pickle protocol 4, and by default a checkpoint that also holds a
  NumPy value or an `argparse.Namespace`.

It would also make the supervisor import torch to check `--inputs`.
"""

import io
import itertools
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from gpubench.errors import UsageError
from gpubench.limits import MOST_FILE_NESTING, MOST_INDEX_BYTES, limit_error
from gpubench.tensor_files.bad_files import report_read_errors
from gpubench.tensor_files.pickles import DataUnpickler, SavedStorage, SavedTensor
from gpubench.tensor_files.stored import ByteRange, Source, StoredTensor, StridedView
from gpubench.tensor_files.zip_members import ZIP_START, locate_uncompressed

_PICKLE_STARTS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_LEGACY_COUNT_BYTES = 8
_MAX_ITEMS = 5_000_000


class TorchArchive(NamedTuple):
    """Holds the object that was saved, with stand-ins for its tensors, and where each storage lies."""

    content: Any
    storages: dict[str, ByteRange]

    def locate_storage(self, storage: SavedStorage) -> ByteRange:
        """Returns where a storage's bytes lie."""
        return self.storages[storage.key]

    def locate_tensor(self, saved: SavedTensor) -> StridedView:
        """Returns where a tensor's values lie. Raises ValueError if it does not fit in its storage."""
        storage = self.locate_storage(saved.storage)
        conj, neg = bool(saved.flags.get("conj")), bool(saved.flags.get("neg"))
        return StridedView(storage, saved.dtype, saved.shape, saved.stride, saved.offset, conj, neg)


def is_torch_file(head: bytes) -> bool:
    """Tells whether a file's first bytes are those of a zip archive or a pickle."""
    return head.startswith((ZIP_START, *_PICKLE_STARTS))


def open_torch_file(file: Path) -> Source:
    """Names each tensor by its nested keys, joined with dots. A lone tensor gets the file's stem."""
    archive = read_archive(file)
    tensors = {}
    with report_read_errors(file):
        for keys, saved in _walk_tensors(archive.content, (), itertools.count()):
            name = ".".join(keys) or file.stem
            if name in tensors:
                raise UsageError(f"{file} has two tensors whose keys join to {name!r}. Save it with one renamed.")
            tensors[name] = StoredTensor.from_view(file, archive.locate_tensor(saved))
    return Source.from_tensors(file, "torch.save file", tensors)


def _walk_tensors(
    item: Any, keys: tuple[str, ...], visits: Iterator[int]
) -> Iterator[tuple[tuple[str, ...], SavedTensor]]:
    """Yields each tensor in nested dicts, lists and tuples, with the keys that lead to it."""
    if next(visits) > _MAX_ITEMS:  # a small pickle can nest one list in itself many times over
        raise ValueError("it holds too many items")
    if len(keys) > MOST_FILE_NESTING:
        raise ValueError(f"it has at least {len(keys)} levels of nesting, and the limit is {MOST_FILE_NESTING}")
    if isinstance(item, SavedTensor):
        yield keys, item
    elif isinstance(item, dict):
        for key, child in item.items():
            yield from _walk_tensors(child, (*keys, str(key)), visits)
    elif isinstance(item, list | tuple):
        for position, child in enumerate(item):
            yield from _walk_tensors(child, (*keys, str(position)), visits)


def read_archive(file: Path, start: int = 0, length: int | None = None) -> TorchArchive:
    """Reads the pickle, and no values, of the archive in `length` bytes from `start`, by default the whole file."""
    with report_read_errors(file), file.open("rb") as stream:
        file_bytes = stream.seek(0, io.SEEK_END)
        end = file_bytes if length is None else start + length
        if end > file_bytes:
            raise ValueError(f"it has {file_bytes:,} bytes, and should have at least {end:,}")
        stream.seek(start)
        is_zip = stream.read(len(ZIP_START)) == ZIP_START
        stream.seek(start)
        archive = _read_zip(stream, end, file) if is_zip else _read_legacy(stream, file)
        if any(storage.start + storage.length > end for storage in archive.storages.values()):
            raise ValueError("a storage reaches beyond its end")
        return archive


def _read_zip(whole_file: IO[bytes], end: int, file: Path) -> TorchArchive:
    """Reads the zip archive that ends at `end`. Its one folder has `data.pkl`, and `data/<key>` for each storage."""
    stream = io.BufferedReader(_TruncatedStream(whole_file, end))
    with zipfile.ZipFile(stream) as archive:
        members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
        if "data.pkl" not in members:
            raise UsageError(f"{file} is a zip archive, but not one from torch.save. Unpack it, or name another file.")

        def locate_member(name: str) -> ByteRange:
            member = members[name]
            if member.compress_type != zipfile.ZIP_STORED:
                raise UsageError(f"{file} was compressed after it was saved. Load it and save it again with torch.")
            return locate_uncompressed(stream, member, file)

        def read_member(name: str) -> bytes:
            if (count := members[name].file_size) > MOST_INDEX_BYTES:
                raise limit_error(f"{name} in {file}", count, "bytes", MOST_INDEX_BYTES, "Save the tensors alone.")
            if members[name].CRC:
                return archive.read(members[name])
            # zipfile would take the missing checksum for a wrong one.
            stream.seek(locate_member(name).start)
            return stream.read(members[name].file_size)

        if "byteorder" in members and read_member("byteorder") != b"little":
            raise UsageError(f"{file} is big-endian. Load it and save it again with torch on this machine.")
        unpickler = DataUnpickler(io.BytesIO(read_member("data.pkl")), file)
        content = unpickler.load()
        return TorchArchive(content, {key: locate_member(f"data/{key}") for key in unpickler.storages})


def _read_legacy(stream: IO[bytes], file: Path) -> TorchArchive:
    """Reads the legacy format, which has five pickles, and then each storage after its count of elements."""
    if DataUnpickler(stream, file).load() != _LEGACY_MAGIC:
        raise UsageError(f"{file} is a pickle, but not one from torch.save. Save its tensors with torch.save.")
    DataUnpickler(stream, file).load()  # the format's version
    DataUnpickler(stream, file).load()  # facts about the system that saved it
    unpickler = DataUnpickler(stream, file)
    content = unpickler.load()
    keys_in_order = DataUnpickler(stream, file).load()
    storages = {}
    position = stream.tell()
    for key in keys_in_order:
        storage = ByteRange(file, position + _LEGACY_COUNT_BYTES, unpickler.storages[key].nbytes)
        storages[key] = storage
        position = storage.start + storage.length
    return TorchArchive(content, storages)


class _TruncatedStream(io.RawIOBase):
    """Makes a file seem to stop at `end`, since zipfile finds an archive from its end, whatever comes before it."""

    def __init__(self, stream: IO[bytes], end: int) -> None:
        self._stream, self._end = stream, end

    def readable(self) -> bool:
        """Tells `io` that the stream can be read."""
        return True

    def seekable(self) -> bool:
        """Tells `io` that the stream can seek."""
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Moves as a file does, but takes `end` for the end of the file."""
        if whence == io.SEEK_END:
            return self._stream.seek(self._end + offset)
        return self._stream.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        """Fills the buffer with no bytes from beyond `end`, and returns how many it read."""
        remaining = max(0, self._end - self._stream.tell())
        data = self._stream.read(min(len(buffer), remaining))
        buffer[: len(data)] = data
        return len(data)
