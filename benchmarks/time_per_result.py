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


def measure_round(path):
    """Returns the cost of a result with one provider a point and with three, and that of do_bench."""
    one_s = command_s(path, 1, 1)
    costs = [(command_s(path, RESULTS // count, count) - one_s) / (RESULTS - 1) for count in (1, 3)]
    return *costs, do_bench_s(path)


if __name__ == "__main__":
    rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 5
    print(f"Milliseconds a result, as the median of {rounds} rounds, and the ratio to do_bench with its range")
    print("| kernel µs | do_bench | 90 points of 1 provider | 30 points of 3 providers |")
    for seconds in KERNELS_S:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "bench.py")
            path.write_text(MODULE.format(seconds=seconds))
            *ours, stock = zip(*(measure_round(path) for _ in range(rounds)), strict=True)
        cells = [f"{seconds * 1e6:g}", f"{statistics.median(stock) * 1e3:.0f}"]
        for costs in ours:
            ratios = [cost / reference for cost, reference in zip(costs, stock, strict=True)]
            spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
            cells.append(f"{statistics.median(costs) * 1e3:.1f}: {statistics.median(ratios):.2f} ({spread})")
        print("| " + " | ".join(cells) + " |", flush=True)
