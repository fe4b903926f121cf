"""Tests that whatever one point does to its worker costs its own row at most."""

import json

import pytest
from helpers import codes

QUICK = ("--samples", "3", "--budget", "0.01")
PRELUDE = """
    import functools, os, signal, sys, threading, time, weakref, torch, gpubench

    def quick(device="cpu"):
        with open(os.path.join(os.path.dirname(__file__), "set-ups"), "a") as log:
            print(os.getpid(), file=log)
        return gpubench.Case(torch.neg, (torch.ones(8, device=device),))
"""
ODDITIES = f"""{PRELUDE}
    START = os.getcwd()
    if (child := os.fork()) == 0:
        sys.exit(0)
    os.waitpid(child, 0)

    @gpubench.benchmark(how=["exits", "raises", "returns", "crashes"])
    def forks(how):
        if (child := os.fork()) == 0:
            if how == "returns":
                return int
            {{"exits": lambda: sys.exit(4), "raises": lambda: 1 / 0, "crashes": os.abort}}[how]()
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status == {{"exits": 4, "raises": 1, "returns": 0, "crashes": -signal.SIGABRT}}[how]
        return quick()

    @gpubench.benchmark
    def stray_bytes():
        raise ValueError(os.fsdecode(b"caf\\xe9"))

    @gpubench.benchmark
    def unprintable():
        class Unprintable(Exception):
            def __str__(self):
                raise RuntimeError
        raise Unprintable

    @gpubench.benchmark
    def odd_names():
        return dict.fromkeys(["", os.fsdecode(b"caf\\xe9")], int)

    @gpubench.benchmark(n=[1, 2])
    def moves(n):
        assert os.getcwd() == START
        os.chdir("/")
        return quick()

    @gpubench.benchmark
    def sleeper():
        threading.Thread(target=time.sleep, args=(600,)).start()
        return quick()

    @gpubench.benchmark
    def interrupts():
        raise KeyboardInterrupt

    @gpubench.benchmark
    def spinner():
        def spin():
            while True:
                time.sleep(0.001)
        threading.Thread(target=spin).start()
        return quick()

    @gpubench.benchmark
    def autocast():
        assert threading.active_count() == 1
        torch.autocast("cpu").__enter__()
        return quick()

    @gpubench.benchmark
    def hangs():
        assert not torch.is_autocast_enabled("cpu")
        threading.Thread(target=lambda: threading.Event().wait(), daemon=True).start()
        return lambda: time.sleep(601)
"""


def workers(project):
    """Returns, for each set-up that got so far, the number of the worker that ran it."""
    pids = (project.root / "set-ups").read_text().split()
    return [list(dict.fromkeys(pids)).index(pid) for pid in pids]


def statuses(rows):
    return [row["status"] for row in rows]


@pytest.fixture(scope="module")
def oddities(shared_project):
    shared_project.write("oddities.py", ODDITIES)
    options = ("--device", "cpu", *QUICK, "--timeout", "3", "--format", "json", "-o", "run.jsonl")
    done = shared_project.gpubench("run", "oddities.py", *options)
    rows = {}
    for row in json.loads(done.stdout)["results"]:
        rows.setdefault(row["benchmark"], []).append(row)
    return rows


def test_each_oddity_costs_its_own_row_at_most(oddities):
    failed = {name: statuses(rows) for name, rows in oddities.items() if set(statuses(rows)) != {"ok"}}
    assert failed == {"stray_bytes": ["error"], "unprintable": ["error"], "interrupts": ["error"], "hangs": ["timeout"]}
    assert (len(oddities), len(oddities["forks"])) == (10, 4)


def test_only_a_thread_of_the_users_and_a_mode_that_stays_cost_a_new_worker(oddities, shared_project):
    assert workers(shared_project) == [0] * 8 + [1]


@pytest.mark.parametrize("leftover", ["sys.stdout = None", "signal.alarm(100)"])
def test_a_missing_stream_or_an_alarm_does_not_reach_the_next_point(project, leftover):
    source = f"""{PRELUDE}
    @gpubench.benchmark(n=[1, 2])
    def job(n):
        assert sys.stdout and not signal.alarm(0)
        {leftover}
        return quick()
    """
    project.write("bench.py", source)
    assert statuses(project.results("bench.py", "--device", "cpu", *QUICK)) == ["ok", "ok"]


def test_every_provider_has_a_name_that_can_be_stored(oddities):
    assert [row["provider"] for row in oddities["odd_names"]] == ["(unnamed)", "caf\\udce9"]


def test_a_timeout_names_the_line_of_the_call_and_not_of_an_idle_thread(oddities):
    (row,) = oddities["hangs"]
    assert row["message"].endswith("return lambda: time.sleep(601)")
    assert row["traceback"].count("  File ") == 1


