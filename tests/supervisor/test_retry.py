"""Tests the one loop that tries again after a worker is lost."""

from helpers import make_result

from gpubench.supervisor.retry import KnownResults, WorkerLost, WorkerWasFilled, retry_after_crashes


def run_attempts(*attempts):
    """Runs the loop over attempts that each give some items and may then be lost. Also returns how many were left."""
    waiting = list(attempts)

    def attempt():
        items, is_lost = waiting.pop(0)
        yield from items
        if is_lost:
            raise WorkerLost

    return list(retry_after_crashes(attempt)), len(waiting)


def test_an_attempt_that_ends_well_is_the_last():
    assert run_attempts(("ab", False), ("c", False)) == (["a", "b"], 1)


def test_a_lost_worker_is_tried_again_for_as_long_as_results_come():
    assert run_attempts(("a", True), ("b", True), ("c", False)) == (["a", "b", "c"], 0)


def test_a_worker_that_is_lost_with_nothing_new_is_not_tried_again():
    assert run_attempts(("a", True), ("", True), ("b", False)) == (["a"], 1)


def test_a_filled_worker_is_tried_again_with_nothing_new():
    waiting = [WorkerWasFilled, WorkerLost, AssertionError]

    def attempt():
        raise waiting.pop(0)

    assert (list(retry_after_crashes(attempt)), waiting) == ([], [AssertionError])


def test_a_row_is_kept_once_and_a_failed_one_is_left_out_of_the_next_attempt():
    crashed = make_result("a", None, status="crashed", point_results=2)
    known = KnownResults([crashed])
    assert not known.add(make_result("a"))
    assert not known.is_complete
    assert known.add(make_result("b", point_results=2))
    assert known.is_complete
    assert known.failed == [("a", "event")]
