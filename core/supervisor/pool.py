"""Defines what the supervisor asks of a pool of workers: on local devices, on a Ray cluster, or for --against.

A pool fills one run file for each of its sides, which are numbered from 0. Only --against has two: the commit, and then
the working tree.
"""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from contextlib import ExitStack
from typing import NamedTuple, TypeVar

from msgspec import Struct

from gpubench.messages import DeviceDescription, Offered, Plan, PlannedPoint
from gpubench.records.result import Result
from gpubench.records.run import Run
from gpubench.records.timers import Pass


class LockOptions(NamedTuple):
    """Says how a pool may lock the clocks, if the settings ask for that."""

    sudo: bool = False
    force: bool = False


class Job(Struct, kw_only=True):
    """Asks for one pass over one point, whose providers stay together on one device."""

    point: PlannedPoint
    known: dict[int, list[Result]]  # for each side that is to measure it, the results that it must not give again
    pass_name: Pass = "main"
    device: str | None = None  # with none, whichever is free


class JobStarted(Struct):
    """Says that a worker has taken a job."""

    job: Job


class ResultsArrived(Struct):
    """Gives results to store."""

    results: list[Result]
    side: int = 0
    sources: dict[str, str] = {}  # the digests of the project's files, as the results' worker imported them


class JobEnded(Struct):
    """Says that a job has given all its results."""

    job: Job
    offered: dict[int, Offered]  # by side


# A DeviceDescription comes before the first result of a device that `open` did not give. Text is a notice for the user.
Event = JobStarted | ResultsArrived | JobEnded | DeviceDescription | str


AnyPool = TypeVar("AnyPool", bound="Pool")


class Pool(ABC):
    """Runs jobs on workers. Entering starts them without waiting, and leaving ends them and undoes any clock lock."""

    most_extra_repeats = 0  # beyond --repeat, for the points that `unsettled_points` names

    def __enter__(self: AnyPool) -> AnyPool:
        with ExitStack() as self._cleanup:
            self._start()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._cleanup.__exit__(kind, error, traceback)  # type: ignore[arg-type]

    @abstractmethod
    def _start(self) -> None:
        """Starts the processes, and adds to `_cleanup` whatever ends them."""

    @abstractmethod
    def plan(self) -> list[Plan]:
        """Waits until the files are imported, and returns the points of each side. Call it once, before `open`."""

    @abstractmethod
    def open(self) -> tuple[list[DeviceDescription], list[str]]:
        """Opens the devices, and locks their clocks if that was asked for. Returns at least one, and any notices."""

    @abstractmethod
    def run(self, jobs: Sequence[Job]) -> Generator[Event, None, None]:
        """Runs the jobs, and yields what happens. Closing the generator abandons the rest."""

    @abstractmethod
    def restart_workers(self) -> None:
        """Makes later jobs run in fresh processes."""

    def update_headers(self, runs: Sequence[Run], repeats_done: int) -> bool:
        """Adds what this pool knows to its runs' headers, and tells whether it changed them.

        It is called before the files are first written, and after each repeat.
        """
        return False

    def unsettled_points(self, runs: Sequence[Run]) -> set[str]:
        """Returns the keys of the points that are worth one more repeat."""
        return set()
