"""Tests the timers with an event pair, graphs and a profiler whose answers the test gives. No device is used."""

import itertools
import math
from types import SimpleNamespace

import pytest

from gpubench.records.result import Activity
from gpubench.records.settings import Settings
from gpubench.sampling.loop import Series, sample
from gpubench.sampling.timer import Call, RestartSampling
from gpubench.timing.cuda import graph_timer, kernel_timer
from gpubench.timing.cuda.event_timer import EventTimer
from gpubench.timing.cuda.events import EventReading
from gpubench.timing.cuda.graph_capture import EmptyGraph, NotCapturable
from gpubench.timing.cuda.graph_timer import GraphTimer
from gpubench.timing.cuda.kernel_timer import KernelTimer
from gpubench.timing.cuda.profiler import SessionRecords
from gpubench.timing.cuda.profiler_records import SessionFault

FLOOR_S, HOST_S = 4e-6, 20e-6


class ScriptedEventPair:
    """Reads the time of what a call adds to `queued`. `holds` says, for each gated reading, whether the gate held."""

    floor_s, empty_pair_s = FLOOR_S, 1e-6

    def __init__(self, holds=(), tick_s=32e-9):
        self.holds, self.tick_s = itertools.chain(holds, itertools.repeat(True)), tick_s
        self.queued, self.gates, self.bursts = [], [], []

    def launch(self, name, seconds):
        return lambda: self.queued.append((name, seconds))

    def time(self, run, gate_s):
        self.queued.clear()
        run()
        self.gates.append(gate_s)
        held = bool(gate_s) and next(self.holds)
        host_delay_s = 0 if held else 1e-3
        return EventReading(FLOOR_S + host_delay_s + sum(seconds for _, seconds in self.queued), HOST_S, held)

    def time_burst(self, run, prepare, count, gate_s, least_call_s):
        readings = []
        while len(readings) < count and all(reading.held for reading in readings):
            prepare()
            readings.append(self.time(run, gate_s))
        self.bursts.append(len(readings))
        return readings

    def read_clock(self):
        return 1500.0

    def note_use(self):
        pass


@pytest.fixture
def captures(monkeypatch):
    """Makes a capture record what its work queues on the given event pair, and gives the graphs so far."""

    def use(event_pair):
        graphs = []

        def capture(work):
            event_pair.queued.clear()
            work()
            nodes = list(event_pair.queued)
            graphs.append([name for name, _ in nodes])
            return SimpleNamespace(nodes=len(nodes), kernels=len(nodes), replay=lambda: event_pair.queued.extend(nodes))

        monkeypatch.setattr(graph_timer, "capture", capture)
        monkeypatch.setattr(graph_timer, "refuse_escaping", lambda work, generators: None)
        return graphs

    return use


@pytest.fixture
def sessions(monkeypatch):
    """Makes a profiler session see what is queued on the given event pair, and gives the recordings so far."""

    def use(event_pair, spoil=lambda parts: parts):
        recordings = []

        def record(work, read):
            parts = []

            def mark():
                starts = itertools.accumulate((seconds for _, seconds in event_pair.queued), initial=0)
                parts.append(
                    [Activity(name, 0, at, s) for (name, s), at in zip(event_pair.queued, starts, strict=False)]
                )
                event_pair.queued.clear()

            event_pair.queued.clear()
            work(SimpleNamespace(mark=mark))
            mark()
            recordings.append(SessionRecords(spoil(parts), (1500.0, 1500.0), 1e-6))
            return read(recordings[-1])

        monkeypatch.setattr(kernel_timer, "record", record)
        return recordings

    return use


def test_a_sample_whose_gate_opened_is_taken_again_behind_a_longer_one():
    event_pair = ScriptedEventPair([True, False, True])
    timer = EventTimer(Call(event_pair.launch("work", 50e-6)), None, event_pair)
    assert timer.take(1) == [pytest.approx(50e-6 + FLOOR_S)]
    assert event_pair.gates[-1] > event_pair.gates[-2] > HOST_S
    assert not timer.synchronizes


def test_the_flush_and_the_reset_are_outside_the_event_pair():
    event_pair, order = ScriptedEventPair(), []
    call = Call(lambda: order.append("run"), lambda: order.append("reset"))
    timer = EventTimer(call, lambda: (order.append("flush"), event_pair.launch("flush", 1)()), event_pair)
    assert timer.take(1) == [FLOOR_S]
    assert order[-3:] == ["reset", "flush", "run"]


def test_a_miss_ends_a_burst_and_is_no_sample():
    event_pair = ScriptedEventPair([*[True] * 14, False])
    timer = EventTimer(Call(event_pair.launch("work", 50e-6)), None, event_pair, takes_bursts=True)
    assert timer.take(20) == [pytest.approx(50e-6 + FLOOR_S)] * 20
    assert event_pair.bursts == [10, 4]  # and the rest singly
    assert timer.calls_made == len(event_pair.gates) == 22


@pytest.mark.parametrize("traits", [{"prepare": lambda: None}, {"has_side_streams": True}])
def test_a_call_with_a_reset_or_side_streams_is_sampled_singly(traits):
    event_pair = ScriptedEventPair()
    timer = EventTimer(Call(event_pair.launch("work", 50e-6), **traits), None, event_pair, takes_bursts=True)
    assert len(timer.take(10)) == 10
    assert not event_pair.bursts


