"""Reads a safetensors file, which holds the length of a JSON header, the header, and then each tensor's bytes.

The safetensors library is not used, because it misses these promises:

- Memory: `get_slice` maps or reads the whole tensor for a shard of columns. It keeps the promise only if the file is
  opened anew for each block of rows.
- Formats: `safe_open` refuses a whole file for one type that it does not know, or for a `__metadata__` value that is
  not a string. That rules out reading in blocks, and using it for the header alone. It also cannot slice fp4.
"""

import functools
import math
from collections.abc import Iterable
from pathlib import Path

import msgspec

from gpubench.errors import UsageError
from gpubench.limits import check_nesting
from gpubench.tensor_files.bad_files import report_read_errors
from gpubench.tensor_files.shapes import ITEM_BYTES, contiguous_stride, validate_sizes
from gpubench.tensor_files.stored import ByteRange, Source, StoredTensor, StridedView

_TORCH_TYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F4": "float4_e2m1fn_x2",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_LENGTH_BYTES = 8  # the header's length comes first, as a little-endian integer
_MAX_HEADER_BYTES = 100_000_000  # the format's own limit


class _HeaderEntry(msgspec.Struct):
    """Holds what the header says about one tensor."""

    dtype: str
    shape: tuple[int, ...]
    data_offsets: tuple[int, int]  # where its bytes start and end, counted from the end of the header


def is_safetensors(head: bytes) -> bool:
    """Tells whether a file's first bytes are a length below 4 GiB and then the start of a JSON object."""
    return head[4:8] == bytes(4) and head[8:9] == b"{"


def open_safetensors(file: Path) -> Source:
    """Reads the header, and checks that its tensors fill the rest of the file exactly."""
    with report_read_errors(file), file.open("rb") as stream:
        file_bytes = file.stat().st_size
        header_bytes = int.from_bytes(stream.read(_LENGTH_BYTES), "little")
        data_start = _LENGTH_BYTES + header_bytes
        if data_start > file_bytes or header_bytes > _MAX_HEADER_BYTES:
            raise ValueError("its header is longer than the file")
        text = stream.read(header_bytes)
        check_nesting(file, text)
        header = msgspec.json.decode(text, type=dict[str, object])
        _refuse_rank_slices(file, header.pop("__metadata__", None))
        entries = msgspec.convert(header, dict[str, _HeaderEntry])
        expected_bytes = data_start + _count_data_bytes(entries.values())
        if file_bytes != expected_bytes:
            raise ValueError(f"it has {file_bytes:,} bytes, and should have {expected_bytes:,}")
        tensors = {name: _describe_tensor(file, data_start, entry) for name, entry in entries.items()}
    return Source.from_tensors(file, "safetensors", tensors)


def _refuse_rank_slices(file: Path, metadata: object) -> None:
    """Refuses a file in which PyTorch's Hugging Face writer left one rank's slices under the whole tensors' names."""
    if not isinstance(metadata, dict) or not metadata.get("DCP_SHARDING_INFO"):
        return
    for placement in msgspec.json.decode(metadata["DCP_SHARDING_INFO"]).values():
        if any(placement["saved_offsets"] or ()):
            raise UsageError(f"{file} holds one rank's slices, not whole tensors. Consolidate the checkpoint first.")


def _count_data_bytes(entries: Iterable[_HeaderEntry]) -> int:
    """Returns the total length of the tensors. Raises ValueError unless each starts where another ends."""
    total = 0
    for start, end in sorted(entry.data_offsets for entry in entries):
        if start != total or end < start:
            raise ValueError("its tensors overlap or leave gaps")
        total = end
    return total


def _describe_tensor(file: Path, data_start: int, entry: _HeaderEntry) -> StoredTensor:
    """Converts an entry of the header. A type that torch lacks keeps the file's name, so that it can be listed."""
    dtype = _TORCH_TYPES.get(entry.dtype, entry.dtype)
    shape = validate_sizes(entry.shape)
    if entry.dtype == "F4":  # the file counts values, and torch counts pairs
        shape = (*shape[:-1], shape[-1] // 2)
    start, end = entry.data_offsets
    if dtype in ITEM_BYTES and end - start != math.prod(shape) * ITEM_BYTES[dtype]:
        raise ValueError("a tensor's shape does not match its length")
    storage = ByteRange(file, data_start + start, end - start)
    locate = functools.partial(StridedView, storage, dtype, shape, contiguous_stride(shape))
    return StoredTensor.in_one_chunk(file, dtype, shape, None, locate)
