"""What a compiled Triton kernel asks of the card. Field names are the stored format."""

from msgspec import Struct


class KernelFacts(Struct, kw_only=True):
    """One distinct launch. Whatever is unknown is null."""

    name: str
    launches: int = 1  # in one call
    registers: int | None = None  # of each thread
    spills: int | None = None  # 4-byte words of each thread that live in local memory
    shared_bytes: int | None = None  # of each program
    warps: int | None = None  # of each program
    programs: int | None = None
    occupancy: float | None = None  # the share of an SM's warps that can be resident: a limit, not a measurement
    limited_by: str | None = None  # "warps", "registers", "shared memory", "tensor memory" or "blocks"
    waves: float | None = None  # programs over the number that the card holds at once
    config: dict[str, int | float | bool | str] | None = None  # the autotuner's choice; null with no autotuner
    tensor_cores: bool | None = None
