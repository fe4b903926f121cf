"""Finds the tensors that a call can reach, through any kind of object.

Each is given a path, such as `args[0]` or `closure.model.weight`, which names it in messages and pairs it with the
same input of another call. For a walk over containers alone, see `gpubench.work.nested_values`.
"""

import collections
import functools
import gc
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from gpubench.tracebacks import is_user_file
from gpubench.work.torch_internals import accumulated_leaf
from gpubench.work.triton_internals import is_descriptor_class

CLOSURE = "closure"  # the root of the paths that start at the function, and not at its arguments
_STANDARD_MODULE_ATTRIBUTES = frozenset(vars(torch.nn.Module()))
MOST_DEPTH = 64
MOST_OBJECTS = 100_000  # that are entered, which tensors and plain data are not
_LIBRARY_DEPTH = 8  # beyond it, a library's functions and objects are taken to lead only to its own state
_LARGE_CONTAINER = 1000
_LONGEST_PATH = 60  # in a message
_PLAIN_VALUES = frozenset({str, bytes, int, float, bool, type(None)})
_PLAIN_CONTAINERS = frozenset({list, tuple, dict})
# Objects of these classes hold what the user has put into them, whoever defines the class.
_HOLDERS = (
    *(dict, list, tuple, collections.deque, types.SimpleNamespace, functools.partial),
    *(torch.Tensor, torch.Generator, torch.nn.Module, torch.optim.Optimizer),
)
_NEVER_ENTERED = (str, bytes, int, float, complex, type(None), type, types.ModuleType, torch.dtype, torch.device)
# The objects and functions of these hold their own state, and none of the user's.
_LIBRARIES = ("torch", "triton", "gpubench", "numpy", "logging")


def is_closure_path(path: str) -> bool:
    """Returns whether the path starts at the function, and not at its arguments."""
    return path.startswith(CLOSURE)


