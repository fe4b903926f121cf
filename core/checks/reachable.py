"""Finds the tensors that a call can reach."""

import functools
import types
from collections.abc import Iterator, Mapping
from typing import Any

import torch

_DEEPEST = 8
_MOST_ITEMS = 100_000
_PLAIN = (str, bytes, int, float, complex, type(None), type, types.ModuleType, torch.dtype, torch.device)
_LIBRARIES = ("torch", "triton", "gpubench", "numpy", "logging")


def reachable_tensors(roots: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    """By path, each tensor once: in containers, modules, optimizers, plain objects and the user's closures."""
    found: dict[str, torch.Tensor] = {}
    seen: dict[int, Any] = {}  # keeps each object alive, so that its id is not used again

    def visit(path: str, value: Any, depth: int) -> None:
        if isinstance(value, _PLAIN) or id(value) in seen or len(seen) > _MOST_ITEMS:
            return
        seen[id(value)] = value
        if isinstance(value, torch.Tensor):
            found[path] = value
        elif depth < _DEEPEST:
            for step, part in _parts(value):
                visit(path + step, part, depth + 1)

    for name, root in roots.items():
        visit(name, root, 0)
    return found


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield from ((f"[{key if isinstance(key, str) else n!r}]", item) for n, (key, item) in enumerate(value.items()))
    elif isinstance(value, tuple | list):
        yield from ((f"[{n}]", item) for n, item in enumerate(value))
    elif isinstance(value, torch.nn.Module):
        yield from ((f".{name}", tensor) for name, tensor in (*value.named_parameters(), *value.named_buffers()))
    elif isinstance(value, torch.optim.Optimizer):
        yield ".params", [parameter for group in value.param_groups for parameter in group["params"]]
        yield ".state", value.state
    elif isinstance(value, functools.partial):
        yield from (("", value.func), (".args", value.args), (".keywords", value.keywords))
    elif isinstance(value, types.MethodType | types.BuiltinMethodType):
        yield from ((".self", value.__self__), ("", getattr(value, "__func__", None)))
    elif isinstance(value, types.FunctionType):
        yield from _captured(value)
    elif not _is_library(type(value).__module__) or type(value).__name__ == "TensorDescriptor":
        yield from ((f".{name}", item) for name, item in getattr(value, "__dict__", {}).items())


def _captured(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    yield "", getattr(function, "__wrapped__", None)
    if _is_library(function.__globals__.get("__name__")):
        return
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield f".{name}", cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    yield ".defaults", (function.__defaults__, function.__kwdefaults__)
    yield from ((f".{name}", function.__globals__[name]) for name in code.co_names if name in function.__globals__)


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES
