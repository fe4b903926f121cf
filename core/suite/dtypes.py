"""The names that people give to element types."""

import sys
from typing import Any

_FULL_NAMES = {
    "fp64": "float64",
    "double": "float64",
    "fp32": "float32",
    "float": "float32",
    "fp16": "float16",
    "half": "float16",
    "bf16": "bfloat16",
    "fp8": "float8_e4m3fn",
    "long": "int64",
}
_PRECISIONS = {"float64": "fp64", "float32": "fp32", "float16": "fp16", "bfloat16": "bf16", "int8": "int8"}
PRECISIONS = ("fp64", "fp32", "tf32x3", "tf32", "fp16", "bf16", "fp8", "mxfp8", "int8", "fp4")


def full_name(text: str) -> str:
    """`bf16`, `BFloat16` and `torch.bfloat16` all give `bfloat16`."""
    name = text.strip().lower().rpartition(".")[2]
    return _FULL_NAMES.get(name, name)


def library_of(value: object) -> Any:
    """The module whose element type `value` is, or None. Imports nothing: no type exists before its library does."""
    for name in ("torch", "triton.language"):
        module = sys.modules.get(name)
        if module is not None and isinstance(value, module.dtype):
            return module
    return None


def precision_of(dtype: object) -> str | None:
    """The key of the peak for an element type or its name, or None where no peak is known."""
    name = full_name(str(dtype))
    if name in PRECISIONS:
        return name
    if name.startswith(("float8", "fp8")):
        return "fp8"
    if name.startswith("float4"):
        return "fp4"
    return _PRECISIONS.get(name)
