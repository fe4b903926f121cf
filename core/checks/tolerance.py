"""Decides whether two tensors agree, to a tolerance that follows their types and the scale of the data."""

import cmath
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy
import torch

from gpubench.checks.storage_ranges import is_plain
from gpubench.suite.dtypes import precision_of
from gpubench.text import significant

# Each is several times what rounding to each type costs over a few operations, and far less than a wrong value.
_TOLERANCES = {
    "fp64": 1e-9,
    "fp32": 1e-4,
    "tf32x3": 1e-4,
    "tf32": 1e-2,
    "fp16": 1e-2,
    "bf16": 4e-2,
    "int8": 6e-2,
    "fp8": 0.25,
    "mxfp8": 0.25,
    "fp4": 0.5,
}
_E5M2_TOLERANCE = 0.5  # it has one bit of mantissa less than the other fp8
_CHUNK_ELEMENTS = 1 << 22  # compared at a time, so that a large output needs no large temporaries
_COMMON_DTYPES = (torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.int32)
HIGHEST_MASK_VALUE = -5e3
_ENOUGH_TO_AVERAGE = 64
_MOST_CODES_OFF = 0.01  # of the elements
# A tolerance for 8 bits or fewer is for noise, which averages out. Only this share of it may be a common factor.
_SCALE_SHARE = 1 / 8


class Tolerance(NamedTuple):
    """Holds how far two tensors may differ. An `rtol` or `atol` of None follows the types and the data."""

    default: float = 0.0  # the `rtol` that the job calls for; the expected tensor's own type may widen it
    rtol: float | None = None
    atol: float | None = None
    output_rounding: float = 0.0  # the actual tensor's type may widen the default too, if to no more than this
    is_against_peer: bool = False  # then an 8-bit expected type counts only if the actual one is as narrow


def tolerance_of(types: Iterable[object]) -> float:
    """Returns the relative tolerance for the least precise of these dtypes or precisions."""
    tolerances = [
        _E5M2_TOLERANCE if "e5m2" in str(each) else _TOLERANCES.get(precision_of(each) or "", 0.0) for each in types
    ]
    return max(tolerances, default=0.0)


def find_mismatch(actual: torch.Tensor, expected: torch.Tensor, tolerance: Tolerance) -> str | None:
    """Describes how two tensors differ, or returns None if they agree. NaN agrees with nothing, not even NaN."""
    if actual.shape != expected.shape:
        return f"has shape {tuple(actual.shape)}, but should have {tuple(expected.shape)}"
    if not actual.numel():
        return None
    actual = _to_dense(actual)
    expected = _to_dense(expected).to(actual.device)
    if _are_small_and_equal(actual, expected):
        return None
    rtol = _default_rtol(actual, expected, tolerance) if tolerance.rtol is None else tolerance.rtol
    if sum(is_off.sum() for _, is_off in _compare_chunks(actual, expected, rtol, tolerance.atol)):
        # The description is made on the host, where it takes none of the GPU's memory.
        return _describe_mismatch(actual.cpu(), expected.cpu(), rtol, tolerance.atol)
    if tolerance.rtol is None and tolerance.atol is None and rtol > _TOLERANCES["bf16"]:
        return _find_wrong_scale(actual, expected, max(_SCALE_SHARE * rtol, _TOLERANCES["bf16"] / 2))
    return None


