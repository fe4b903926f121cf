"""Times PyTorch and Triton kernels, and shows each as a share of the card's limits."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .inputs.recording import capture
    from .inputs.replay import captured
    from .inputs.shard import Shard
    from .inputs.tensors import load_into, load_tensor
    from .runner.measure import measure
    from .suite.benchmark import benchmark
    from .suite.case import Case
    from .suite.skipping import require, skip

__version__ = "0.1.0"
__all__ = [
    "Case",
    "Shard",
    "benchmark",
    "capture",
    "captured",
    "load_into",
    "load_tensor",
    "measure",
    "require",
    "skip",
]

# Loaded on first use, so that commands which need no torch start at once.
_HOMES = {
    "Case": ".suite.case",
    "Shard": ".inputs.shard",
    "benchmark": ".suite.benchmark",
    "capture": ".inputs.recording",
    "captured": ".inputs.replay",
    "load_into": ".inputs.tensors",
    "load_tensor": ".inputs.tensors",
    "measure": ".runner.measure",
    "require": ".suite.skipping",
    "skip": ".suite.skipping",
}


def __getattr__(name: str) -> Any:
    if name == "testing":
        return importlib.import_module(".testing", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module 'gpubench' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(_HOMES[name], __name__), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
