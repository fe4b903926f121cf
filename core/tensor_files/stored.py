"""Holds the records that say where a tensor's bytes lie on disk.

Every format is reduced to these, so that one reader serves them all. A `Source` has named `StoredTensor`s. Each has
one or more `Chunk`s, and each chunk is a `StridedView` of a `ByteRange` in a file.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpubench.tensor_files.shapes import ITEM_BYTES, Shape, span, validate_sizes


@dataclass(frozen=True)
class ByteRange:
    """Points to consecutive bytes in a file, with their checksum if the format has one."""

    file: Path
    start: int
    length: int
    crc32: int | None = None
    compressed_member: str | None = None  # the member of a zip archive, in whose unpacked bytes the range lies


@dataclass(frozen=True)
class StridedView:
    """Lays a tensor over a range of bytes. Making one that does not fit in the range raises ValueError."""

    storage: ByteRange
    dtype: str
    shape: Shape
    stride: Shape  # in elements
    offset: int = 0  # in elements
    conj: bool = False  # the stored values must be conjugated
    neg: bool = False  # the stored values must be negated
    big_endian: bool = False

    def __post_init__(self) -> None:
        validate_sizes((self.offset, *self.shape, *self.stride))
        elements = span(self.shape, self.stride)
        if elements and (self.offset + elements) * ITEM_BYTES[self.dtype] > self.storage.length:
            raise ValueError("a tensor reaches beyond its storage")


@dataclass(frozen=True)
class Chunk:
    """Describes a rectangular part of a tensor. Its file is not opened until `locate` is called."""

    corner: Shape  # the index of its first element in the whole tensor
    shape: Shape
    locate: Callable[[], StridedView]


@dataclass(frozen=True)
class StoredTensor:
    """Describes a tensor in a source, without its values."""

    dtype: str  # torch's name for it, or the file's if torch has none
    shape: Shape
    file: Path  # the one that describes it
    chunks: Sequence[Chunk]
    stride: Shape | None = None  # None where the format keeps no strides

    @classmethod
    def in_one_chunk(
        cls, file: Path, dtype: str, shape: Shape, stride: Shape | None, locate: Callable[[], StridedView]
    ) -> "StoredTensor":
        """Describes a tensor that is stored in one piece."""
        origin = (0,) * len(shape)
        return cls(dtype, shape, file, [Chunk(origin, shape, locate)], stride)

    @classmethod
    def from_view(cls, file: Path, view: StridedView) -> "StoredTensor":
        """Describes a tensor whose place on disk is known already."""
        return cls.in_one_chunk(file, view.dtype, view.shape, view.stride, lambda: view)

    @property
    def nbytes(self) -> int | None:
        """Returns the size of the values, or None if torch lacks their type."""
        if self.dtype not in ITEM_BYTES:
            return None
        return math.prod(self.shape) * ITEM_BYTES[self.dtype]


@dataclass(frozen=True)
class Source:
    """Holds the names of the tensors in a file or folder, each with a function that describes the tensor."""

    path: Path
    kind: str
    tensors: Mapping[str, Callable[[], StoredTensor]]  # lazy, since a source may have a file for each tensor

    @classmethod
    def from_tensors(cls, path: Path, kind: str, tensors: Mapping[str, StoredTensor]) -> "Source":
        """Makes a source whose tensors have all been described already."""
        return cls(path, kind, {name: _constant(tensor) for name, tensor in tensors.items()})


def _constant(tensor: StoredTensor) -> Callable[[], StoredTensor]:
    return lambda: tensor
