"""Adds up the FLOPs and the memory traffic of the operators that a call dispatches."""

import contextlib
import functools
from typing import Any, NamedTuple

import torch

from gpubench.tracebacks import error_text
from gpubench.work.decide import Count
from gpubench.work.elementwise import ALLOCATES, ELEMENTWISE, IGNORES_FIRST, POINTWISE, TOUCHES_NOTHING
from gpubench.work.indexing import ACCUMULATING_SCATTERS, GATHERS, SCATTERS, indexed_region
from gpubench.work.nested_values import tensors_in
from gpubench.work.observe import Launch, Watcher
from gpubench.work.products import PRODUCTS, Formula
from gpubench.work.torch_internals import aten_name, is_bookkeeping, is_composite, schema_arguments
from gpubench.work.traffic import TrafficLog, UnknownWork
from gpubench.work.triton_internals import unwrap_argument

_MASKS = {"masked_fill", "where", "tril", "triu"}
# A tensor made from a Python list of up to this length is a constant. Anything longer was worked out somewhere.
_LONGEST_LITERAL = 4096
_FLOPS_PER_COMPLEX_FLOP = 4


class OperatorInfo(NamedTuple):
    """Holds what counting needs to know about one operator, whatever its arguments."""

    name: str  # the same for the in-place form
    arguments: tuple[str, ...] = ()  # empty outside ATen
    written: frozenset[str] = frozenset()  # the arguments that it writes
    outs: frozenset[str] = frozenset()  # the `out=` arguments, which it does not read
    formula: Formula | None = None
    touches_nothing: bool = False

    @property
    def is_countable(self) -> bool:
        """Returns whether the operator's work is known without taking it apart."""
        return self.touches_nothing or self.formula is not None or self.name in ALLOCATES


@functools.cache
def operator_info(operator: Any) -> OperatorInfo:
    """Reads the operator's schema, and looks up its formula."""
    name = aten_name(operator)
    if name is None:
        return OperatorInfo(str(operator), touches_nothing=is_bookkeeping(operator))
    if not name.endswith("__"):
        name = name.removesuffix("_")
    schema = schema_arguments(operator)
    # reshape, contiguous and to are listed as views, but may copy.
    is_view = (operator.is_view and not is_composite(operator)) or torch.Tag.inplace_view in operator.tags
    return OperatorInfo(
        name,
        arguments=tuple(argument.name for argument in schema),
        written=frozenset(argument.name for argument in schema if argument.alias_info and argument.alias_info.is_write),
        outs=frozenset(argument.name for argument in schema if argument.is_out),
        formula=PRODUCTS.get(name) or ELEMENTWISE.get(name) or (POINTWISE if _is_pointwise(name) else None),
        touches_nothing=is_view or name in TOUCHES_NOTHING,
    )


def _is_pointwise(name: str) -> bool:
    """Returns whether any overload is tagged as pointwise, since not every in-place and `out=` form has the tag."""
    packet = getattr(torch.ops.aten, name, None)
    return packet is not None and any(torch.Tag.pointwise in getattr(packet, form).tags for form in packet.overloads())


