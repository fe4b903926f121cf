"""What a device can do, found by trying it where that is possible. Serves `require`."""

import functools
from collections.abc import Callable

from msgspec import Struct

from ..errors import UsageError, choices_hint


class Finding(Struct):
    name: str
    ok: bool
    detail: str
    fix: str | None = None


class Lacking(Exception):
    def __init__(self, detail: str, fix: str | None = None):
        super().__init__(detail)
        self.fix = fix


def _cuda(device: str) -> str:
    import torch

    if not device.startswith("cuda"):
        raise Lacking("the device is the CPU")
    return torch.cuda.get_device_name(device)


def _from_generation(major: int, minor: int, cards: str) -> Callable[[str], str]:
    def check(device: str) -> str:
        import torch

        name = _cuda(device)
        found = torch.cuda.get_device_capability(device)
        if found < (major, minor):
            raise Lacking(f"{name} has compute capability {found[0]}.{found[1]}", f"Use {cards} or a later card.")
        return f"compute capability {found[0]}.{found[1]}"

    return check


PROBES: dict[str, Callable[[str], str]] = {
    "cuda": _cuda,
    "bf16": _from_generation(8, 0, "an Ampere"),
    "tf32": _from_generation(8, 0, "an Ampere"),
    "fp8": _from_generation(8, 9, "an Ada"),
    "tma": _from_generation(9, 0, "a Hopper"),
}


@functools.cache
def probe(name: str, device: str | None) -> Finding:
    """With no device named, the one that a run would choose."""
    if name not in PROBES:
        raise UsageError(f"there is no capability {name!r}. {choices_hint(name, PROBES)}")
    import torch

    try:
        return Finding(name, True, PROBES[name](device or ("cuda" if torch.cuda.is_available() else "cpu")))
    except Lacking as lack:
        return Finding(name, False, str(lack), lack.fix)