def reachable_tensors(roots: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    """Returns the tensors within reach of the named roots, by path."""
    return TensorSearch(roots).tensors


class TensorSearch:
    """Finds each tensor and generator within reach of the named roots, under the first path that leads to it.

    It looks in containers, modules, optimizers, plain objects, closures and autograd's graphs. The tensors of lazy
    modules, which have no data, are left out.
    """

    def __init__(self, roots: Mapping[str, Any]):
        self.tensors: dict[str, torch.Tensor] = {}
        self.generators: list[torch.Generator] = []
        self.gave_up: str | None = None  # where and why, if it did
        self._seen: dict[int, Any] = {}  # keeps each object alive, so that its id is not used again
        for name, root in roots.items():
            self._search(name, root)
        # These come last, so that a tensor with a path of its own keeps it.
        for path, tensor in list(self.tensors.items()):
            if tensor.grad_fn is not None:
                self._search(f"{CLOSURE}.{path}.leaves", list(_graph_leaves(tensor)))

    def _search(self, name: str, root: Any) -> None:
        self._objects_left = MOST_OBJECTS  # for each root, so that a large one does not hide the others
        self._visit(name, root, 0)

    def _visit(self, path: str, value: Any, depth: int) -> None:
        if isinstance(value, _NEVER_ENTERED) or id(value) in self._seen:
            return
        if depth >= _LIBRARY_DEPTH and _belongs_to_a_library(value):
            return
        self._seen[id(value)] = value
        if isinstance(value, torch.Tensor):
            if not torch.nn.parameter.is_lazy(value):
                self.tensors[path] = value
        elif isinstance(value, torch.Generator):
            self.generators.append(value)
        elif not _is_large_plain_data(value):
            self._enter(path, value, depth)

    def _enter(self, path: str, value: Any, depth: int) -> None:
        self._objects_left -= 1
        if self._objects_left < 0:
            self.gave_up = self.gave_up or f"at {path[:_LONGEST_PATH]}, after {MOST_OBJECTS:,} objects"
        elif depth >= MOST_DEPTH:
            self.gave_up = self.gave_up or f"{MOST_DEPTH} levels deep in {path[:_LONGEST_PATH]}"
        else:
            for step, child in _children(value):
                self._visit(path + step, child, depth + 1)


def _is_large_plain_data(value: Any) -> bool:
    """Tells whether a large container holds only numbers, text and containers of those, as a vocabulary does.

    It takes a whole level at a time, which is many times quicker than the search.
    """
    if type(value) not in _PLAIN_CONTAINERS or len(value) < _LARGE_CONTAINER:
        return False
    level = [value]
    for _ in range(_LIBRARY_DEPTH):
        level = gc.get_referents(*level)
        kinds = set(map(type, level))
        if kinds <= _PLAIN_VALUES:
            return True
        if not kinds <= _PLAIN_VALUES | _PLAIN_CONTAINERS:
            return False
        level = list({id(item): item for item in level if type(item) in _PLAIN_CONTAINERS}.values())
    return False


def _belongs_to_a_library(value: Any) -> bool:
    """Tells whether `value` is a function or a plain object of Python's own or of an installed package."""
    if isinstance(value, types.FunctionType):
        return not is_user_file(value.__code__.co_filename)
    if isinstance(value, _HOLDERS):
        return False
    file = getattr(sys.modules.get(type(value).__module__), "__file__", None)
    return file is not None and not is_user_file(file)


def _graph_leaves(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """Yields the tensors to which a backward pass from `tensor` would give gradients."""
    waiting: list[Any] = [tensor.grad_fn]
    seen = set()
    while waiting:
        node = waiting.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        if (leaf := accumulated_leaf(node)) is not None:
            yield leaf
        waiting += [following for following, _ in reversed(node.next_functions)]


def _children(value: Any) -> Iterator[tuple[str, Any]]:
    """Yields what `value` refers to, each with the step that extends the path to it."""
    if isinstance(value, dict):
        for position, (key, item) in enumerate(value.items()):
            label = key if isinstance(key, str) else position  # another key, such as a tensor, has no stable text
            yield f"[{label!r}]", item
    elif isinstance(value, tuple | list | collections.deque):
        for position, item in enumerate(value):
            yield f"[{position}]", item
    elif isinstance(value, torch.nn.Module):
        yield from _module_children(value)
    elif isinstance(value, torch.optim.Optimizer):
        yield ".params", [parameter for group in value.param_groups for parameter in group["params"]]
        yield ".state", value.state
    elif isinstance(value, functools.partial):
        yield "", value.func
        yield ".args", value.args
        yield ".keywords", value.keywords
    elif isinstance(value, types.MethodType | types.BuiltinMethodType):
        yield ".self", value.__self__
        yield "", getattr(value, "__func__", None)
    elif isinstance(value, types.FunctionType):
        yield from _function_children(value)
    elif not _is_library(type(value).__module__) or is_descriptor_class(type(value)):
        for name, item in getattr(value, "__dict__", {}).items():
            yield f".{name}", item
        for name, slot in vars(type(value)).items():
            if isinstance(slot, types.MemberDescriptorType) and hasattr(type(value), "__slots__"):
                yield f".{name}", getattr(value, name, None)


def _module_children(root: torch.nn.Module) -> Iterator[tuple[str, Any]]:
    """Yields a module's parameters and buffers, and then the attributes that were never registered as either."""
    for name, tensor in (*root.named_parameters(), *root.named_buffers()):
        yield f".{name}", tensor
    for prefix, module in root.named_modules():
        for name, item in list(vars(module).items()):
            if name not in _STANDARD_MODULE_ATTRIBUTES:
                yield f".{prefix}.{name}" if prefix else f".{name}", item


def _function_children(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    """Yields the function that it wraps, its closure, its defaults and the globals that its code names."""
    yield "", getattr(function, "__wrapped__", None)
    if _is_library(function.__globals__.get("__name__")):
        return
    names = list(_names_used(function.__code__))
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield from _with_named_data(f".{name}", cell.cell_contents, names)
        except ValueError:  # it has not been assigned yet
            continue
    yield ".defaults", (function.__defaults__, function.__kwdefaults__)
    for name in names:
        if name in function.__globals__:
            yield from _with_named_data(f".{name}", function.__globals__[name], names)


def _with_named_data(step: str, value: Any, names: list[str]) -> Iterator[tuple[str, Any]]:
    """Yields `value`, and if it is a Python module or a class, its tensors and layers that have one of `names`."""
    yield step, value
    if isinstance(value, types.ModuleType | type):
        for name in names:
            if isinstance(item := vars(value).get(name), torch.Tensor | torch.nn.Module):
                yield f"{step}.{name}", item


def _names_used(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names_used(inner)


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES
