"""Reads NumPy's `.npy` file, which holds a header and one array's bytes, and `.npz`, which is a zip archive of those.

NumPy parses the headers. `numpy.load` is not used for the values, because it misses this promise:

- Memory: it reads the whole of an array in an `.npz`, and a shard of columns makes the whole of a mapped one resident.
"""

import functools
import zipfile
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from gpubench.errors import UsageError
from gpubench.tensor_files.bad_files import report_read_errors
from gpubench.tensor_files.shapes import ITEM_BYTES, Shape, contiguous_stride, validate_sizes
from gpubench.tensor_files.stored import ByteRange, Source, StoredTensor, StridedView
from gpubench.tensor_files.zip_members import ZIP_START, locate_uncompressed

_NAMES_OF_KINDS = {"O": "object", "S": "string", "U": "string", "V": "structured"}


class _ArrayHeader(NamedTuple):
    """Holds what a header says about its array, in torch's terms."""

    dtype: str
    shape: Shape
    stride: Shape
    big_endian: bool
    length: int  # of the header, in bytes

    def view(self, storage: ByteRange, offset: int) -> StridedView:
        """Lays the array over these bytes. Raises ValueError if it does not fit."""
        return StridedView(storage, self.dtype, self.shape, self.stride, offset, big_endian=self.big_endian)


def is_npy(head: bytes) -> bool:
    """Tells whether a file's first bytes are those of an `.npy` file."""
    return head.startswith(npy_format.MAGIC_PREFIX)


def is_npz(file: Path, head: bytes) -> bool:
    """Tells whether a file that starts with `head` is a zip archive of `.npy` files."""
    if not head.startswith(ZIP_START):
        return False
    with report_read_errors(file), zipfile.ZipFile(file) as archive:
        return any(name.endswith(".npy") for name in archive.namelist())


def open_npy(file: Path) -> Source:
    """Gives the file's one array the file's stem as its name."""
    tensor = _describe_npy(file)
    if tensor.dtype not in ITEM_BYTES:
        raise UsageError(f"{file} has the type {tensor.dtype}, which torch lacks. Save an array of plain numbers.")
    return Source.from_tensors(file, "NumPy array", {file.stem: tensor})


def open_npy_folder(folder: Path) -> Source:
    """Names the array in each of the folder's `.npy` files by the file's stem."""
    tensors = {file.stem: functools.partial(_describe_npy, file) for file in find_npy_files(folder)}
    return Source(folder, "NumPy arrays", tensors)


def find_npy_files(folder: Path) -> list[Path]:
    """Returns the folder's `.npy` files, without the hidden ones that macOS leaves beside them."""
    return sorted(file for file in folder.glob("[!.]*.npy") if file.is_file())


def open_npz(file: Path) -> Source:
    """Names each array as `numpy.load` does. One of a type that torch lacks is listed, and cannot be loaded."""
    with report_read_errors(file), file.open("rb") as stream, zipfile.ZipFile(stream) as archive:
        tensors = {}
        for member in archive.infolist():
            if not member.filename.endswith(".npy"):
                continue
            with archive.open(member) as member_stream:
                header = _read_header(member_stream, file)
            if member.compress_type == zipfile.ZIP_STORED:
                storage = locate_uncompressed(stream, member, file)
            else:
                storage = ByteRange(file, 0, member.file_size, member.CRC, compressed_member=member.filename)
            tensors[member.filename.removesuffix(".npy")] = _describe_member(header, storage)
    return Source.from_tensors(file, "NumPy archive", tensors)


def _describe_npy(file: Path) -> StoredTensor:
    with report_read_errors(file), file.open("rb") as stream:
        header = _read_header(stream, file)
        if header.dtype not in ITEM_BYTES:
            return StoredTensor(header.dtype, header.shape, file, [])
        storage = ByteRange(file, header.length, file.stat().st_size - header.length)
        return StoredTensor.from_view(file, header.view(storage, 0))


def _describe_member(header: _ArrayHeader, storage: ByteRange) -> StoredTensor:
    """Describes an array of an archive. Its storage takes in the header, since the checksum does."""
    if header.dtype not in ITEM_BYTES:
        return StoredTensor(header.dtype, header.shape, storage.file, [])
    offset, remainder = divmod(header.length, ITEM_BYTES[header.dtype])
    if remainder:
        raise ValueError("an array's header is not padded as the format requires")
    return StoredTensor.from_view(storage.file, header.view(storage, offset))


def _read_header(stream: IO[bytes], file: Path) -> _ArrayHeader:
    """Reads the header and nothing after it, so the pickle of an array of objects is never touched."""
    major, _ = npy_format.read_magic(stream)
    if major > 3:
        raise UsageError(f"{file} has version {major} of NumPy's format. Upgrade gpubench.")
    # Version 3 differs from 2 only in how the field names of a structured type are encoded.
    read = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
    sizes, fortran_order, dtype = read(stream)
    shape = validate_sizes(sizes)
    stride = contiguous_stride(shape[::-1])[::-1] if fortran_order else contiguous_stride(shape)
    return _ArrayHeader(_type_name(dtype), shape, stride, dtype.str.startswith(">"), stream.tell())


def _type_name(dtype: np.dtype[Any]) -> str:
    """Returns torch's name for a type, which is NumPy's too, or else a word for its kind."""
    if dtype.kind == "V" and dtype.names is None:
        return "void"  # what NumPy saves of a type from another library, such as bfloat16
    return _NAMES_OF_KINDS.get(dtype.kind, dtype.name)
