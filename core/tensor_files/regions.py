"""Copies a region of a stored tensor into memory, reading little else and holding little at a time.

Files are read, not mapped: the mapped pages that a shard of columns touches add up to several times the shard.
"""

import contextlib
import functools
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpubench.errors import UsageError
from gpubench.tensor_files.bad_files import report_read_errors
from gpubench.tensor_files.box import Box
from gpubench.tensor_files.shapes import ITEM_BYTES, Shape, span
from gpubench.tensor_files.stored import ByteRange, StoredTensor, StridedView

_BUFFER_BYTES = 4 << 20  # the most that is read at once
_PAGE_BYTES = 4096  # a smaller gap is read through, since the system reads it anyway


class ChunkRead(NamedTuple):
    """Says which part of a wanted region comes from one chunk."""

    view: StridedView  # the whole chunk
    corner: Shape  # where the part starts in the chunk
    destination: Box  # where it goes, counted from the start of the wanted region


def plan_reads(name: str, stored: StoredTensor, wanted: Box) -> list[ChunkRead]:
    """Returns reads that together cover `wanted` exactly, and raises UsageError if the chunks leave a gap."""
    reads = []
    gaps = [] if wanted.is_empty else [wanted]
    for chunk in stored.chunks:
        covered = Box.at(chunk.corner, chunk.shape)
        overlaps = [gap.intersect(covered) for gap in gaps]
        parts = [overlap for overlap in overlaps if not overlap.is_empty]
        if not parts:
            continue
        view = chunk.locate()
        for part in parts:
            reads.append(ChunkRead(view, part.relative_to(chunk.corner).start, part.relative_to(wanted.start)))
        gaps = [rest for gap in gaps for rest in gap.subtract(covered)]
    if gaps:
        raise UsageError(f"{stored.file} has no chunk that covers {name}{gaps[0]}. Save it again, from every rank.")
    return reads


def read_into(target: NDArray[Any], view: StridedView, corner: Shape) -> None:
    """Fills `target`, whose items are raw elements, with the region of `view` that starts at `corner`."""
    storage, item_bytes = view.storage, ITEM_BYTES[view.dtype]
    first_element = view.offset + sum(index * step for index, step in zip(corner, view.stride, strict=True))
    with report_read_errors(storage.file):
        # A checksum covers a whole storage, so it is not worth reading for a small part of a large one.
        if storage.crc32 is not None and storage.length <= max(2 * target.nbytes, _BUFFER_BYTES):
            _verify_checksum(storage, storage.file.stat().st_mtime_ns)
        with _open_storage(storage) as stream:
            file_order = sorted(range(target.ndim), key=lambda dim: -view.stride[dim])
            strides = tuple(view.stride[dim] * item_bytes for dim in file_order)
            _copy_strided(stream, storage.start + first_element * item_bytes, strides, target.transpose(file_order))
    if view.big_endian:
        number_bytes = item_bytes // 2 if view.dtype.startswith("complex") else item_bytes
        target[..., np.newaxis].view(f"u{number_bytes}").byteswap(inplace=True)


@contextlib.contextmanager
def _open_storage(storage: ByteRange) -> Iterator[IO[bytes]]:
    """Opens the stream in which a range's positions count. A compressed one seeks by unpacking what it passes."""
    if storage.compressed_member is None:
        with storage.file.open("rb", buffering=0) as stream:
            yield stream
    else:
        with zipfile.ZipFile(storage.file) as archive, archive.open(storage.compressed_member) as member:
            yield member


def _copy_strided(stream: IO[bytes], position: int, strides: Shape, target: NDArray[Any]) -> None:
    """Fills `target` from `position` in the file. `strides` are the file's, in bytes, and the largest comes first.

    It splits the work along the first dimension until each piece fits in the buffer and has no large gap.
    """
    length = span(target.shape, strides) - 1 + target.itemsize
    if target.ndim > 0:
        rows, row_stride = len(target), strides[0]
        row_length = length - (rows - 1) * row_stride
        gap = row_stride - row_length
        if rows == 1 or gap > _PAGE_BYTES or row_length > _BUFFER_BYTES:
            for row in range(rows):
                _copy_strided(stream, position + row * row_stride, strides[1:], target[row, ...])
            return
        if length > _BUFFER_BYTES:
            half = rows // 2
            _copy_strided(stream, position, strides, target[:half])
            _copy_strided(stream, position + half * row_stride, strides, target[half:])
            return
    stream.seek(position)
    target[...] = np.ndarray(target.shape, target.dtype, _read_exactly(stream, length), strides=strides)


def _read_exactly(stream: IO[bytes], length: int) -> bytes:
    """Reads `length` bytes from an unbuffered file, which may give fewer at a time."""
    data = stream.read(length)
    while len(data) < length:
        more = stream.read(length - len(data))
        if not more:
            raise ValueError("it ends early")
        data += more
    return data


@functools.lru_cache(maxsize=4096)
def _verify_checksum(storage: ByteRange, _modified_ns: int) -> None:
    """Raises ValueError unless the bytes match their CRC-32. A match is remembered until the file is modified."""
    checksum = 0
    with _open_storage(storage) as stream:
        stream.seek(storage.start)
        for done in range(0, storage.length, _BUFFER_BYTES):
            block = _read_exactly(stream, min(_BUFFER_BYTES, storage.length - done))
            checksum = zlib.crc32(block, checksum)
    if checksum != storage.crc32:
        raise ValueError("its values do not match their checksum")
