"""Measures start-up time, and how time and memory grow with the number of points.

python benchmarks/sweeps.py
"""

import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

MODULE = """
import torch, gpubench

@gpubench.benchmark(n=range({points}))
def job(n, device):
    model = torch.nn.Sequential(torch.nn.Linear(256, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 256)).to(device)
    model.cycle = [model]  # as a hook would make, so that only the garbage collector frees it
    return gpubench.Case(model, (torch.ones(8 + n % 64, 256, device=device),))
"""
SMALLEST = """
import torch, gpubench

@gpubench.benchmark(n=[1024])
def job(n, device):
    return gpubench.Case(torch.neg, (torch.ones(n, device=device),))
"""


def seconds(*arguments):
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - began


def start_up():
    """Prints the time of whole commands, beside that of a Python that only imports torch."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "smallest.py")
        path.write_text(SMALLEST)
        ours = ["-m", "gpubench"]
        commands = {
            "import torch": ["-c", "import torch"],
            "run, with one result": [*ours, "run", path, "-o", path.with_suffix(".jsonl")],
            **{name: [*ours, name] for name in ("--help", "peak", "clocks")},
        }
        rounds = [{name: seconds(*command) for name, command in commands.items()} for _ in range(15)]
    for name in commands:
        ratio = statistics.median(times[name] / times["import torch"] for times in rounds)
        print(f"{name}: {statistics.median(times[name] for times in rounds):.2f} s, ratio {ratio:.2f}", flush=True)


def sweep(points, *options):
    """Returns the seconds for each point after the first, and the peak memory of supervisor and worker."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sweep.py").write_text(MODULE.format(points=points))
        path = Path(folder, "run.jsonl")
        first, last, size, memory = None, None, 0, [0, 0]
        command = [sys.executable, "-m", "gpubench", "run", "sweep.py", "-o", path, *options]
        process = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            time.sleep(0.05 if first else 0.005)
            if path.exists() and path.stat().st_size > size and (first or path.read_bytes().count(b"\n") > 1):
                size, last = path.stat().st_size, time.perf_counter()
                first = first or last
                with contextlib.suppress(psutil.Error, ValueError):
                    now = process.memory_info().rss, max(child.memory_info().rss for child in process.children())
                    memory = list(map(max, memory, now))
        assert process.returncode == 0
    return (last - first) / (points - 1), memory


if __name__ == "__main__":
    start_up()
    for count in (200, 2000):
        each, (supervisor, worker) = sweep(count, "--samples", "20")
        print(f"{count} points: {each * 1e3:.1f} ms each; supervisor {supervisor >> 20} MiB, worker {worker >> 20} MiB")