def test_tracebacks_are_stored_and_shown_on_request(oddities, shared_project):
    assert "raise KeyboardInterrupt" in oddities["interrupts"][0]["traceback"]
    assert oddities["sleeper"][0]["traceback"] is None
    plain = shared_project.gpubench("report", "run.jsonl").stdout
    assert "--traceback" in plain
    assert "in interrupts" not in plain
    for output_format in ("table", "markdown"):
        shown = shared_project.gpubench("report", "run.jsonl", "--traceback", "--format", output_format).stdout
        assert "\n    Traceback (most recent call last):\n" in shown
        assert "in interrupts" in shown


def test_the_traceback_of_an_import_is_shown_on_request(project):
    project.write("kernels.py", "1 / 0")
    project.write("bench.py", "import gpubench, kernels\ngpubench.benchmark")
    done = project.gpubench("run", "bench.py", "--traceback")
    files = [line.split('"')[1] for line in done.stderr.splitlines() if line.startswith("  File")]
    assert (done.returncode, files) == (2, [str(project.root / "bench.py"), str(project.root / "kernels.py")])


def test_a_folder_that_an_import_moves_to_holds_for_that_file_alone(project):
    source = "import os, gpubench\n{}\n@gpubench.benchmark\ndef job():\n    assert os.path.exists({!r})\n    return int"
    project.write("a/data", "")
    project.write("a/bench.py", source.format("os.chdir('a')", "data"))
    project.write("b.py", source.format("assert os.path.exists('b.py')", "b.py"))
    assert statuses(project.results("a/bench.py", "b.py", "--device", "cpu", *QUICK)) == ["ok", "ok"]


CACHED_MODELS = f"""{PRELUDE}
    class Model(torch.nn.Module):
        def __init__(self, size, device):
            super().__init__()
            self.weight = torch.ones(size, dtype=torch.uint8, device=device)
            self.register_forward_hook(self.forward)  # a cycle

    MODELS = weakref.WeakSet()

    @functools.lru_cache(maxsize=1)
    def model_for(n, size, device):
        return Model(size, device)

    @gpubench.benchmark(n=range(6), size=[64 << 20])
    def layer(n, size, device):
        assert len(MODELS) <= 1
        MODELS.add(model_for(n, size, device))
        return quick(device)
"""


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.quirks])])
def test_a_model_that_a_later_point_drops_is_freed(project, device):
    project.write("bench.py", CACHED_MODELS)
    assert statuses(project.results("bench.py", "--device", device, *QUICK)) == ["ok"] * 6
    assert workers(project) == [0] * 6


LEAKS = f"""{PRELUDE}
    KEPT = []

    def take(share, device):
        size = int(share * torch.cuda.mem_get_info()[1]) // 4096 * 4096
        return torch.empty(size, dtype=torch.uint8, device=device)

    @gpubench.benchmark(step=["leak", "needs room", "leak again", "too large", "too large too", "leak last", "copies"])
    def job(step, device):
        case = quick(device)
        if "leak" in step:
            KEPT.append(take(0.6, device))
        elif step == "copies":  # it fits beside the leak, but the checks' copy of it does not
            return gpubench.Case(lambda x: x[:8].neg(), (take(0.22, device),), flops=8, bytes=16, check=False)
        else:
            take(0.6 if step == "needs room" else 2, device)
            torch.cuda.empty_cache()  # or the flush buffer would pin that block, and so fill the worker too
        return case
"""


@pytest.mark.gpu
@pytest.mark.simulator
@pytest.mark.quirks
def test_a_point_that_runs_out_of_memory_in_a_filled_worker_is_tried_once_in_a_new_one(project):
    project.write("bench.py", LEAKS)
    rows = project.results("bench.py", *QUICK, status=1)
    assert statuses(rows) == ["ok", "ok", "ok", "error", "error", "ok", "ok"]
    assert "unchecked" not in codes(rows[-1])
    assert workers(project) == [0, 0, 1, 1, 1, 2, 2, 2, 2, 3]


HOST_LEAKS = f"""{PRELUDE}
    KEPT = []

    @gpubench.benchmark(how=["killed", "refused"], step=["leak", "needs room"])
    def job(how, step):
        if step == "leak":
            KEPT.append(torch.ones(600 << 20, dtype=torch.uint8))
        elif KEPT and how == "killed":
            os.kill(os.getpid(), signal.SIGKILL)  # as the system would
        elif KEPT:
            torch.empty(1 << 60)
        return quick()
"""


def test_the_same_holds_for_the_memory_of_the_host(project):
    project.write("bench.py", HOST_LEAKS)
    assert statuses(project.results("bench.py", "--device", "cpu", *QUICK)) == ["ok"] * 4
    assert workers(project) == [0, 1, 1, 2]
