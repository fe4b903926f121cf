"""Which settings make sense, wherever they come from: the command line, a `Case` or `measure`."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import TypeVar

from ..errors import UsageError, choices_hint
from .records import Settings

Item = TypeVar("Item")
TIMERS = ("event", "graph", "kernel", "graph-kernel", "wall")
CACHE_MODES = ("cold", "warm")


def uses_profiler(timer: str) -> bool:
    return timer.endswith("kernel")


def uses_graph(timer: str) -> bool:
    return timer.startswith("graph")


def check_timers(timers: Iterable[str]) -> None:
    for timer in timers:
        if timer not in TIMERS:
            raise UsageError(f"there is no timer {timer!r}. {choices_hint(str(timer), TIMERS)}")


def check_cache(cache: str | None) -> None:
    if cache is not None and cache not in CACHE_MODES:
        raise UsageError(f"the cache mode must be cold or warm, not {cache!r}.")


def check_device(device: str | None) -> None:
    if device is not None and not re.fullmatch(r"cpu|cuda|all|(cuda:)?[0-9]{1,4}(,(cuda:)?[0-9]{1,4})*", device):
        raise UsageError(f"there is no device {device!r}. Name cpu, a card such as cuda:0, a list such as 0,1, or all.")


def parse_split(split: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", split)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UsageError(f"--split {split}: write I/N with I from 1 to N, such as 2/8.")
    return int(found[1]), int(found[2])


def share_of(points: Sequence[Item], split: str | None) -> list[Item]:
    """Dealt like cards, since neighbouring points tend to take alike."""
    part, parts = parse_split(split or "1/1")
    return list(points[part - 1 :: parts])


def checked(settings: Settings) -> Settings:
    check_timers(settings.timers)
    check_cache(settings.cache)
    check_device(settings.device)
    parse_split(settings.split or "1/1")
    if settings.repeat < 1:
        raise UsageError(f"--repeat must be 1 or more, not {settings.repeat}.")
    amounts = {
        "ci": settings.ci,
        "budget": settings.budget_s,
        "timeout": settings.timeout_s,
        "sustained": settings.sustained_s,
    }
    for name, amount in amounts.items():
        if amount is not None and not 0 < amount < math.inf:
            raise UsageError(f"{name} must be a number above 0, not {amount}.")
    if settings.samples is not None and (not isinstance(settings.samples, int) or settings.samples < 1):
        raise UsageError(f"samples must be a whole number, 1 or more, not {settings.samples}.")
    if settings.mode == "check" and settings.no_check:
        raise UsageError("--check-only and --no-check leave nothing to do. Give one of them.")
    if settings.mode != "time" and (settings.sustained_s or settings.trace):
        raise UsageError(
            "--check-only and --once time nothing, so --sustained and --trace have no use. Leave them out."
        )
    return settings