class OperatorCounter(Watcher):
    """Adds up the work of one call's operators, or notes why it cannot."""

    def __init__(self) -> None:
        self.traffic_log = TrafficLog()
        self.product_flops = 0.0
        self.elementwise_flops = 0.0
        self.saw_launch = False
        self.reason: str | None = None  # why the work is unknown
        self._saw_mask = False
        self._last_arithmetic = ""  # the name of the latest operator that had FLOPs

    def give_up(self, cause: str | Exception) -> None:
        """Marks the work as unknown. The first cause is kept, since later ones often follow from it."""
        if not isinstance(cause, str | UnknownWork):
            cause = f"counting failed ({brief_error(cause)})"
        self.reason = self.reason or str(cause)

    def on_operator(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any], returned: Any) -> None:
        """Adds the operator's work. It never raises, since the user's code would see the error."""
        try:
            self._add(operator_info(operator), args, kwargs, returned)
        except Exception as error:
            self.give_up(error)

    def on_launch(self, launch: Launch) -> None:
        """Notes that a Triton kernel ran, and the types of its inputs."""
        self.saw_launch = True
        arguments = [unwrap_argument(value) for value in (*launch.args, *launch.kwargs.values())]
        with contextlib.suppress(UnknownWork):
            self._note_storages(arguments, None)

    def to_count(self, returned: list[torch.Tensor]) -> Count:
        """Returns the work of the finished call, which returned those tensors."""
        count = Count()
        if self.reason is None:
            try:
                count = self._total(returned)
            except Exception as error:
                self.give_up(error)
        sizes = tuple((tensor.numel(), tensor.element_size()) for tensor in returned)
        return count._replace(reason=self.reason, returned=sizes, input_types=self.traffic_log.input_types())

    def _total(self, returned: list[torch.Tensor]) -> Count:
        traffic = self.traffic_log.least_bytes(returned)
        if not traffic:
            raise UnknownWork("no PyTorch operator in it reads or writes anything")
        # The two kinds run on different units, and only one peak applies.
        flops = max(self.product_flops, self.elementwise_flops)
        masked = self._saw_mask and self.product_flops > 0
        return Count(round(flops), traffic, elementwise=flops > self.product_flops, masked=masked)

    def _note_storages(self, arguments: Any, returned: Any) -> None:
        """Enters the tensors of work that cannot be counted in the log, so that the types of its inputs are known."""
        for tensor in tensors_in(arguments):
            self.traffic_log.storage(tensor)
        for tensor in tensors_in(returned):
            self.traffic_log.storage(tensor, is_new=True)

    def _add(self, info: OperatorInfo, args: tuple[Any, ...], kwargs: dict[str, Any], returned: Any) -> None:
        if info.name == "lift_fresh":  # torch.tensor(...)
            if returned.numel() > _LONGEST_LITERAL:
                raise UnknownWork("it uses data that were made outside PyTorch")
            self.traffic_log.storage(returned, is_new=True).is_by_product = True
            self.traffic_log.access(returned, writes=True)
        if info.touches_nothing:
            return
        if info.name in ALLOCATES:
            self.traffic_log.storage(returned, is_new=True).starts_empty = returned.numel() > 0
            return
        if info.formula is None:
            self._note_storages((args, kwargs), returned)
            full_name = f"aten.{info.name}" if info.arguments else info.name
            raise UnknownWork(f"there is no formula for {full_name}")
        arguments = dict(zip(info.arguments, args, strict=False), **kwargs)
        results = list(tensors_in(returned))
        self._add_traffic(info, arguments, results)
        self._add_flops(info, info.formula(arguments, results), arguments, results)

    def _add_flops(self, info: OperatorInfo, flops: float, arguments: dict[str, Any], results: list[Any]) -> None:
        is_complex = flops > 0 and results[0].is_complex()
        if info.name in PRODUCTS:
            self.product_flops += flops * _FLOPS_PER_COMPLEX_FLOP if is_complex else flops
            self._saw_mask |= arguments.get("attn_mask") is not None or arguments.get("attn_bias") is not None
        elif info.formula is POINTWISE and results and results[0].is_complex():
            raise UnknownWork(f"there is no formula for aten.{info.name} of complex numbers")
        else:
            self.elementwise_flops += flops
            follows_added_mask = "softmax" in info.name and self._last_arithmetic in ("add", "baddbmm")
            self._saw_mask |= info.name in _MASKS or follows_added_mask
        if flops:
            self._last_arithmetic = info.name

    def _add_traffic(self, info: OperatorInfo, arguments: dict[str, Any], results: list[torch.Tensor]) -> None:
        """Logs what the operator reads, then what it writes in place, and then its new results."""
        log, first = self.traffic_log, info.arguments[0]
        unread, written = set(info.outs), set(info.written)
        if info.name in IGNORES_FIRST or (arguments.get("beta") == 0 and info.name in PRODUCTS):
            unread.add(first)
        scatters = info.name in SCATTERS and first in written
        is_indexed = scatters or info.name in GATHERS
        if is_indexed and arguments[first].numel() and not log.storage(arguments[first]).is_new:
            unread.add(first)
            written.discard(first)
            self._add_indexed_traffic(info, arguments, scatters)
        elif scatters:
            unread.add(first)  # it may be empty memory that is about to be filled

        for name, value in arguments.items():
            if name not in unread and isinstance(value, torch.Tensor | list | tuple):
                for tensor in tensors_in(value):
                    log.access(tensor, writes=False)
        for name in written:
            for tensor in tensors_in(arguments.get(name)):
                log.access(tensor, writes=True)
        if info.written:
            return
        for position, tensor in enumerate(results):
            storage = log.storage(tensor, is_new=True)
            if storage.is_new and not storage.accesses:
                storage.is_by_product = position > 0 and "backward" not in info.name
                log.access(tensor, writes=True)

    def _add_indexed_traffic(self, info: OperatorInfo, arguments: dict[str, Any], scatters: bool) -> None:
        """Logs only the part of its first argument that a gather or a scatter touches."""
        region = indexed_region(info.name, arguments)
        if region is None:
            return
        tensor = arguments[info.arguments[0]]
        if not scatters or info.name in ACCUMULATING_SCATTERS or arguments.get("accumulate") or arguments.get("reduce"):
            self.traffic_log.access(tensor, writes=False, region=region)
        if scatters:
            self.traffic_log.access(tensor, writes=True, region=region)


def brief_error(error: BaseException) -> str:
    """Returns the error's type and the start of its first line."""
    first_line = error_text(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:120]}"
