"""Counts the real calls of a user's functions against the list at the top of `core/engine/point.py`.

Each call is put down to the innermost function on its stack that the list names. So a test here fails if a step makes
more or fewer calls than the list says, if code that is not listed makes one, or if a listed function is renamed.
"""

import itertools
import re
import sys
import traceback
from collections import Counter

import pytest
import torch

import gpubench
from gpubench.engine import point
from gpubench.timing.cuda.events import EventPair

# The list names each step's function in brackets. `observe_if_possible` only repeats another step's call.
LISTED = set(re.findall(r"\(`(?:\w+\.)?(\w+)`[ )]", point.__doc__)) - {"observe_if_possible"}
TIMING_STEPS = {"leaves_work_running", "make_timer", "_warm_up", "_take_batch", "rewarm", "sustain"}
SAMPLES = 5
FIRST_TWO_STEPS = {("_first_outputs", "provider"): 1, ("_traced_outputs", "provider"): 1}
COUNTING_THE_PROVIDER = {("count_provider", "provider"): 1}
CALLING_THE_REFERENCE = {("_run_reference", "reference"): 1, ("_count", "reference"): 1}
RECHECK_ALONE = {("_check_on_original_values", "provider"): 1, ("_check_against_each_other", "provider"): 1}
REFERENCE_ON_NEW_VALUES = {("_reference_on_new_values", "reference"): 1}
RECHECK = REFERENCE_ON_NEW_VALUES | {
    ("_check_on_original_values", "provider"): 1,
    ("_check_against_reference", "provider"): 1,
}


class CallLog:
    """Notes each call of the functions that it wraps, as the step that made it and the function's role."""

    def __init__(self):
        self.calls = []

    def wrap(self, role, function):
        def logged(*args):
            names = (frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe()))
            self.calls.append((next((name for name in names if name in LISTED), "not listed"), role))
            return function(*args)

        return logged

    def untimed(self):
        """Counts the calls that are no part of the timing."""
        return Counter(call for call in self.calls if call[0] not in TIMING_STEPS)

    def count(self, step, role="provider"):
        return self.calls.count((step, role))


@pytest.fixture
def log():
    return CallLog()


def measure(target, **options):
    rows = gpubench.measure(target, **{"device": "cpu", "samples": SAMPLES, "budget": 0.001, **options})
    assert [row.message for row in rows if row.status != "ok"] == []
    return rows


def double(x):
    return x * 2


def make_case(log, provider=double, args=None, **functions):
    """Returns a case of one provider, in which each function's calls are logged under the name of its field."""
    logged = {role: log.wrap(role, function) for role, function in functions.items()}
    return gpubench.Case(log.wrap("provider", provider), args or (torch.ones(4),), **logged)


def test_a_plain_provider_is_called_three_times_before_it_is_timed_and_twice_after(log):
    measure(make_case(log))
    assert log.untimed() == FIRST_TWO_STEPS | COUNTING_THE_PROVIDER | RECHECK_ALONE


def test_a_reference_adds_its_own_calls_and_one_more_on_new_values(log):
    measure(make_case(log, reference=double, output=lambda returned, x: returned, check=torch.equal))
    assert log.untimed() == FIRST_TWO_STEPS | COUNTING_THE_PROVIDER | CALLING_THE_REFERENCE | RECHECK | {
        ("_traced_outputs", "output"): 1,
        ("_run_reference", "output"): 1,
        ("_check_on_original_values", "output"): 1,
        ("_reference_on_new_values", "output"): 1,
        ("_check_against_reference", "output"): 1,
        ("_run_own_check", "check"): 5,
    }


def test_a_reference_that_ignores_the_new_values_ends_the_second_check(log):
    measure(make_case(log, torch.sign, reference=torch.sign, check=torch.equal))
    assert log.count("_reference_on_new_values", "reference") == 1
    assert log.count("_check_against_reference") == 0


def test_a_slice_of_a_larger_tensor_adds_one_call(log):
    measure(make_case(log, args=(torch.ones(8)[:4],)))
    assert log.count("_look_for_overrun") == 1


def test_without_checks_the_reference_is_only_counted(log):
    measure(make_case(log, reference=double, check=torch.equal), check=False)
    assert log.untimed() == FIRST_TWO_STEPS | COUNTING_THE_PROVIDER | {("_count", "reference"): 1}


def test_the_providers_of_a_case_share_the_references_calls(log):
    providers = {name: log.wrap("provider", double) for name in "abc"}
    measure(gpubench.Case(providers, (torch.ones(4),), reference=log.wrap("reference", double)))
    of_reference = {call: count for call, count in log.untimed().items() if call[1] == "reference"}
    assert of_reference == CALLING_THE_REFERENCE | REFERENCE_ON_NEW_VALUES


def test_a_provider_that_writes_to_an_input_is_called_twice_more(log):
    measure(make_case(log, lambda x: x.mul_(2)))
    assert log.untimed() == FIRST_TWO_STEPS | COUNTING_THE_PROVIDER | RECHECK_ALONE | {
        ("reads_what_it_changes", "provider"): 2
    }


def test_a_buffer_that_held_the_answer_has_the_watched_call_repeated(log):
    def into_buffer(x, out):
        torch.mul(x, 2, out=out)

    measure(make_case(log, into_buffer, (torch.ones(4), torch.full((4,), 2.0)), reference=into_buffer))
    assert log.untimed() == COUNTING_THE_PROVIDER | CALLING_THE_REFERENCE | RECHECK | {
        ("_first_outputs", "provider"): 1,
        ("_traced_outputs", "provider"): 2,
        ("perturb_outputs", "provider"): 1,
        ("perturb_outputs", "reference"): 1,
    }


