"""Reasons to doubt a time. The wording holds no figures of one row, so that many rows share a footnote."""

from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

from ..results.records import POWER_CAP, CardState, Caveat, Device, Result, Roofline, is_cpu
from ..results.text import duration
from .intervals import BATCHES, batch_medians, half_width
from .roofline import clock_boost

_FLOOR_SHARE = 0.2
_DRIFT = 0.03
_BUSY_HOST = 0.25
_CLOCK_SLACK = 1.02
_UNSEEN_BOOST = 1.25  # how far above its rated clock a card may run, where the clock could not be read
_CPU_SLACK = 3.0  # a CPU's roof is only what a matmul and a copy achieved
_FASTEST_L2 = 10.0  # in DRAM peaks; real ones reach 3 to 7
_LEAST_CLOCK = 0.85  # of the one that the roof assumes

NO_GPU_WORK = Caveat(
    "no-gpu-work",
    "The call launches nothing that the timer sees. Check that it runs its kernel, on tensors on the card.",
)
SIDE_STREAM = Caveat(
    "side-stream",
    "The call leaves work running on a stream that the timer does not cover, so this time is too low. "
    "Make the current stream wait for that one, or use --timer kernel.",
)
OTHER_CARD = Caveat(
    "side-stream",
    "The call uses another card than the one that is timed, so this time may be too low. "
    "Put its tensors on the set-up's `device`, and choose that with --device.",
)
MUTATES_INPUTS = Caveat(
    "mutates-inputs",
    "The call changes its inputs, so they were put back, untimed, before each call. If that is intended, "
    "there is nothing to do; a Case with reset= is not warned about.",
)


class Evidence(NamedTuple):
    """What the timer and the checks know, beyond the result itself."""

    target_percent: float = 1.0
    synchronizes: bool = False
    saw_gpu_work: bool = False
    empty_s: float = 0.0  # what the timer reads for a call that launches nothing


def warnings_for(result: Result, evidence: Evidence, device: Device) -> list[Caveat]:
    if _launched_nothing(result, evidence):
        return [NO_GPU_WORK]  # all else would be said of the timer, not of the call
    return [
        *_of_the_timer(result, evidence),
        *rate_warnings(result, device),
        *card_warnings(result.card, result.roofline, device),
        *_of_the_samples(result, evidence),
    ]


def not_cold(reason: str) -> Caveat:
    return Caveat("not-cold", f"Timed with a warm cache, since {reason}, or ask for --cache warm.")


def unchecked(reason: str) -> Caveat:
    return Caveat("unchecked", f"The output was not checked: {reason.rstrip('.')}.")


def _launched_nothing(result: Result, evidence: Evidence) -> bool:
    assert result.median_s is not None
    if result.timer.endswith("kernel"):
        return result.median_s == 0
    is_nearer_to_nothing = result.median_s <= (evidence.empty_s + (result.floor_s or 0)) / 2
    return result.timer == "event" and not evidence.saw_gpu_work and is_nearer_to_nothing


def _of_the_timer(result: Result, evidence: Evidence) -> Iterator[Caveat]:
    assert result.median_s is not None
    tick_s = result.tick_s or 0.0
    if evidence.synchronizes:
        yield Caveat(
            "synchronizes",
            "The call waits for the device (.item(), a copy to the host, or more launches than the queue holds), "
            "so no gate can hold it and its time includes the host's. Remove the wait, or use --timer kernel.",
        )
    elif result.timer != "wall" and result.host_s is not None and result.host_s > result.median_s:
        yield Caveat(
            "launch-bound",
            "The host takes longer to launch this than the device takes to run it, so eager code will run at "
            "the host's pace. Fuse it with its neighbours, or capture it in a CUDA graph.",
        )
    # Under the other timers, the floor is a cost that the call's kernels really have.
    if result.timer in ("event", "wall") and (result.floor_s or 0) >= _FLOOR_SHARE * result.median_s:
        advice = "Use --timer graph or kernel." if result.timer == "event" else "Give each call more work."
        yield Caveat(
            "timer-floor",
            f"A fifth or more of this time is what the timer reads for a call that does no work. {advice}",
        )
    elif result.timer == "event" and tick_s > 2 * result.median_s * evidence.target_percent / 100:
        yield Caveat(
            "timer-tick",
            f"On this card events move in steps of {duration(tick_s)}, which sets this interval and may "
            "hide a difference. More samples do not help: use --timer graph or kernel.",
        )


