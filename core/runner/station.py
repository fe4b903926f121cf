"""One device and its worker, which is replaced whenever it dies."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

from msgspec.structs import replace

from ..errors import GpubenchError, UsageError
from ..hardware.capabilities import Finding
from ..results.records import Result, Status
from ..results.verdict import Verdict
from .failures import describe_death
from .process import WorkerGone, WorkerProcess
from .protocol import (
    Describe,
    Description,
    Done,
    Finished,
    Found,
    Load,
    Measure,
    Plan,
    PlannedPoint,
    Probe,
    Refusal,
    Reply,
    Request,
    RunScript,
    SelfTest,
    Step,
    Trials,
)

Answer = TypeVar("Answer", Plan, Description, Found, Trials)
_OUR_STEPS_S = 300.0  # importing torch from a cold network disk is slow, whatever --timeout says


class Station:
    def __init__(
        self, load: Load, on_output: Callable[[str], None] | None = None, variables: Mapping[str, str] | None = None
    ):
        self._variables = variables or {}
        self._load = load
        self._on_output = on_output
        self._process: WorkerProcess | None = None
        self._step = Step("starting", ours=True)
        self._has_measured = False
        self.offered_providers: dict[str, None] = {}

    def __enter__(self) -> "Station":
        self.start()
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.stop(gently=error is None)

    def start(self) -> None:
        """Returns at once, so that the caller can get ready while torch is imported."""
        self._process = WorkerProcess(self._load.debug, self._on_output, self._variables)
        self._has_measured = False
        self._send(self._load, "starting")

    def plan(self) -> list[PlannedPoint]:
        """Once, after `start`."""
        return self._answer(Plan).points

    def describe(self) -> Description:
        self._send(Describe(), "opening the device")
        return self._answer(Description)

    def probe(self, capability: str) -> Finding:
        self._revive()
        self._send(Probe(capability), f"trying {capability}")
        try:
            return self._answer(Found).finding
        except GpubenchError as error:
            self.stop()
            return Finding(capability, False, str(error))

    def selftest(self) -> list[Verdict]:
        self._send(SelfTest(), "testing itself")
        return self._answer(Trials).trials

    def measure(self, point: PlannedPoint, known: Iterable[Result] = (), profile: bool = False) -> Iterator[Result]:
        """The point's results, less the `known` ones. After a crash, the other providers start again without it."""
        settled = {(result.provider, result.timer): result for result in known}
        while not is_whole(list(settled.values())):
            before = len(settled)
            failed = [key for key, result in settled.items() if result.status != "ok"]
            for result in self._try(Measure(point, failed, profile)):
                if settled.setdefault((result.provider, result.timer), result) is result:
                    yield result
            if self._process is not None or len(settled) == before:
                return

    def run_script(self, script: PlannedPoint, known: Iterable[Result] = ()) -> Iterator[Result]:
        """After a crash it starts again, and is given the figures that it has already made."""
        settled = {(result.point_key, result.provider, result.timer): result for result in known}
        while True:
            before = len(settled)
            self._fresh_worker()
            for result in self._try(RunScript(script, list(settled.values()))):
                if settled.setdefault((result.point_key, result.provider, result.timer), result) is result:
                    yield result
            # A row with no provider is a failure outside any measurement, which would only come again.
            if self._process is not None or len(settled) == before or not result.provider:
                self.stop(gently=True)  # nothing else can run where a script has
                return

    def list_script(self, script: PlannedPoint) -> list[PlannedPoint]:
        self._fresh_worker()
        self._send(RunScript(script, listing=True), "running the script")
        points = self._answer(Plan).points
        self.stop()
        return points

    def _fresh_worker(self) -> None:
        if self._has_measured:
            self.stop(gently=True)
        self._revive()

    def stop(self, gently: bool = False) -> None:
        process, self._process = self._process, None
        if process:
            process.stop(gently)

    def _revive(self) -> None:
        if self._process is None:
            self.start()
            self.plan()

    def _try(self, request: Measure | RunScript) -> Iterator[Result]:
        self._revive()
        self._has_measured = True
        self._send(request, "preparing a point")
        try:
            while isinstance(reply := self._receive(), Finished):
                yield reply.result
        except WorkerGone as gone:
            self.stop()
            if not self._step.rows:
                raise GpubenchError(self._obituary(gone)) from None
            status: Status = "timeout" if gone.timed_out else "crashed"
            yield from (replace(row, status=status, message=self._obituary(gone)) for row in self._step.rows)
            return
        assert isinstance(reply, Done)
        self.offered_providers |= dict.fromkeys(reply.providers)
        if reply.device_lost:
            self.stop()

    def _send(self, request: Request, doing: str) -> None:
        assert self._process is not None
        self._step = Step(doing, ours=True)
        self._process.send(request)

    def _answer(self, kind: type[Answer]) -> Answer:
        try:
            reply = self._receive()
        except WorkerGone as gone:
            raise GpubenchError(self._obituary(gone)) from None
        assert isinstance(reply, kind)
        return reply

    def _receive(self) -> Reply:
        assert self._process is not None
        while True:
            limit_s = max(self._load.settings.timeout_s, _OUR_STEPS_S if self._step.ours else 0)
            reply = self._process.receive(math.inf if self._load.debug else limit_s)
            if isinstance(reply, Refusal):
                raise (UsageError if reply.exit_status == UsageError.exit_status else GpubenchError)(reply.message)
            if not isinstance(reply, Step):
                return reply
            self._step = reply

    def _obituary(self, gone: WorkerGone) -> str:
        if gone.timed_out:
            text = f"{self._step.doing} {gone}. If it is only slow, raise --timeout."
        else:
            text = f"the worker {gone} while {self._step.doing}"
        return describe_death(text, gone.dump, self._step.definition)


def is_whole(results: list[Result]) -> bool:
    """Whether these are all the results of their point. A row with no provider stands for the whole set-up."""
    return any(not result.provider or len(results) >= result.point_results for result in results)
