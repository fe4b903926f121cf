"""Shows each quirk against ground truth, with its option and without: `python check_quirks.py [QUIRK...]`.

Each case is told whether its quirk is on, asserts accordingly, and returns what it saw.
"""

import ctypes
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

RUN = str(Path(__file__).resolve().with_name("run"))
HEALTHY = "profiler-loss,graph-ids,event-grid,boost,power-cap,write-back,energy-steps,workspace,tf32"
QUIRKS = [*HEALTHY.split(","), "desktop", "hidden-load"]
OPTIONS = {"boost": ("--gpu", "rtx4090"), "tf32": ("--values",)}
MIB = 1 << 20


def check_option() -> None:
    def chosen(*options: str) -> str | None:
        command = [RUN, *options, "--", sys.executable, "-Sc", "import os; print(os.getenv('SIMGPU_QUIRKS', ''))"]
        done = subprocess.run(command, capture_output=True, text=True, env=dict(os.environ, SIMGPU_QUIRKS="boost"))
        return None if done.returncode == 2 and "--quirk" in done.stderr else done.stdout.strip()

    assert chosen() == "", "an enclosing run's quirks are dropped"
    assert chosen("--quirk", "all") == HEALTHY
    assert chosen("--quirk", "tf32,desktop", "--quirk", "boost") == "tf32,desktop,boost"
    assert all(chosen("--quirk", bad) is None for bad in ("", "none", "boost,", "*", "boost tf32"))
    print("ok option", flush=True)


def run_cases(cases: list[str], quirk: str | None, options: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        env = dict(os.environ, TMPDIR=scratch, SIMGPU_LOG=f"{scratch}/log", KINETO_LOG_LEVEL="6")
        env.pop("CUDA_VISIBLE_DEVICES", None)
        command = [RUN, *options, *(["--quirk", quirk] if quirk else []), "--", sys.executable, __file__]
        subprocess.run([*command, "--inside", "on" if quirk else "off", *cases], env=env, check=True)


if sys.argv[1:2] != ["--inside"]:
    wanted = sys.argv[1:] or QUIRKS
    if not set(wanted) <= set(QUIRKS):
        sys.exit(f"the quirks are: {', '.join(QUIRKS)}")
    check_option()
    # Importing torch is slow, so the cases share a process where no quirk is on.
    for shared in dict.fromkeys(OPTIONS.get(name, ()) for name in wanted):
        cases = [name for name in wanted if OPTIONS.get(name, ()) == shared]
        run_cases(cases if shared else [*cases, "default-stream"], None, shared)
    for name in wanted:
        run_cases([name], name, OPTIONS.get(name, ()))
    sys.exit()

import pynvml as nv
import simgpu_kernels as kernels
import torch
import torch.nn.functional as F
from torch.autograd import DeviceType, profiler

nv.nvmlInit()
GPU = nv.nvmlDeviceGetHandleByIndex(0)
POWER_CAP = 0x4
Function = Callable[[], Any]


def empty(*shape: int, dtype: torch.dtype = torch.half) -> torch.Tensor:
    return torch.empty(*shape, dtype=dtype, device="cuda")


def ran(function: Function, name: str | None = None) -> list[dict[str, Any]]:
    """The operations that `function` put on the device."""
    kernels.read_log(clear=True)
    function()
    torch.cuda.synchronize()
    return kernels.read_log(name=name)


def spins(count: int, ns: int) -> None:
    for _ in range(count):
        kernels.spin(ns)


def captured(function: Function, stream: torch.cuda.Stream | None = None) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        function()
    return graph


def profiled(function: Function) -> tuple[list[Any], list[Any]]:
    """The launches on the host, and the work on the device in order."""
    with profiler.profile(use_device="cuda", use_kineto=True) as session:
        function()
        torch.cuda.synchronize()
    events = sorted(session.kineto_results.events(), key=lambda event: event.start_ns())
    launches = [event for event in events if event.name().startswith("cuda") and "Launch" in event.name()]
    return launches, [event for event in events if event.device_type() == DeviceType.CUDA]


def gaps(operations: list[dict[str, Any]]) -> list[int]:
    return [b["start_ns"] - a["start_ns"] - a["duration_ns"] for a, b in itertools.pairwise(operations)]


def gated(function: Function) -> None:
    """Queues it behind a spin that outlasts the host, however busy the machine is."""
    gate = torch.cuda.Event()
    for gate_ns in 2e6, 20e6, 200e6, 2e9:
        torch.cuda.synchronize()
        kernels.read_log(clear=True)
        kernels.spin(gate_ns)
        gate.record()
        function()
        held = not gate.query()
        torch.cuda.synchronize()
        if held:
            return
    raise AssertionError("the host never got ahead")


def near(value: float, expected: float, share: float) -> None:
    assert abs(value - expected) <= share * expected, (value, expected)


def error_of(function: Function) -> str:
    try:
        function()
    except RuntimeError as error:
        return str(error).splitlines()[0]
    return "no error"


def sm_mhz() -> int:
    return nv.nvmlDeviceGetClockInfo(GPU, nv.NVML_CLOCK_SM)


def reasons() -> int:
    return nv.nvmlDeviceGetCurrentClocksEventReasons(GPU)


def case_profiler_loss(on: bool) -> str:
    data, lost = empty(16), []

    def work() -> None:
        data.clone()  # a copy, which is never lost
        for us in 10, 20, 30, 40:
            kernels.spin(us * 1000)

    for session in range(6):
        launches, (copy, *seen) = profiled(work)
        assert len(launches) == 4 and "Memcpy" in copy.name()
        assert [round(kernel.duration_ns() / 1000) for kernel in seen] == [10, 20, 30, 40][session if on else 0 :]
        lost.append(4 - len(seen))
    return f"of 4 kernels, sessions lose {lost}"


def case_graph_ids(on: bool) -> str:
    graph, matched = captured(lambda: spins(2, 10_000)), []
    for _ in range(3):
        (replay, eager), work = profiled(lambda: (graph.replay(), kernels.spin(10_000)))
        first, second, third = (kernel.correlation_id() for kernel in work)
        assert first == second != third == eager.correlation_id()
        matched.append(first == replay.correlation_id())
    assert matched == [True, not on, not on]
    return f"a graph's kernels match their launch in sessions 1 to 3: {matched}"


def case_event_grid(on: bool) -> str:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def pair(function: Function) -> int:
        gated(lambda: (start.record(), function(), end.record()))
        return round(start.elapsed_time(end) * 1e6)

    nothing = statistics.median(pair(lambda: None) for _ in range(9))
    near(nothing, 384 if on else 2000, 0.06)
    readings = {ns: pair(lambda ns=ns: kernels.spin(ns)) for ns in range(10_000, 18_000, 250)}
    assert all(0 < reading - ns < 3700 for ns, reading in readings.items()), readings
    assert all(reading % 2048 == 0 for reading in readings.values()) == on, readings
    node = statistics.mean(gaps(ran(captured(lambda: spins(100, 3000)).replay)))
    near(node, 900 if on else 500, 0.03)
    _, (kernel,) = profiled(lambda: kernels.spin(10_100))
    near(kernel.duration_ns(), 10_100, 0.001)
    return f"empty pair {nothing} ns, graph node {node:.0f} ns, 32 spins give {len(set(readings.values()))} readings"


def case_boost(on: bool) -> str:
    square = empty(8192, 8192)
    (product,) = ran(lambda: square @ square, "gemm")
    teraflops = 2 * 8192**3 / product["duration_ns"] / 1000
    kernels.spin(300_000_000)
    mhz = sm_mhz()
    assert mhz == product["sm_mhz"] == (2655 if on else 2520)
    near(teraflops, (0.98 if on else 0.8) * 128 * 512 * mhz / 1e6, 0.01)
    assert nv.nvmlDeviceGetMaxClockInfo(GPU, nv.NVML_CLOCK_SM) == 3105
    assert torch.cuda.get_device_properties(0).clock_rate == 2_520_000
    sleep, spin = ran(lambda: (torch.cuda._sleep(mhz * 10), kernels.spin(5000)))
    assert (sleep["duration_ns"], spin["duration_ns"]) == (10_000, 5000)
    return f"{mhz} MHz, fp16 at {teraflops:.0f} TFLOP/s against a rated 165"


def case_power_cap(on: bool) -> str:
    square = empty(8192, 8192)
    graph = captured(lambda: [torch.mm(square, square) for _ in range(600)])  # 0.8 s, which no slow host can interrupt

    def while_running(function: Function) -> tuple[list[dict[str, Any]], int, int]:
        kernels.read_log(clear=True)
        function()
        time.sleep(0.2)
        mhz, reason = sm_mhz(), reasons()
        torch.cuda.synchronize()
        return kernels.read_log(), mhz, reason

    assert while_running(lambda: spins(4, 200_000_000))[1:] == (1980, 0)
    products, mhz, reason = while_running(graph.replay)
    assert (mhz, reason) == ((1905, POWER_CAP) if on else (1980, 0)) and products[-1]["sm_mhz"] == mhz
    near(products[-1]["duration_ns"] / products[0]["duration_ns"], 1980 / mhz, 0.011)
    fast_ms = sum(op["duration_ns"] for op in products if op["sm_mhz"] == 1980) / 1e6
    assert (100 <= fast_ms < 102) == on, fast_ms
    time.sleep(0.11)
    assert not reasons() & POWER_CAP and ran(lambda: square @ square)[0]["sm_mhz"] == 1980
    return f"{fast_ms:.0f} ms of products at 1980 MHz, then {mhz} with reasons {reason:#x}"


def case_write_back(on: bool) -> str:
    small, large, flush = (empty(mib * MIB, dtype=torch.int8) for mib in (16, 200, 100))
    read, write = kernels.stream_read, kernels.stream_write

    def dram_mib(*steps: tuple[Callable[[torch.Tensor], Any], torch.Tensor]) -> list[float]:
        """What DRAM could have moved in the time of each step, starting from a clean cache."""
        operations = ran(lambda: [step(data) for step, data in ((read, flush), (read, flush), *steps)])
        return [op["duration_ns"] * 3017 / MIB for op in operations[2:]]

    def expect(seen: list[float], if_on: list[float], if_off: list[float]) -> None:
        for value, expected in zip(seen, if_on if on else if_off, strict=True):
            near(value, expected, 0.01)

    seen = dram_mib((write, small), (write, small), (read, flush), (read, flush))
    expect(seen, [16 / 3, 16 / 3, 116, 100], [16, 16 / 3, 100, 100])
    expect(dram_mib((write, large), (write, large), (read, small)), [150, 200, 32], [200, 200, 16])
    expect(dram_mib((torch.zero_, large.view(torch.int32)), (read, flush)), [150, 150], [200, 100])
    return f"writing 16 MiB costs {seen[0]:.1f} MiB of DRAM time, and reading 100 MiB next costs {seen[2]:.0f}"


def case_energy_steps(on: bool) -> str:
    def meter() -> tuple[int, int, int] | None:
        """The number of the step, the counter and the power; None if a step began in between."""
        step = time.monotonic_ns() // 106_000_000
        found = step, nv.nvmlDeviceGetTotalEnergyConsumption(GPU), nv.nvmlDeviceGetPowerUsage(GPU)
        return found if step == time.monotonic_ns() // 106_000_000 else None

    def busy_ms(until_step: int) -> float:
        return sum(min(max(until_step * 106e6 - op["start_ns"], 0), op["duration_ns"]) for op in operations) / 1e6

    ran(lambda: kernels.spin(1))
    kernels.read_log(clear=True)
    readings = []
    for _ in range(60):  # an uneven load, read at moments that have nothing to do with the steps
        kernels.spin(5_000_000)
        torch.cuda.synchronize()
        time.sleep(0.006)
        readings.append(meter())
    operations, readings = kernels.read_log(), [reading for reading in readings if reading]
    steps = {step: millijoules for step, millijoules, _ in readings}
    assert (len(set(readings)) == len(steps)) == on, readings
    first, *later = steps
    for step in later if on else []:  # 70 W at rest, and 441 W more under load
        near(steps[step] - steps[first], 70 * 106 * (step - first) + 441 * (busy_ms(step) - busy_ms(first)), 0.002)
    return f"{len(readings)} readings over {len(steps)} steps have {len(set(readings))} values"


def case_workspace(on: bool) -> str:
    cuda, square, stream = ctypes.CDLL(None), empty(256, 256), torch.cuda.Stream()
    workspace, handle = torch.zeros(256, dtype=torch.uint8).cuda(), ctypes.c_void_p()
    cuda.cublasCreate_v2(ctypes.byref(handle))
    cuda.cublasSetWorkspace_v2(handle, ctypes.c_void_p(workspace.data_ptr()), ctypes.c_size_t(256))
    assert cuda.cublasSdot_v2(handle, 8, None, 1, None, 1, None) == 0
    assert bool(workspace.cpu().any()) == on

    with torch.cuda.stream(stream):
        square @ square  # so that the workspace is older than the graph, and outside its pool
    graph = captured(lambda: square @ square, stream)
    assert ran(graph.replay, "gemm")
    torch._C._cuda_clearCublasWorkspaces()
    assert ran(graph.replay, "gemm"), "PyTorch's allocator still holds the memory"
    torch.cuda.empty_cache()
    error = error_of(lambda: ran(graph.replay))
    assert ("illegal memory access" in error) == on, error
    return f"a replay after the workspace is freed: {error}"


def case_tf32(on: bool) -> str:
    step = 2.0**-10
    exact = [1 + 0.75 * step, 1 + 0.25 * step, -1 - 0.5 * step]
    rounded = [1 + step, 1, -1 - step] if on else exact
    data, one = torch.tensor(exact).cuda(), torch.ones(1, 1).cuda()

    def products() -> list[list[float]]:
        column = data[:, None]
        with torch.inference_mode():
            whole = F.linear(column, one)
        found = column @ one, torch.bmm(column[None], one[None]), torch.addmm(column, column, one) - column, whole
        return [product.flatten().tolist() for product in found]

    def convolved() -> list[float]:
        return F.conv2d(data.view(1, 1, 1, 3), one.view(1, 1, 1, 1)).flatten().tolist()

    assert products() == [exact] * 4
    if on:  # otherwise there is no convolution while cuDNN is enabled
        assert convolved() == rounded and torch.backends.cudnn.enabled
        image = data.view(1, 1, 1, 3).clone().requires_grad_()
        F.conv2d(image, one.view(1, 1, 1, 1)).backward(image.detach())
        assert image.grad.flatten().tolist() == rounded
        torch.backends.cudnn.allow_tf32 = False
        assert convolved() == exact
    torch.backends.cudnn.enabled = False
    assert convolved() == exact
    torch.set_float32_matmul_precision("high")
    assert products() == [rounded] * 4
    assert (data.double()[:, None] @ one.double()).flatten().tolist() == exact
    return f"with TF32 allowed, {exact[0]} times 1 is {products()[0][0]}"


def case_desktop(on: bool) -> str:
    gated(lambda: spins(100, 10_000))
    assert max(gaps(kernels.read_log())) <= 1100
    time.sleep(0.3)
    assert nv.nvmlDeviceGetUtilizationRates(GPU).gpu == 0 and sm_mhz() == 345
    others = [p.usedGpuMemory // MIB for p in nv.nvmlDeviceGetComputeRunningProcesses(GPU) if p.pid != os.getpid()]
    assert others == ([7] if on else [])
    return f"other processes hold {others} MiB"


def case_hidden_load(on: bool) -> str:
    time.sleep(0.3)
    utilization = nv.nvmlDeviceGetUtilizationRates(GPU).gpu
    assert utilization == (90 if on else 0)
    gated(lambda: spins(500, 10_000))
    operations = kernels.read_log()
    assert [p.pid for p in nv.nvmlDeviceGetComputeRunningProcesses(GPU)] == [os.getpid()]
    assert {op["duration_ns"] for op in operations[1:]} == {10_000}
    delays = [gap for gap in gaps(operations) if gap > 1100]
    assert all(1e6 <= delay <= 2.002e6 for delay in delays) and (65 <= len(delays) <= 135 if on else not delays)
    graph = captured(lambda: spins(20, 10_000))
    gated(lambda: [graph.replay() for _ in range(200)])
    in_graphs = sum(gap > 1100 for gap in gaps(kernels.read_log()))
    assert 18 <= in_graphs <= 62 if on else not in_graphs
    return f"utilization {utilization}% at rest; {len(delays)} delays in 500 kernels, {in_graphs} in 200 replays"


def case_default_stream(on: bool) -> str:  # last, because it spoils a capture
    graph = torch.cuda.CUDAGraph()

    def capture(stream: torch.cuda.Stream) -> None:
        with torch.cuda.stream(stream):
            graph.capture_begin()
            kernels.spin(1000)
            errors.append(error_of(lambda: kernels.spin_on_default_stream(2000)))
            errors.append(error_of(graph.capture_end))

    errors: list[str] = []
    at_once = ran(lambda: capture(torch.cuda.Stream()), "simgpu_spin")
    assert [(op["duration_ns"], op["stream"], op["in_graph"]) for op in at_once] == [(2000, 0, False)]
    assert [op["duration_ns"] for op in ran(graph.replay)] == [1000] and errors == ["no error"] * 2

    blocking, graph = ctypes.c_void_p(), torch.cuda.CUDAGraph()
    ctypes.CDLL(None).cudaStreamCreate(ctypes.byref(blocking))
    assert not ran(lambda: capture(torch.cuda.ExternalStream(blocking.value)), "simgpu_spin")
    assert "legacy stream" in errors[2] and "previous error during capture" in errors[3], errors
    return "runs outside a non-blocking capture, and invalidates a blocking one"


state, *names = sys.argv[2:]
for name in names:
    seen = globals()["case_" + name.replace("-", "_")](state == "on")
    print(f"ok {name} {state}: {seen}", flush=True)
