"""Holds the one loop that tries again after a worker is lost, for points, scripts and --against alike.

Before each phase, a worker says which rows are at stake. If it then crashes, hangs or loses its device, those rows
become failures. The next attempt restarts the worker (see `WorkerClient`), and leaves out what has failed.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from gpubench.records.result import Result
from gpubench.storage.completeness import is_complete

Item = TypeVar("Item")


class WorkerLost(Exception):
    """Says that a worker has been stopped in the middle of a request, and that the rows it cost have been given."""


class WorkerWasFilled(WorkerLost):
    """Says that a worker ran out of memory after earlier points had filled it, which has cost no row."""


def retry_after_crashes(attempt: Callable[[], Iterator[Item]]) -> Iterator[Item]:
    """Yields the new results of `attempt`, and calls it again each time that it raises WorkerLost.

    An attempt that is lost before it gives anything new is the last, since the next would end in the same way. That is
    not so of a filled worker, and the new one that replaces it is never filled.
    """
    while True:
        made_progress = False
        try:
            for item in attempt():
                made_progress = True
                yield item
        except WorkerLost as lost:
            if made_progress or isinstance(lost, WorkerWasFilled):
                continue
        return


class KnownResults:
    """Holds the results that a point or a script has so far, so that no attempt gives one twice."""

    def __init__(self, results: Iterable[Result] = ()):
        self._by_row: dict[tuple[str, str, str], Result] = {}
        for result in results:
            self.add(result)

    def add(self, result: Result) -> bool:
        """Keeps a result if its row has none yet, and tells whether it did."""
        return self._by_row.setdefault((result.point_key, result.provider, result.timer), result) is result

    @property
    def results(self) -> list[Result]:
        """Returns them in the order of their arrival."""
        return list(self._by_row.values())

    @property
    def failed(self) -> list[tuple[str, str]]:
        """Returns the provider and the timer of each row that must not be tried again."""
        return [(result.provider, result.timer) for result in self.results if result.status != "ok"]

    @property
    def is_complete(self) -> bool:
        """Tells whether these are all the results of one point."""
        return is_complete(self.results)
