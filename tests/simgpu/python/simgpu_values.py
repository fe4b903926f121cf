"""Under `run --values`, gives eager PyTorch operators on the simulated GPU real results.

Device memory is host memory, so each operator is launched as usual, for its time and its
allocations, and is then computed by the CPU's kernel on the same bytes.
"""

import ctypes
import os

import simgpu_tf32
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

LARGEST = 1 << 22  # elements; an operator on more, such as a cache flush, only takes time
_NO_VALUES = ("empty", "new_empty", "resize", "set_", "record_stream", "is_pinned", "_pin_memory")
_SHAPED_BY_VALUES = (torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output)
_CPU = torch.device("cpu")


def _on_device(value):
    return isinstance(value, torch.Tensor) and value.is_cuda


def _on_host(value):
    """The same bytes as a CPU tensor."""
    if isinstance(value, torch.device):
        return _CPU
    if isinstance(value, torch.Generator) and value.device.type == "cuda":
        return torch.Generator().manual_seed(value.initial_seed() + value.get_offset())
    if not _on_device(value):
        return value
    if not value.numel():
        return torch.empty(value.shape, dtype=value.dtype, device=_CPU)
    storage = value.untyped_storage()
    memory = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
    return torch.frombuffer(memory, dtype=value.dtype).as_strided(value.shape, value.stride(), value.storage_offset())


def _compute(operator, args, kwargs):
    on_host = tree_map(_on_host, args)
    if simgpu_tf32.applies(operator, args):
        on_host = simgpu_tf32.rounded_operands(operator, on_host)
    return operator(*on_host, **tree_map(_on_host, kwargs))


class _Values(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls):
        return True

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # skipping would import Dynamo, which takes seconds

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if (
            types
            or getattr(operator, "namespace", "") != "aten"
            or operator.is_view
            or operator.__name__.startswith(_NO_VALUES)
        ):
            return operator(*args, **kwargs)
        inputs = [leaf for leaf in tree_leaves((args, kwargs)) if _on_device(leaf)]
        if any(tensor.numel() > LARGEST for tensor in inputs):
            return simgpu_tf32.launch(operator, args, kwargs)
        if (
            inputs
            and not torch.cuda.is_current_stream_capturing()
            and any(tag in operator.tags for tag in _SHAPED_BY_VALUES)
        ):
            torch.cuda.current_stream(inputs[0].device).synchronize()  # as the real kernel would
            found = _compute(operator, args, kwargs)
            return tree_map(lambda leaf: leaf.to(inputs[0].device) if isinstance(leaf, torch.Tensor) else leaf, found)
        result = simgpu_tf32.launch(operator, args, kwargs)
        outputs = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        touched = inputs + [tensor for tensor in outputs if tensor.is_cuda]
        if (
            not touched
            or any(tensor.numel() > LARGEST for tensor in touched)
            or torch.cuda.is_current_stream_capturing()
        ):
            return result
        try:
            computed = [
                leaf for leaf in tree_leaves(_compute(operator, args, kwargs)) if isinstance(leaf, torch.Tensor)
            ]
        except NotImplementedError:
            return result  # no CPU kernel, as for fused attention
        for output, value in zip(outputs, computed, strict=False):
            if output.shape == value.shape and output.data_ptr() != value.data_ptr():
                _on_host(output).copy_(value)
        return result


def install():
    # Printing filters by value on the device, and would take a stale count for the size of a tensor.
    as_text = torch._tensor_str._tensor_str
    torch._tensor_str._tensor_str = lambda tensor, indent: as_text(_on_host(tensor), indent)
    if os.environ.get("SIMGPU_VALUES"):
        _Values().__enter__()