def rate_warnings(result: Result, device: Device) -> Iterator[Caveat]:
    """Flags a rate that cannot be. A share above 100% that is not flagged has a cause, which `headroom` names."""
    roof = result.roofline
    if device.peaks is None or not result.median_s or result.median_s < 0:
        return
    if is_cpu(device.id):
        compute_slack = memory_slack = _CPU_SLACK
    else:
        compute_slack, memory_slack = _CLOCK_SLACK * (clock_boost(result) or _UNSEEN_BOOST), _CLOCK_SLACK
    if roof.compute is not None and roof.compute > compute_slack:
        yield Caveat(
            "above-peak",
            "The device cannot compute this fast. Check flops= and precision=, and that the call does all its work.",
        )
    # Up to one cache of bytes may never reach DRAM within the timed span.
    cached = device.cache_bytes or 0
    if (result.timer, result.cache) == ("graph", "cold"):  # pays for writes, but those to an input that is restored
        cached = min(cached, int(result.bytes or 0) // 2)
    beyond_cache = (result.bytes or 0) - cached
    outruns_dram = roof.peak_bytes_per_s and beyond_cache / result.median_s > memory_slack * roof.peak_bytes_per_s
    if outruns_dram or (not is_cpu(device.id) and (roof.memory or 0) > _FASTEST_L2):
        yield Caveat(
            "above-peak", "DRAM cannot move bytes this fast. Check bytes=, and that the call touches them all."
        )


def card_warnings(card: CardState | None, roof: Roofline, device: Device) -> Iterator[Caveat]:
    """Flags heat, a far lower clock and other programs' work. A power cap alone is how cards run under load."""
    if card is None:
        return
    expected_mhz = roof.clock_mhz or (device.peaks.vector_clock_mhz if device.peaks else None)
    is_far_below = card.sm_clock_range_mhz and expected_mhz and card.sm_clock_range_mhz[0] < _LEAST_CLOCK * expected_mhz
    if is_far_below or set(card.throttle_reasons) - {POWER_CAP}:
        cause = ", ".join(card.throttle_reasons) or "no reason given"
        what = "ran over 15% below the clock that its peak assumes" if is_far_below else "was holding its clock down"
        yield Caveat(
            "throttled",
            f"The card {what} ({cause}). Use --lock-clocks to hold a clock that it can keep; "
            "`gpubench clocks` shows its state.",
        )
    if card.busy:
        yield Caveat(
            "gpu-busy",
            "Another program is working on this card, and may slow it. Stop that, or choose a free card with --device.",
        )


def _of_the_samples(result: Result, evidence: Evidence) -> Iterator[Caveat]:
    assert result.median_s is not None
    if result.ci_s is None:
        return
    tick_s = result.tick_s or 0.0
    busy = " Other programs were keeping the processors busy." if (result.host_load or 0) >= _BUSY_HOST else ""
    if drift := _drift(result.samples_s, max(_DRIFT * result.median_s, 2 * tick_s)):
        advice = "Try --lock-clocks or --sustained" if drift > 0 and not is_cpu(result.device) else "Raise --budget"
        direction = "slower" if drift > 0 else "faster"
        yield Caveat(
            "drifting",
            f"The call grew {direction} while it was timed. {advice}, and look for state that it keeps.{busy}",
        )
    elif half_width(result.median_s, result.ci_s) > 2 * max(result.median_s * evidence.target_percent / 100, tick_s):
        advice = "quieten the machine" if is_cpu(result.device) else "use --lock-clocks"
        yield Caveat(
            "noisy", f"The interval is over twice as wide as --ci asks. Raise --budget or --samples, or {advice}.{busy}"
        )


def _drift(samples: list[float], least_s: float) -> float:
    """The change from the first four batches to the last four, if they do not overlap and it is large enough."""
    batches = batch_medians(samples, BATCHES)
    early, late = batches[:4], batches[-4:]
    change_s = median(late) - median(early)
    return change_s if abs(change_s) > least_s and (min(late) > max(early) or max(late) < min(early)) else 0.0
