"""A provider that has been set up."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..analysis.roofline import Arithmetic
from ..results.records import Result
from ..suite.case import Case, Function
from ..timing.timer import Call
from .attempts import Attempts
from .flags import Flags, apply_flags


@dataclass(eq=False)
class Provider:
    name: str
    function: Function
    case: Case
    flags: Flags
    definition: str | None
    attempts: Attempts
    rows: list[Result]  # one for each timer that is still to give a result
    arithmetic: Arithmetic = field(default_factory=Arithmetic)

    @functools.cached_property
    def run(self) -> Function:
        return self.bound(self.function)

    def bound(self, function: Function) -> Function:
        return functools.partial(function, *self.case.args, **(self.case.kwargs or {}))

    @property
    def call(self) -> Call:
        return Call(self.run, self.prepare if self.case.reset or self.case.grad_to_none else None)

    def prepare(self) -> None:
        for tensor in self.case.grad_to_none or ():
            tensor.grad = None
        if self.case.reset:
            self.bound(self.case.reset)()

    def call_once(self) -> Any:
        self.prepare()
        return self.run()

    @contextlib.contextmanager
    def attempt(self, doing: str, row: Result | None = None) -> Iterator[None]:
        """A failure costs `row`, or with none given all of this provider's rows."""
        at_stake = list(self.rows) if row is None else [row]
        with self.attempts.of(f"{doing} {self.name}", at_stake, self.definition):
            apply_flags(self.flags)
            yield
        if not at_stake:
            self.rows = [other for other in self.rows if row is not None and other is not row]