def test_a_table_that_only_the_first_call_fills_has_the_watched_call_repeated(log):
    table = torch.zeros(4)

    def provider(x):
        if len(log.calls) == 1:
            table.fill_(2)
        return x * table

    measure(make_case(log, provider))
    assert log.count("_traced_outputs") == 2


def test_a_call_that_fails_while_it_is_watched_is_made_again(log):
    def provider(x):
        if len(log.calls) == 2:
            raise RuntimeError("not under a dispatch mode")
        return x * 2

    measure(make_case(log, provider))
    assert log.count("_traced_outputs") == 2


def test_two_calls_replace_checks_that_fail(log):
    measure(make_case(log, reference=double, check=lambda actual, expected: 1 / 0))
    assert log.untimed() == FIRST_TWO_STEPS | {
        ("_run_reference", "reference"): 1,
        ("_run_own_check", "check"): 1,
        ("_without_snapshot", "provider"): 2,
    }


def test_reset_runs_once_before_every_call_of_a_provider_or_the_reference(log):
    measure(make_case(log, reference=double, reset=lambda x: None), sustained=0.002)
    roles = [role for _, role in log.calls]
    assert set(roles[::2]) == {"reset"}
    assert set(roles[1::2]) == {"provider", "reference"}
    assert log.count("sustain") >= 2


def test_the_steps_come_in_the_listed_order(log):
    measure(make_case(log, reference=double), sustained=0.002)
    steps = [step for step, _ in itertools.groupby(step for step, _ in log.calls)]
    assert len(steps) == 12
    assert steps == sorted(steps, key=lambda step: re.search(rf"\(`(\w+\.)?{step}`", point.__doc__).start())


def test_the_wall_timer_calibrates_only_if_it_can_batch_calls(log):
    (batched,) = measure(make_case(log))
    assert log.count("make_timer") in (1, 4)  # 1 if the host paused during the first call
    assert log.count("_take_batch") == SAMPLES * batched.calls_per_sample
    log.calls.clear()
    measure(make_case(log, reset=lambda x: None))
    assert log.count("make_timer") == 0
    assert log.count("_take_batch") == SAMPLES


def test_one_untimed_call_follows_each_change_of_provider(log):
    providers = {name: log.wrap(name, double) for name in "ab"}
    measure(gpubench.Case(providers, (torch.ones(4),)))
    sampled = [role for step, role in log.calls if step == "_take_batch"]
    changes = sum(before != after for before, after in itertools.pairwise(["b", *sampled]))  # b warmed up last
    assert log.count("rewarm", "a") + log.count("rewarm", "b") == changes


def test_the_setup_runs_once_or_once_for_each_value_of_a_provider_axis(log):
    setup = log.wrap("setup", lambda: int)
    measure(gpubench.benchmark(lambda: setup()))
    assert log.count("_run_setup", "setup") == 1
    measure(gpubench.benchmark(provider=["a", "b", "c"])(lambda provider: setup()))
    assert log.count("_run_setup", "setup") == 1 + 3


@pytest.mark.parametrize(("option", "calls"), [("--once", 1), ("--check-only", 3)])
def test_the_untimed_modes_stop_where_the_list_says(project, option, calls):
    project.write("bench.py", "import gpubench\n@gpubench.benchmark\ndef job():\n    return lambda: print('called')")
    done = project.gpubench("run", "bench.py", "--device", "cpu", option)
    assert done.returncode == 0
    assert (done.stdout + done.stderr).split().count("called") == calls


@pytest.fixture
def gates_hold(monkeypatch):
    """Reports every gate as held, since a call is made again whenever a pause of the host opens one."""
    real = EventPair._queue
    monkeypatch.setattr(EventPair, "_queue", lambda *arguments: (real(*arguments)[0], True))


@pytest.mark.gpu
@pytest.mark.parametrize("cache", ["cold", "warm"])
@pytest.mark.parametrize(
    ("timer", "eager_calls", "captures", "covers_every_stream"),
    [
        ("wall", 0, 0, True),
        ("event", 1, 0, False),
        ("kernel", 3, 0, True),
        ("graph-kernel", 3, 2, False),
        ("graph", 3, 2, False),
    ],
)
def test_each_timer_calibrates_with_the_listed_calls(
    log, gates_hold, timer, eager_calls, captures, covers_every_stream, cache
):
    case = make_case(log, args=(torch.ones(4, device="cuda"),), reset=lambda x: None)
    (row,) = measure(case, device="cuda", timer=timer, cache=cache)
    assert log.count("not listed") == 0
    assert log.count("make_timer") == eager_calls + captures * row.calls_per_sample
    assert log.count("leaves_work_running") in ([0] if covers_every_stream else [1, 2, 3, 4])
    if captures:
        assert log.count("_warm_up") + log.count("_take_batch") == 0


@pytest.mark.gpu
@pytest.mark.simulator  # a real clock may move, which starts the samples again
def test_the_event_timer_makes_one_call_for_each_sample(log, gates_hold):
    measure(make_case(log, args=(torch.ones(4, device="cuda"),)), device="cuda")
    assert log.count("_take_batch") == SAMPLES


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("timer", "of_case", "setups"), [("graph", None, 1), ("event,graph", None, 2), (None, "graph", 2)]
)
def test_a_graph_timer_may_need_a_second_setup(log, timer, of_case, setups):
    setup = log.wrap("setup", lambda: gpubench.Case(double, (torch.ones(4, device="cuda"),), timer=of_case))
    measure(gpubench.benchmark(lambda: setup()), device="cuda", timer=timer)
    assert log.count("_run_setup", "setup") == setups