@pytest.mark.parametrize("takes_bursts", [False, True])
@pytest.mark.parametrize(("slow_host_s", "loses_gate"), [(5e-3, False), (math.inf, True)])
def test_every_nth_call_is_sampled_even_if_it_outlasts_the_gate(slow_host_s, loses_gate, takes_bursts):
    calls = itertools.count(1)

    def time(run, gate_s):
        if not run():
            return EventReading(FLOOR_S, HOST_S, held=bool(gate_s))
        return EventReading(1e-3, min(slow_host_s, gate_s + 5e-3), held=gate_s > slow_host_s)

    event_pair = ScriptedEventPair()
    event_pair.time = time
    series = Series(EventTimer(Call(lambda: next(calls) % 20 == 0), None, event_pair, takes_bursts))
    sample([series], Settings(samples=200))
    assert series.samples.count(1e-3) >= 6
    assert series.timer.synchronizes == loses_gate


def test_a_call_that_begins_to_wait_voids_its_samples_once():
    event_pair = ScriptedEventPair([True, True, *[False] * 99])
    timer = EventTimer(Call(event_pair.launch("work", 50e-6)), None, event_pair)
    timer.take(1)
    with pytest.raises(RestartSampling):
        timer.take(1)
    assert timer.synchronizes
    assert len(timer.take(3)) == 3


@pytest.mark.parametrize("gates_held", [1, 2])
@pytest.mark.parametrize("make", [lambda *a: GraphTimer(*a, 0.0), KernelTimer, lambda *a: KernelTimer(*a, graph=True)])
def test_a_call_that_begins_to_wait_while_a_timer_is_made(make, gates_held, captures, sessions):
    event_pair = ScriptedEventPair([*[True] * gates_held, *[False] * 4])
    captures(event_pair)
    sessions(event_pair)
    series = Series(make(Call(event_pair.launch("work", 500e-6)), None, event_pair))
    sample([series], Settings(samples=10))
    assert series.samples == [pytest.approx(500e-6, rel=0.02)] * 10


def test_a_capture_that_fails_is_blamed_on_the_wait(monkeypatch):
    def refuse(work, generators):
        raise NotCapturable("operation not permitted")

    monkeypatch.setattr(graph_timer, "refuse_escaping", refuse)
    for holds, cause in (([False] * 99, "waits for the device"), ([], "not permitted")):
        with pytest.raises(NotCapturable, match=cause):
            GraphTimer(Call(lambda: None), None, ScriptedEventPair(holds), 0.0)


@pytest.mark.parametrize("flush_s", [35e-6, 370e-6])
def test_a_cold_graph_takes_off_its_flushes_and_has_as_many_calls_for_each_provider(flush_s, captures):
    event_pair = ScriptedEventPair()
    graphs, flush = captures(event_pair), event_pair.launch("flush", flush_s)
    for call_s in (2e-6, 30e-6):
        timer = GraphTimer(Call(event_pair.launch("work", call_s)), flush, event_pair, 0.0)
        assert timer.take(2) == [pytest.approx(call_s)] * 2
        assert graphs[-2:] == [["flush", "work"] * 16 + ["flush"], ["flush"] * 17]


def test_a_graph_holds_enough_calls_to_divide_a_coarse_tick(captures):
    event_pair = ScriptedEventPair(tick_s=2.048e-6)
    captures(event_pair)
    timer = GraphTimer(Call(event_pair.launch("work", 9e-6)), event_pair.launch("flush", 1e-4), event_pair, 0.0)
    assert timer.tick_s < 0.01 * 9e-6


def test_a_long_call_is_captured_once_and_an_empty_one_is_refused(captures):
    event_pair = ScriptedEventPair()
    captures(event_pair)
    flush = event_pair.launch("flush", 35e-6)
    assert GraphTimer(Call(event_pair.launch("work", 0.1)), flush, event_pair, 0.0).calls_per_sample == 1
    with pytest.raises(EmptyGraph):
        GraphTimer(Call(lambda: None), flush, event_pair, 0.0)


def test_a_steady_call_needs_one_profiler_session(sessions):
    event_pair = ScriptedEventPair()
    recordings = sessions(event_pair)
    series = Series(KernelTimer(Call(event_pair.launch("work", 40e-6)), event_pair.launch("flush", 1e-4), event_pair))
    sample([series], Settings())
    assert series.samples == [pytest.approx(40e-6)] * 20
    assert len(recordings) == 1


def test_calls_recorded_before_a_restart_are_not_handed_out_after_it(sessions):
    event_pair, length = ScriptedEventPair(), [40e-6]
    sessions(event_pair)
    timer = KernelTimer(Call(lambda: event_pair.queued.append(("work", length[0]))), None, event_pair)
    timer.take(1)
    length[0] = 50e-6
    timer.discard()
    assert timer.take(1) == [50e-6]
    assert len(timer.timelines) == 1


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda parts: [part[:1] for part in parts], "graph's kernels were lost"),
        (lambda parts: [parts[0], parts[1] + parts[1], *parts[2:]], "different kernels"),
        (lambda parts: [*parts[:2], parts[1], *parts[3:]], "between the calls"),
        (lambda parts: [*parts[:-1], parts[1]], "between the calls"),
    ],
)
def test_a_session_that_fails_its_check_gives_no_time(spoil, cause, captures, sessions):
    event_pair = ScriptedEventPair()
    captures(event_pair)
    sessions(event_pair, spoil)
    call = Call(lambda: event_pair.queued.extend([("first", 10e-6), ("second", 30e-6)]))
    with pytest.raises(SessionFault, match=cause):
        KernelTimer(call, None, event_pair, graph=True).take(1)
