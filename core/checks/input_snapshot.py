"""Saves the inputs of a call, records what the call produces, and puts the inputs back.

The problem. A kernel may return its result, write it into an argument, or leave it in a `.grad`. It may also change
its own inputs, as an optimizer does, so that each call starts from other values than the last. To compare two
providers, both must start from the same inputs, and everything that they produce must be found. Nothing in Python
says which memory a Triton kernel or an extension writes.

The method. Changes are found by value:

1. Find every tensor that the call can reach through its arguments and its closure (`find_tensors`).
2. Copy the memory behind those tensors (`storage_ranges`), and note their `.grad` and the state of each generator.
3. Make the call, wait for every stream, and compare the memory with the copy. What differs was written.
4. Copy out what was returned, what was written and the gradients, as a `CallOutputs`.
5. Put back the memory, the gradients and the generators.

The second check comes after the timing, which should not have to share memory with the copies. So `free_copies` keeps
only those of the memory that the call writes, and a checksum of the rest.

The caveats.

- The copies take as much memory as the inputs, so any step may raise `torch.OutOfMemoryError`.
- A write that leaves the same bytes cannot be seen. `perturb.perturb_outputs` changes such buffers beforehand.
- A first call may make state (an optimizer's moments) or fill a table once and never again. Putting that table back
  would break every later call. `run_first_call`, `add_new_tensors` and `keep_one_time_changes` handle both cases.
- Only tensors with plain strided memory are saved. Sparse, nested, quantized and wrapper tensors are not, and neither
  is Python state, such as a step counter.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from gpubench.checks.compare_outputs import CallOutputs, TensorsByPath, output_tensors
from gpubench.checks.find_tensors import CLOSURE, TensorSearch
from gpubench.checks.lazy_outputs import holds_wrapper
from gpubench.checks.origins import OriginWatcher
from gpubench.checks.storage_ranges import (
    MOST_BYTES_KEPT_ON_GPU,
    StorageKey,
    StorageRange,
    find_changed,
    is_plain,
    restore_ranges,
    save_ranges,
    storage_key,
)
from gpubench.checks.unwritten import mark_untouched_nans
from gpubench.suite.case import Case, Function
from gpubench.work.nested_values import clone_nested, tensors_in, tensors_in_user_value

# Each range of the closure that a first call changed, with the values that the call left in it.
FirstCallChanges = list[tuple[StorageRange, torch.Tensor]]


class InputSnapshot:
    """Holds a copy of every tensor that `function` can reach when it is given the case's arguments."""

    def __init__(self, function: Function, case: Case):
        self._case = case
        self._roots = {"args": case.args, "kwargs": case.kwargs, "grad_to_none": case.grad_to_none, CLOSURE: function}
        search = TensorSearch(self._roots)
        self._generator_states = [(generator, generator.get_state()) for generator in search.generators]
        self.search_gave_up: str | None = None  # where and why, if some inputs may not have been found
        self._inputs: TensorsByPath = {}
        self._saved_gradients: dict[str, torch.Tensor | None] = {}  # the `.grad` of each leaf, by the leaf's path
        self.ranges: list[StorageRange] = []
        self.changed: list[StorageRange] = []  # the ranges that the latest recorded call changed
        self._starting_values: dict[StorageRange, torch.Tensor] = {}  # of the ranges that the checked call changed
        self._checksums: dict[StorageRange, torch.Tensor] = {}  # of the others
        self._add_tensors(search)
        self.first_inputs = dict(self._inputs)  # which leaves out whatever a call has made and kept

    @property
    def inputs(self) -> TensorsByPath:
        """Returns every tensor that has been found within reach."""
        return self._inputs

    @property
    def written_storages(self) -> set[StorageKey]:
        """Returns the storages whose starting values have been noted."""
        return {storage_key(storage_range.live) for storage_range in self._starting_values}

    def add_new_tensors(self) -> None:
        """Saves the tensors that have come within reach, such as the state that an optimizer's first step makes."""
        self._add_tensors(TensorSearch(self._roots))

    def _add_tensors(self, search: TensorSearch) -> None:
        self.search_gave_up = self.search_gave_up or search.gave_up
        known = {id(tensor) for tensor in self._inputs.values()}
        new = {
            path: tensor
            for path, tensor in search.tensors.items()
            if id(tensor) not in known and path not in self._inputs
        }
        gradients = {path: tensor.grad for path, tensor in new.items() if tensor.is_leaf}
        self._inputs |= new
        self._saved_gradients |= gradients

        # A backward pass adds to an existing gradient in place, so that memory is saved too.
        new |= {f"{path}.grad": gradient for path, gradient in gradients.items() if gradient is not None}
        saved = {storage_key(storage_range.live) for storage_range in self.ranges}
        unsaved = {
            path: tensor for path, tensor in new.items() if is_plain(tensor) and storage_key(tensor) not in saved
        }
        self.ranges += save_ranges(unsaved)

    def run_first_call(self, run: Callable[[], Any]) -> FirstCallChanges:
        """Calls `run`, restores the inputs, and returns what it changed in the closure, for `keep_one_time_changes`."""
        with self.restoring():
            run()
            self.changed = find_changed(self.ranges)
            return [(changed, changed.live.clone()) for changed in self.changed if changed.is_in_closure]

    def keep_one_time_changes(self, first_changes: FirstCallChanges) -> bool:
        """Makes lasting those changes of the first call that the latest call did not repeat.

        Returns whether there were any. If so, the latest call ran without them, and its outputs cannot be trusted.
        """
        kept = []
        for storage_range, values in first_changes:
            if storage_range not in self.changed:
                storage_range.saved = values
                kept.append(storage_range)
        restore_ranges(kept)
        return bool(kept)

    def record_outputs(
        self, run: Callable[[], Any], lenient: bool = False, origins: OriginWatcher | None = None
    ) -> CallOutputs:
        """Calls `run`, returns a copy of everything that it produced, and restores the inputs.

        `lenient` is for a reference, which the case's `output` function need not fit. `origins` has watched `run`.
        """
        with self.restoring():
            returned = run()
            wait_for_all_streams()
            self.changed = find_changed(self.ranges)
            written: TensorsByPath = {}
            for storage_range in self.changed:
                written |= storage_range.written_tensors()
            mark_untouched_nans(self.changed)
            gradients = self._take_gradients(written)
            produced = tensors_in_user_value([returned, written, gradients])
            return CallOutputs(
                aliased=self._paths_sharing_memory_with(returned),
                returned=clone_nested(returned),
                written=clone_nested(written),
                gradients=clone_nested(gradients),
                inputs=self._inputs,
                picked=clone_nested(self._pick_output(returned, lenient)),
                origins=origins.origins_of(produced) if origins else set(),
                ran_backward=bool(origins and origins.saw_backward_pass),
                returned_wrapper=holds_wrapper(returned),
            )

    def note_starting_values(self) -> None:
        """Notes what the memory that the latest recorded call changed held before it, for `rewind`."""
        self._starting_values = {storage_range: storage_range.saved for storage_range in self.changed}

    def free_copies(self) -> None:
        """Frees the copies, but for the starting values. The snapshot then works only within `copied_again`."""
        if sum(values.nbytes for values in self._starting_values.values()) > MOST_BYTES_KEPT_ON_GPU:
            self._starting_values = {each: values.cpu() for each, values in self._starting_values.items()}
        self._checksums = {each: _checksum(each) for each in self.ranges if each not in self._starting_values}
        self._drop_copies()

    def rewind(self) -> None:
        """Puts back the starting values, the gradients and the generators, which the timing has moved on."""
        self._restore([StorageRange(each.tensors, each.live, values) for each, values in self._starting_values.items()])

    def have_inputs_moved(self) -> bool:
        """Tells whether memory that the checked call left alone has changed since the copies were freed."""
        return any(_checksum(each) != checksum for each, checksum in self._checksums.items())

    @contextlib.contextmanager
    def copied_again(self) -> Iterator[None]:
        """Holds copies of the inputs, as they now are, for one block."""
        try:
            with torch.inference_mode(False):
                for storage_range in self.ranges:
                    storage_range.saved = storage_range.live.clone()
            yield
        finally:
            self._drop_copies()

    def _drop_copies(self) -> None:
        for storage_range in self.ranges:
            storage_range.saved = storage_range.live  # with which a restore does nothing

    @contextlib.contextmanager
    def restoring(self, everything: bool = False) -> Iterator[None]:
        """Puts back the inputs, their gradients and the generators when the block ends, even after an error.

        It restores only the ranges in `changed`, which is enough for another call of the same function. For a block
        that calls something else, `everything` has it compare every range again.
        """
        try:
            yield
        except BaseException:
            with contextlib.suppress(RuntimeError):  # the device may be gone, and the first error says more
                self._restore(self.ranges)
            raise
        self._restore(find_changed(self.ranges) if everything else self.changed)

    def restore_generators(self) -> None:
        """Puts back the state of each generator that the call can reach."""
        for generator, state in self._generator_states:
            generator.set_state(state)

    def _restore(self, ranges: list[StorageRange]) -> None:
        """Puts back `ranges`, every generator's state and every `.grad` attribute."""
        wait_for_all_streams()
        restore_ranges(ranges)
        self.restore_generators()
        for path, gradient in self._saved_gradients.items():
            if self._inputs[path].grad is not gradient:
                self._inputs[path].grad = gradient

    def _take_gradients(self, written: TensorsByPath) -> TensorsByPath:
        """Returns the gradients that the call produced, by the path of their input, and removes them from `written`."""
        gradients = {}
        for path, saved in self._saved_gradients.items():
            gradient = written.pop(f"{path}.grad", None)  # it was added to in place
            if self._inputs[path].grad is not saved:  # it was replaced
                gradient = self._inputs[path].grad
            if gradient is not None:
                gradients[path] = gradient
        return gradients

    def _paths_sharing_memory_with(self, returned: Any) -> set[str]:
        returned_storages = {storage_key(tensor) for tensor in tensors_in(returned) if is_plain(tensor)}
        paths: set[str] = set()
        for storage_range in self.ranges:
            if storage_key(storage_range.live) in returned_storages:
                paths.update(storage_range.tensors)
        return paths

    def _pick_output(self, returned: Any, lenient: bool) -> Any:
        """Returns what the case's `output` function picks, or None if there is none or it does not fit a reference."""
        case = self._case
        if case.output is None:
            return None
        try:
            picked = case.output(returned, *case.args, **(case.kwargs or {}))
        except Exception:
            if lenient:
                return None
            raise
        # The providers may write into a buffer that the reference leaves alone, since it returns its result.
        if lenient and self._holds_only_unchanged_inputs(picked) and output_tensors(returned):
            return None
        return picked

    def _holds_only_unchanged_inputs(self, value: Any) -> bool:
        unchanged = {storage_key(each.live) for each in self.ranges if each not in self.changed}
        tensors = list(tensors_in(value))
        return bool(tensors) and all(is_plain(tensor) and storage_key(tensor) in unchanged for tensor in tensors)


def _checksum(storage_range: StorageRange) -> torch.Tensor:
    return storage_range.live.sum(dtype=storage_range.live.dtype)


def wait_for_all_streams() -> None:
    """Waits for the work on every stream of the current GPU, if CUDA has started."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
