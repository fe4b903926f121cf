"""Tests what is kept of an error, and which thread of a dump is named."""

import os

import pytest
import torch

import gpubench
from gpubench.tracebacks import describe_crash, describe_own_error, dumped_stack, stack_text, traceback_text

OUR_FOLDER = os.path.dirname(gpubench.__file__)


def failed_row(provider):
    (row,) = gpubench.measure(gpubench.Case(provider, (torch.ones(8, 8),)), device="cpu", samples=1)
    assert row.status == "error"
    return row


def product(a, b):
    return a @ b


def model(x):
    y = product(x, x)
    return product(y, x[:3])


def test_a_traceback_tells_which_call_failed_and_has_none_of_our_frames():
    lines = failed_row(model).traceback.splitlines()
    assert [line.rpartition(" in ")[2] for line in lines if line.startswith("  File")] == ["model", "product"]
    assert "    return product(y, x[:3])" in lines
    assert lines[-1].startswith("RuntimeError: mat1 and mat2")


def test_a_cause_is_kept_and_loses_our_frames_too():
    def wraps(x):
        try:
            gpubench.Case(5)
        except ValueError as error:
            raise KeyError("outer") from error

    text = failed_row(wraps).traceback
    assert "expected a callable" in text
    assert "direct cause" in text
    assert OUR_FOLDER not in text


def test_an_endless_recursion_gives_a_short_traceback():
    def ping(x):
        pong(x)

    def pong(x):
        ping(x)

    text = failed_row(ping).traceback
    assert len(text) < 21_000
    assert "RecursionError" in text.splitlines()[-1]


class Unprintable(Exception):
    def __str__(self):
        raise SystemExit


@pytest.mark.parametrize(
    ("error", "said"), [(Unprintable(), "cannot be printed"), (ValueError(os.fsdecode(b"caf\xe9")), "caf\\udce9")]
)
def test_an_error_that_cannot_be_printed_gives_a_row_that_can_be_stored(error, said):
    def fails(x):
        raise error

    row = failed_row(fails)
    assert said in row.message
    assert b"raise error" in row.traceback.encode()


def test_an_error_with_only_our_frames_has_no_traceback():
    with pytest.raises(ValueError, match="expected a callable") as caught:
        gpubench.Case(5)
    ours = caught.value.__traceback__.tb_next.tb_next  # past this test and the dataclass's __init__
    assert traceback_text(caught.value.with_traceback(ours)) is None


def dump(*threads):
    return "".join(
        f'{kind} 0x1 (most recent call first):\n  File "{file}", line 3 in f\n  File "<string>", line 1 in <module>\n\n'
        for kind, file in threads
    )


@pytest.mark.parametrize(
    ("threads", "timed_out", "named"),
    [
        ([("Thread", "/idle.py"), ("Current thread", "/main.py")], True, "/main.py"),
        ([("Current thread", "/idle.py"), ("Thread", "/main.py")], True, "/main.py"),
        ([("Thread", "/idle.py"), ("Current thread", "/fault.py"), ("Thread", "/main.py")], False, "/fault.py"),
        ([("Current thread", "/site-packages/lib.py"), ("Thread", "/main.py")], False, "/main.py"),
        ([("Thread", "/idle.py"), ("Thread", "/main.py")], False, "/main.py"),
        ([("Current thread", "/caf\\xe9/\\u4e2d.py")], True, "/café/中.py"),
    ],
)
def test_a_dump_names_the_thread_that_ran_the_call(threads, timed_out, named):
    stack = dumped_stack(dump(*threads), timed_out)
    assert describe_crash("it ended", stack, None) == f"it ended\nat {named}:3"
    assert stack_text(stack) == f'Traceback (most recent call last):\n  File "{named}", line 3, in f'


def test_a_dump_that_lacks_the_main_thread_names_no_other():
    assert dumped_stack(dump(("Thread", "/idle.py")) + "...\n", timed_out=True) == []


def test_an_error_of_our_own_is_told_without_a_traceback():
    assert describe_own_error(OSError(28, "No space left on device")) == "No space left on device."
    assert describe_own_error(KeyError("n")).startswith("gpubench itself failed, with KeyError: 'n'\nPlease report")
