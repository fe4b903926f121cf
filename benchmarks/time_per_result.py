"""Measures what a result costs, from outside the command, beside stock triton.testing.do_bench. It needs a GPU.

python benchmarks/time_per_result.py [ROUNDS]

The cost is (a command with 90 results - a command with one) / 89, with every check on and the default precision. So it
leaves out start-up, and includes all else: the setup, the checks, the messages, the run file and the table.
"""

import json
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RESULTS = 90
KERNELS_S = (10e-6, 100e-6, 1e-3)
MODULE = """
import torch, gpubench

CYCLES = round({seconds} * torch.cuda.get_device_properties(0).clock_rate * 1e3)

def add(a, b):
    torch.cuda._sleep(CYCLES)
    return a + b

@gpubench.benchmark(n=[0])
def job(n, device):
    a, b = torch.randn(2, 1024 + n, device=device)
    return gpubench.Case({{name: add for name in "xyz"}}, (a, b), reference=torch.add)
"""


def command_s(path, points, providers):
    """Returns the seconds that a whole `gpubench run` takes."""
    run_file = path.with_suffix(".jsonl")
    chosen = [f"--provider={name}" for name in "xyz"[:providers]]
    command = [sys.executable, "-m", "gpubench", "run", path, "-p", f"n=1..{points}", *chosen, "-o", run_file]
    began = time.perf_counter()
    subprocess.run(command, cwd=path.parent, check=True, capture_output=True)
    seconds = time.perf_counter() - began
    rows = [json.loads(line) for line in run_file.read_text().splitlines()[1:]]
    assert len(rows) == points * providers
    assert all(row["median_s"] and row["checked_against"] for row in rows)
    return seconds


def do_bench_s(path):
    """Returns the seconds that stock do_bench takes for the same call."""
    from triton.testing import do_bench

    module = runpy.run_path(str(path))
    a, b = module["job"](0, "cuda").args
    times = []
    for _ in range(10):
        began = time.perf_counter()
        do_bench(lambda: module["add"](a, b))
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def measure(path, rounds):
    """Returns the cost of do_bench, and that of a result with one provider a point and with three.

    Each command's time is its median over the rounds, since start-up alone varies by as much as 30 results take.
    """
    shapes = [(1, 1), (RESULTS, 1), (RESULTS // 3, 3)]
    times = [[do_bench_s(path), *(command_s(path, *shape) for shape in shapes)] for _ in range(rounds)]
    stock_s, one_s, *many_s = map(statistics.median, zip(*times, strict=True))
    return stock_s, [(seconds - one_s) / (RESULTS - 1) for seconds in many_s]


if __name__ == "__main__":
    rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 7
    print(f"Milliseconds a result, from {rounds} rounds, and the ratio to do_bench")
    print("| kernel µs | do_bench | 90 points of 1 provider | 30 points of 3 providers |")
    for seconds in KERNELS_S:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "bench.py")
            path.write_text(MODULE.format(seconds=seconds))
            stock_s, costs = measure(path, rounds)
        cells = [f"{seconds * 1e6:g}", f"{stock_s * 1e3:.0f}"]
        cells += [f"{cost * 1e3:.1f} ({cost / stock_s:.2f})" for cost in costs]
        print("| " + " | ".join(cells) + " |", flush=True)
