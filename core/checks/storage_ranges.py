"""Copies the memory behind tensors, finds by value what has changed in it, and puts it back.

All work is on the bytes of storages. So strides, offsets and aliasing need no care, NaN equals NaN, and autograd's
version counters do not move, which keeps a retained backward pass valid.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch

from gpubench.checks.find_tensors import is_closure_path
from gpubench.work.torch_internals import copy_many, has_plain_storage

StorageKey = tuple[torch.device, int]

MOST_BYTES_KEPT_ON_GPU = 256 << 20  # of one set of copies that is kept through the timing
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # by size in bytes
_WORD_SIZES = (8, 4, 1)  # widest first
# On a GPU, ranges of up to this many words are compared in batches.
_SMALL_RANGE_WORDS = 1 << 14
_LEAST_BATCH, _BATCH_SIZE = 6, 256


@dataclass(eq=False)
class StorageRange:
    """Holds the part of one storage that some tensors cover, and a copy of it. Both are flat tensors of integers."""

    tensors: dict[str, torch.Tensor]  # by path
    live: torch.Tensor  # a view of the storage itself
    saved: torch.Tensor  # what a restore puts back

    @property
    def is_in_closure(self) -> bool:
        """Returns whether the call reaches this memory only through its closure, and through no argument."""
        return all(is_closure_path(path) for path in self.tensors)

    @functools.cached_property
    def float_dtype(self) -> torch.dtype | None:
        """Returns the dtype that all its tensors share, if that is a floating type with arithmetic (so not fp8)."""
        dtypes = {tensor.dtype for tensor in self.tensors.values()}
        if len(dtypes) > 1:
            return None
        dtype = dtypes.pop()
        return dtype if dtype.is_floating_point and dtype.itemsize > 1 else None

    def written_tensors(self) -> dict[str, torch.Tensor]:
        """Returns those of its tensors whose own elements differ from the copy. Call it only on a changed range."""
        if len(self.tensors) == 1:
            return dict(self.tensors)
        written = {}
        for path, tensor in self.tensors.items():
            now, before = self.view_in(self.live, tensor), self.view_in(self.saved, tensor)
            if as_bits(now).ne(as_bits(before)).any():
                written[path] = tensor
        return written

    def view_in(self, words: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
        """Returns the elements of `tensor` within `words`, which is `live` or `saved`, with no lazy conjugation."""
        # The copy starts at offset 0 of its own storage, while `live` may start further in.
        shift_bytes = (self.live.storage_offset() - words.storage_offset()) * words.element_size()
        offset = tensor.storage_offset() - shift_bytes // tensor.element_size()
        return words.view(tensor.dtype).as_strided(tensor.shape, tensor.stride(), offset)


def is_plain(tensor: torch.Tensor) -> bool:
    """Returns whether the tensor is a strided view of real memory."""
    return has_plain_storage(tensor) and not tensor.is_meta


def is_dense(tensor: torch.Tensor) -> bool:
    """Returns whether the tensor is contiguous in some order of its dimensions."""
    by_stride = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    return tensor.permute(by_stride).is_contiguous()


def storage_key(tensor: torch.Tensor) -> StorageKey:
    """Returns a key that is equal for tensors that share a storage."""
    return tensor.device, tensor.untyped_storage().data_ptr()


def storages_of(tensors: dict[str, torch.Tensor]) -> set[StorageKey]:
    """Returns the keys of the storages of those tensors that are plain."""
    return {storage_key(tensor) for tensor in tensors.values() if is_plain(tensor)}


def as_bits(tensor: torch.Tensor) -> torch.Tensor:
    """Returns a view of the tensor as integers of the same size, where there are such, so that NaN equals NaN."""
    integer = _INTEGERS.get(tensor.element_size())
    return tensor if integer is None else tensor.view(integer)


def have_same_bits(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Returns whether two plain tensors have one shape and one type, and are equal bit for bit."""
    if not (is_plain(first) and is_plain(second)) or (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    ours, theirs = (as_bits(each.as_subclass(torch.Tensor).resolve_conj()) for each in (first, second))
    return not ours.ne(theirs.to(ours.device)).any()


def group_by_storage(tensors: dict[str, torch.Tensor]) -> list[dict[str, torch.Tensor]]:
    """Returns the plain tensors that have elements, in one group for each storage."""
    by_storage: dict[object, dict[str, torch.Tensor]] = defaultdict(dict)
    for path, tensor in tensors.items():
        if is_plain(tensor) and tensor.numel() and tensor.untyped_storage().nbytes():
            by_storage[storage_key(tensor)][path] = tensor
    return list(by_storage.values())


def save_ranges(tensors: dict[str, torch.Tensor]) -> list[StorageRange]:
    """Copies the memory behind the plain tensors, one range for each storage. May raise torch.OutOfMemoryError."""
    with torch.inference_mode(False):
        views = [(sharing, _view_as_words(list(sharing.values()))) for sharing in group_by_storage(tensors)]
        return [StorageRange(sharing, live, live.clone()) for sharing, live in views]


def _view_as_words(tensors: list[torch.Tensor]) -> torch.Tensor:
    """Returns a flat view of what the tensors cover of their one storage, in the widest integers that fit."""
    storage = tensors[0].untyped_storage()
    start, end = byte_span(tensors)
    # Both ends are rounded outwards, so that the range can be viewed as any of the tensors' types.
    widest = max(tensor.element_size() for tensor in tensors)
    start -= start % widest
    end += -end % widest
    address = storage.data_ptr()
    size = next(size for size in _WORD_SIZES if address % size == start % size == end % size == 0)
    words = torch.empty(0, dtype=_INTEGERS[size], device=tensors[0].device)
    return words.set_(storage, start // size, ((end - start) // size,), (1,))


def byte_span(tensors: list[torch.Tensor]) -> tuple[int, int]:
    """Returns the offsets in their one storage at which the first of the tensors starts, and the last one ends."""
    start = min(int(tensor.storage_offset()) * tensor.element_size() for tensor in tensors)
    return start, max(_end_byte(tensor) for tensor in tensors)


def _end_byte(tensor: torch.Tensor) -> int:
    """Returns the offset in its storage of the byte after the tensor's last element."""
    reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (int(tensor.storage_offset()) + reach + 1) * tensor.element_size()


def find_changed(ranges: Sequence[StorageRange]) -> list[StorageRange]:
    """Returns the ranges whose memory differs from their copy, in the order given."""
    changed = {each for each in ranges if each.live.is_cpu and not torch.equal(each.live, each.saved)}
    for group in _group_by_device_and_dtype(each for each in ranges if not each.live.is_cpu):
        small = [each for each in group if len(each.live) <= _SMALL_RANGE_WORDS]
        if len(small) < _LEAST_BATCH:
            small = []
        batched = set(small)
        changed.update(each for each in group if each not in batched and each.live.ne(each.saved).any())
        for start in range(0, len(small), _BATCH_SIZE):
            changed.update(_find_changed_in_batch(small[start : start + _BATCH_SIZE]))
    return [each for each in ranges if each in changed]


def _find_changed_in_batch(ranges: list[StorageRange]) -> Iterator[StorageRange]:
    """Compares small ranges end to end, since joining them costs less than a launch for each."""
    differs = torch.cat([each.live for each in ranges]).ne(torch.cat([each.saved for each in ranges]))
    last_words = torch.tensor(list(itertools.accumulate(len(each.live) for each in ranges)), device="cpu") - 1
    # A range has changed if the running count of differing words rises within it.
    running_counts = [0, *differs.cumsum(0, dtype=torch.int32)[last_words].tolist()]
    for storage_range, (before, after) in zip(ranges, itertools.pairwise(running_counts), strict=True):
        if after > before:
            yield storage_range


def make_restorer(ranges: Iterable[StorageRange]) -> Callable[[], None]:
    """Returns a function that puts the saved values back, in a few launches however many ranges there are."""
    groups = _group_by_device_and_dtype(ranges)
    pairs = [([each.live for each in group], [each.saved for each in group]) for group in groups]

    def restore() -> None:
        for live, saved in pairs:
            copy_many(live, saved)

    return restore


def restore_ranges(ranges: Iterable[StorageRange]) -> None:
    """Puts the saved values back now."""
    make_restorer(ranges)()


def _group_by_device_and_dtype(ranges: Iterable[StorageRange]) -> list[list[StorageRange]]:
    groups: dict[object, list[StorageRange]] = defaultdict(list)
    for storage_range in ranges:
        groups[storage_range.live.device, storage_range.saved.device, storage_range.live.dtype].append(storage_range)
    return list(groups.values())