def are_neighbouring_codes(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    """Tells whether two tensors of 8-bit integers differ only as two ways of rounding do: by one, and seldom."""
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return False
    distance = (actual.to(torch.int16) - expected.to(actual.device, torch.int16)).abs_()
    return bool(distance.max() <= 1 and distance.count_nonzero() <= _MOST_CODES_OFF * distance.numel())


def would_pass_zeros(expected: torch.Tensor, atol: float) -> bool:
    """Tells whether every expected element is within `atol` of zero. NaN counts too, since only padding holds it."""
    expected = _to_dense(expected)
    dtype = _comparison_dtype((expected.dtype, expected.dtype), has_tolerance=False)
    chunks = expected.reshape(-1).split(_CHUNK_ELEMENTS)
    return all(int((~(chunk.to(dtype).abs() > atol)).sum()) == len(chunk) for chunk in chunks)


def is_inexact(tensor: torch.Tensor) -> bool:
    """Tells whether the tensor's type is one that rounds."""
    return tensor.is_floating_point() or tensor.is_complex()


def _are_small_and_equal(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    """Tells, with two operators where a tolerance takes thirty, whether tensors of one chunk have equal values."""
    is_comparable = actual.dtype == expected.dtype and actual.dtype in _COMMON_DTYPES
    return is_comparable and actual.numel() <= _CHUNK_ELEMENTS and not actual.ne(expected).any()


def _default_rtol(actual: torch.Tensor, expected: torch.Tensor, tolerance: Tolerance) -> float:
    if not is_inexact(expected):
        return 0.0
    own_rounding = tolerance_of([actual.dtype.to_real()]) if is_inexact(actual) else 0.0
    allowed_rounding = own_rounding if own_rounding <= tolerance.output_rounding else 0.0
    expected_rounding = tolerance_of([expected.dtype.to_real()])
    if tolerance.is_against_peer:
        expected_rounding = min(expected_rounding, max(own_rounding, _TOLERANCES["bf16"]))
    return max(tolerance.default, expected_rounding, allowed_rounding)


def _find_wrong_scale(actual: torch.Tensor, expected: torch.Tensor, limit: float) -> str | None:
    """Describes a factor, further than `limit` from 1, by which the actual values are off as a whole."""
    if expected.numel() < _ENOUGH_TO_AVERAGE or actual.is_complex() or expected.is_complex():
        return None
    got, wanted = (_finite_or_zero(each.reshape(-1)[:_CHUNK_ELEMENTS].double()) for each in (actual, expected))
    wanted = wanted.masked_fill(wanted < HIGHEST_MASK_VALUE, 0)
    energy = wanted.square().sum()
    factor = (got * wanted).sum() / energy
    standard_error = torch.linalg.vector_norm((got - factor * wanted) * wanted) / energy
    is_varied = wanted.var() > limit * energy / len(wanted)  # equal values all round the same way
    if is_varied & ((factor - 1).abs() > limit + 3 * standard_error):
        return f"is {significant(float(factor))} times what it should be throughout, which rounding does not explain"
    return None


def _to_dense(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the values of any kind of tensor as an ordinary one."""
    tensor = tensor.detach()
    if tensor.is_nested:
        return torch.cat([part.flatten() for part in tensor.unbind()])
    if tensor.is_quantized:
        return tensor.dequantize()
    if precision_of(tensor.dtype) == "fp4":  # it is packed, and no operator unpacks it
        return tensor.view(torch.uint8)
    if is_plain(tensor):  # two subclasses have no operators in common
        return tensor.as_subclass(torch.Tensor)
    return tensor if tensor.layout == torch.strided else tensor.to_dense()


def _comparison_dtype(dtypes: tuple[torch.dtype, torch.dtype], has_tolerance: bool) -> torch.dtype:
    """Returns a dtype that holds the values of both."""
    if any(dtype.is_complex for dtype in dtypes):
        return torch.complex128
    if all(dtype.is_floating_point and dtype != torch.float64 for dtype in dtypes):
        return torch.float32
    if has_tolerance or any(dtype.is_floating_point for dtype in dtypes):
        return torch.float64
    return torch.int64


def _compare_chunks(
    actual: torch.Tensor, expected: torch.Tensor, rtol: float, atol: float | None
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Yields, for each chunk of rows, every element's error and whether that is too much."""
    dtype = _comparison_dtype((actual.dtype, expected.dtype), has_tolerance=bool(rtol or atol))
    width = expected.shape[-1] if expected.dim() and expected.shape[-1] <= _CHUNK_ELEMENTS else 1
    chunks = [tensor.reshape(-1, width).split(_CHUNK_ELEMENTS // width) for tensor in (actual, expected)]
    for got, wanted in zip(*chunks, strict=True):
        got, wanted = got.to(dtype), wanted.to(dtype)
        error = (got - wanted).abs()
        if dtype == torch.int64:
            yield error, got != wanted
            continue
        size = _finite_or_zero(wanted.abs())
        if atol is None:
            is_within = _is_within_scale(error, size, _finite_or_zero(wanted.real), rtol)
        else:
            is_within = error <= rtol * size + atol
        yield error, ~is_within & (got != wanted)  # equal infinities agree


def _finite_or_zero(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.nan_to_num(nan=0.0, posinf=0.0, neginf=0.0)


def _is_within_scale(error: torch.Tensor, size: torch.Tensor, signed: torch.Tensor, rtol: float) -> torch.Tensor:
    """Returns which errors are within `rtol` of their element's size plus that of its neighbours.

    Cancellation leaves a small element with errors as large as its neighbours'. `size` and `signed` are the expected
    values, without and with their signs.
    """
    # A mask, which is the lowest value and a very low one, is no such neighbour and would excuse anything.
    unmasked = signed > (0.99 * signed.min()).clamp(max=HIGHEST_MASK_VALUE)
    row_norms = torch.linalg.vector_norm(size * unmasked, dim=-1, keepdim=True)
    whole_norm = torch.linalg.vector_norm(row_norms)
    scale = torch.maximum(row_norms / math.sqrt(size.shape[-1]), whole_norm / math.sqrt(size.numel()))
    is_within: torch.Tensor = error <= rtol * (size + scale)
    if size.numel() < _ENOUGH_TO_AVERAGE:
        return is_within
    # That leaves room for the worst of many roundings. A result that is that far off throughout is not rounding.
    error_norm = torch.linalg.vector_norm(_finite_or_zero(error) * unmasked)
    is_off_throughout: torch.Tensor = error_norm > rtol / 2 * whole_norm
    return is_within & ~(is_off_throughout & (error > rtol / 2 * size))


def _describe_mismatch(actual: torch.Tensor, expected: torch.Tensor, rtol: float, atol: float | None) -> str | None:
    """Says how many elements are off, and which is the worst."""
    count = chunk_start = worst_position = 0
    worst_error = -1.0
    for error, is_off in _compare_chunks(actual, expected, rtol, atol):
        count += int(is_off.sum())
        errors = error.double().nan_to_num(nan=math.inf, posinf=math.inf).masked_fill(~is_off, -1).flatten()
        if float(errors.max()) > worst_error:
            worst_error = float(errors.max())
            worst_position = chunk_start + int(errors.argmax())
        chunk_start += is_off.numel()
    if not count:
        return None
    index = [int(position) for position in numpy.unravel_index(worst_position, actual.shape)]
    got, wanted = actual[tuple(index)].item(), expected[tuple(index)].item()
    both_nan = cmath.isnan(got) and cmath.isnan(wanted)
    values = "NaN on both sides" if both_nan else f"{got:.6g}, but should be {wanted:.6g}"
    share = significant(100 * count / actual.numel())
    return (
        f"is off in {count:,} of {actual.numel():,} elements ({share}%; {_describe_tolerance(rtol, atol)}). "
        f"The worst, at {index}, is {values}"
    )


def _describe_tolerance(rtol: float, atol: float | None) -> str:
    if not rtol and not atol:
        return "exact"
    return f"rtol {rtol:g}, atol by scale" if atol is None else f"rtol {rtol:g}, atol {atol:g}"
