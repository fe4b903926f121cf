"""Reasons to doubt a time. The wording holds no figures of one row, so that many rows share a footnote."""

from ..results.records import Caveat, Result

_FLOOR_SHARE = 0.2


def timing_warnings(result: Result, synchronizes: bool, precise: bool | None) -> list[Caveat]:
    """`precise` is None where the count was fixed, so that no precision was aimed at."""
    assert result.median_s is not None
    found = []
    if synchronizes:
        found.append(
            Caveat(
                "synchronizes",
                "The call waits for the device (.item(), a copy to the host, or more launches than the queue holds), "
                "so no gate can hold it and its time includes the host's. Remove the wait.",
            )
        )
    elif result.timer != "wall" and result.host_s is not None and result.host_s > result.median_s:
        found.append(
            Caveat(
                "launch-bound",
                "The host takes longer to launch this than the device takes to run it, so eager code will run at "
                "the host's pace. Fuse it with its neighbours, or capture it in a CUDA graph.",
            )
        )
    if result.floor_s is not None and result.floor_s >= _FLOOR_SHARE * result.median_s:
        advice = "Use --timer graph." if result.timer == "event" else "Give each call more work."
        found.append(
            Caveat("timer-floor", f"A fifth or more of this time is what the timer reads for an empty call. {advice}")
        )
    if precise is False:
        found.append(
            Caveat(
                "noisy",
                "The budget ran out before the interval was as narrow as --ci asks. "
                "Raise --budget, and quieten the machine or lock the clocks.",
            )
        )
    return found


def not_cold(reason: str) -> Caveat:
    return Caveat("not-cold", f"Timed with a warm cache, since {reason}. Free some memory, or ask for --cache warm.")
