"""Finds a tensor in a source, and reads a region of it into a torch tensor."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gpubench.errors import UsageError
from gpubench.inputs.memory import dtype_name, tensor_on_storage
from gpubench.tensor_files.box import Box
from gpubench.tensor_files.regions import plan_reads, read_into
from gpubench.tensor_files.shapes import ITEM_BYTES, Shape, contiguous_stride, span
from gpubench.tensor_files.sources import find_tensor, open_source
from gpubench.tensor_files.stored import StoredTensor, StridedView

# NumPy lacks bfloat16 and fp8, so elements are moved as a type of the same size that both libraries have.
_RAW_TORCH_TYPES = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}
_RAW_NUMPY_TYPES = {1: "u1", 2: "u2", 4: "u4", 8: "u8", 16: "V16"}


def find_matching_tensor(path: str, name: str, shape: Shape | None, dtype: torch.dtype | None) -> StoredTensor:
    """Returns the stored tensor with this name. Raises UsageError if a shape or type is given and is not its own."""
    stored = find_tensor(open_source(path), name)
    what = f"{name} in {stored.file}"
    if stored.dtype not in ITEM_BYTES:
        raise UsageError(
            f"{what} has the type {stored.dtype}, which torch lacks. Save it as uint8, or as plain numbers."
        )
    if shape is not None and shape != stored.shape:
        raise UsageError(
            f"{what} has the shape {list(stored.shape)}, not {list(shape)}. Ask for the shape of the whole tensor."
        )
    if dtype is not None and dtype_name(dtype) != stored.dtype:
        raise UsageError(
            f"{what} is {stored.dtype}, not {dtype_name(dtype)}. To cast it, load it as it is and call .to({dtype})."
        )
    return stored


def read_region(
    name: str, stored: StoredTensor, region: Box, stride: Shape | None, device: torch.device | str
) -> torch.Tensor:
    """Returns a region of a stored tensor in new memory, with this stride or else contiguous."""
    reads = plan_reads(name, stored, region)
    dtype, item_bytes = getattr(torch, stored.dtype), ITEM_BYTES[stored.dtype]
    contiguous = contiguous_stride(region.shape)
    if stride is None:
        stride = contiguous
    allocate = torch.empty if stride == contiguous else torch.zeros  # other strides may leave gaps
    memory = allocate(span(region.shape, stride), dtype=_RAW_TORCH_TYPES[item_bytes], device="cpu")
    byte_strides = [step * item_bytes for step in stride]
    for read in reads:
        array = np.ndarray(region.shape, _RAW_NUMPY_TYPES[item_bytes], memory.numpy(), strides=byte_strides)
        target = array[read.destination.slices()]
        read_into(target, read.view, read.corner)
        if read.view.conj or read.view.neg:
            _resolve_conj_and_neg(target, read.view, dtype)
    return tensor_on_storage(memory.to(device), dtype, 0, region.shape, stride)


def _resolve_conj_and_neg(raw: NDArray[Any], view: StridedView, dtype: torch.dtype) -> None:
    """Conjugates or negates raw elements in place. torch saves such a view as its base's values and a flag."""
    values = torch.from_numpy(raw.copy().reshape(-1).view(np.uint8)).view(dtype)
    if view.conj:
        values.conj_physical_()
    if view.neg:
        values.neg_()
    raw[...] = values.view(torch.uint8).numpy().view(raw.dtype).reshape(raw.shape)
