"""Checks torch.profiler and Triton's Proton on the simulated CUPTI: ./run -- python check_profilers.py"""

import ctypes
import json
import math
import os
import sys
import tempfile
import threading
import time

if not os.environ.get("SIMGPU_STATE"):
    sys.exit("check_profilers.py needs the simulated GPU: start it through simgpu/run")

import torch
import triton
import triton.language as tl
import triton.profiler as proton
from simgpu_kernels import spin
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile, record_function
from triton.testing import do_bench_cudagraph_proton, do_bench_proton

BOTH = [ProfilerActivity.CPU, ProfilerActivity.CUDA]
DEFAULT_STREAM = 7


@triton.jit(do_not_specialize=["ns"])
def simgpu_spin(ns: tl.int64):  # the simulator knows it by its name
    pass


def triton_spin(ns):
    simgpu_spin[(1,)](ns)


def close(seen_ns, true_ns):
    """Kineto's times go through the CPU's cycle counter and back, which costs a little precision."""
    return math.isclose(seen_ns, true_ns, rel_tol=1e-3, abs_tol=3)


def device_work(session):
    events = session.profiler.kineto_results.events()
    work = [e for e in events if e.device_type() == DeviceType.CUDA and not e.is_user_annotation()]
    return sorted(work, key=lambda e: e.start_ns())


def assert_durations(work, true_ns):
    seen = [e.duration_ns() for e in work]
    assert len(seen) == len(true_ns) and all(map(close, seen, true_ns)), (seen[:10], true_ns[:10])


def calls(session):
    events = session.profiler.kineto_results.events()
    return {e.correlation_id(): e for e in events if e.device_type() == DeviceType.CPU and e.name().startswith("cu")}


def chrome_trace(session):
    with tempfile.TemporaryDirectory() as folder:
        session.export_chrome_trace(path := os.path.join(folder, "trace.json"))
        with open(path) as file:
            return json.load(file)["traceEvents"]


def captured(function):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        function()
    return graph


def check_kineto_eager():
    side = torch.cuda.Stream()
    spin(7_000)  # before the session
    with profile(activities=BOTH) as session:
        with record_function("first"):
            spin(20_000)
        with record_function("second"):
            triton_spin(3_000_000)
            spin(2_000)
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            spin(50_000)
    work = device_work(session)
    assert_durations(work, [20_000, 3_000_000, 2_000, 50_000])
    assert {(e.name(), e.device_index()) for e in work} == {("simgpu_spin", 0)}
    assert [e.device_resource_id() == DEFAULT_STREAM for e in work] == [True, True, True, False]
    launches = [calls(session)[e.correlation_id()] for e in work]
    assert [e.name() for e in launches] == ["cudaLaunchKernel", "cuLaunchKernelEx"] + 2 * ["cudaLaunchKernel"]
    assert all(launch.start_ns() < kernel.start_ns() for launch, kernel in zip(launches, work, strict=False))

    # Device, API and scope times come from different clocks; they must land on one axis.
    wait = calls(session)[work[2].correlation_id() + 1]
    assert wait.name() == "cudaDeviceSynchronize"
    assert work[2].end_ns() <= wait.end_ns() + 100 and wait.end_ns() < launches[3].start_ns()
    events = session.profiler.kineto_results.events()
    scopes = {(e.name(), e.device_type()): e for e in events if e.is_user_annotation()}
    on_host, on_device = scopes["second", DeviceType.CPU], scopes["second", DeviceType.CUDA]
    assert on_host.start_ns() < launches[1].start_ns() < launches[2].end_ns() < on_host.end_ns()
    assert close(on_device.duration_ns(), work[2].end_ns() - work[1].start_ns())
    assert close(scopes["first", DeviceType.CUDA].duration_ns(), 20_000)


def check_kineto_operators():
    x, host = torch.empty(256, 256, device="cuda", requires_grad=True), torch.zeros(256, 256)
    y = torch.empty(256, 256, device="cuda")
    with profile(activities=BOTH) as session:
        with record_function("step"):
            y.copy_(host)
            y.add_(1)
            product = x @ y
            y.clone().cpu()
        product.sum().backward()  # on autograd's thread
    launched = {}
    for event in session.events():
        launched.setdefault(event.name, []).extend(kernel.name for kernel in event.kernels)
    assert "elementwise_kernel" in launched["aten::add_"][0] and len(launched["aten::mm"]) == 2, launched
    assert launched["aten::copy_"][:3] == [
        "Memcpy HtoD (Pageable -> Device)",
        "Memcpy DtoD (Device -> Device)",
        "Memcpy DtoH (Device -> Pageable)",
    ]
    step = next(e for e in session.events() if e.name == "step" and e.device_type == DeviceType.CPU)
    assert close(step.device_time_total * 1000, sum(e.duration_ns() for e in device_work(session)[:5]))
    trace = chrome_trace(session)
    assert [e["args"]["bytes"] for e in trace if e.get("cat") == "gpu_memcpy"][:3] == 3 * [host.nbytes]
    assert all(math.prod(e["args"]["grid"] + e["args"]["block"]) > 0 for e in trace if e.get("cat") == "kernel")


def check_kineto_graph():
    x = torch.empty(1024, device="cuda")

    def body():
        spin(10_000)
        triton_spin(30_000)
        assert (
            ctypes.CDLL(None).cudaMemsetAsync(
                ctypes.c_void_p(x.data_ptr()),
                0,
                ctypes.c_size_t(x.nbytes),
                ctypes.c_void_p(torch.cuda.current_stream().cuda_stream),
            )
            == 0
        )

    earlier = captured(body)
    with profile(activities=BOTH) as session:
        graphs = [earlier, earlier, captured(body)]  # capturing runs nothing
        for graph in graphs:
            with record_function("replay"):
                graph.replay()
    work = [e for e in device_work(session) if "simgpu_spin" in e.name() or "Memset" in e.name()]
    assert [e.name() for e in work] == 3 * ["simgpu_spin", "simgpu_spin", "Memset (Device)"]
    assert_durations([e for e in work if e.name() == "simgpu_spin"], 3 * [10_000, 30_000])
    replays = sorted(i for i, e in calls(session).items() if e.name() == "cudaGraphLaunch")
    assert [e.correlation_id() for e in work] == sorted(3 * replays)
    trace = chrome_trace(session)
    assert sum(e.get("cat") == "gpu_user_annotation" for e in trace) == 3
    nodes = [(e["args"]["graph id"], e["args"]["graph node id"]) for e in trace if e.get("name") == "simgpu_spin"]
    assert len({graph for graph, _ in nodes}) == 2 and len(set(nodes)) == 4


def check_kineto_sessions():
    with profile(activities=[ProfilerActivity.CUDA]) as session:
        spin(5_000)
    assert_durations(device_work(session), [5_000])
    with profile(activities=[ProfilerActivity.CPU]) as session:
        spin(5_000)
    assert device_work(session) == []
    with profile(activities=BOTH, schedule=torch.profiler.schedule(wait=1, warmup=1, active=2, repeat=1)) as session:
        for step in range(1, 6):
            spin(step * 10_000)
            torch.cuda.synchronize()
            session.step()
    assert_durations(device_work(session), [30_000, 40_000])

    graph = captured(lambda: [spin(2_000) for _ in range(1000)])
    with profile(activities=BOTH) as session:  # more than one of Kineto's buffers holds
        threads = [threading.Thread(target=lambda: [graph.replay() for _ in range(12)]) for _ in range(2)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    assert_durations([e for e in device_work(session) if e.name() == "simgpu_spin"], 24_000 * [2_000])


def check_proton_benchmarks():
    for function, true_ns in (lambda: spin(40_000), 40_000), (lambda: (triton_spin(9_000), spin(3_000)), 12_000):
        for times in (
            do_bench_proton(function, warmup=1, rep=5, return_mode="all"),
            do_bench_cudagraph_proton(function, rep=1, return_mode="all"),
        ):
            assert times and all(math.isclose(ms * 1e6, true_ns) for ms in times), (true_ns, times)


def check_proton_tree():
    def leaves(node, path=()):
        path += (node["frame"]["name"],)
        if "time (ns)" in node["metrics"] and not node["children"]:
            yield path[1:], (node["metrics"]["count"], node["metrics"]["time (ns)"])
        for child in node["children"]:
            yield from leaves(child, path)

    with tempfile.TemporaryDirectory() as folder:
        session = proton.start(os.path.join(folder, "tree"))
        with proton.scope("eager"):
            triton_spin(11_000)
        proton.deactivate(session)
        spin(99_000)
        proton.activate(session)
        graph = captured(proton.scope("node")(lambda: spin(13_000)))
        with proton.scope("replay"):
            graph.replay()
            graph.replay()
        proton.finalize(session)
        with open(os.path.join(folder, "tree.hatchet")) as file:
            tree, devices = json.load(file)
    assert {path: seen for path, seen in leaves(tree) if path[-1] == "simgpu_spin"} == {
        ("eager", "simgpu_spin"): (1, 11_000),
        ("replay", "<captured_at>", "node", "simgpu_spin"): (2, 26_000),
    }, tree
    assert devices["CUDA"]["0"]["num_sms"] == torch.cuda.get_device_properties(0).multi_processor_count


def check_one_subscriber():
    try:
        do_bench_proton(lambda: spin(40_000), warmup=1, rep=1)
    except RuntimeError as error:
        assert "cuptiSubscribe with error 39" in str(error), error
    else:
        raise AssertionError("Proton started although Kineto is subscribed")
    with profile(activities=BOTH) as session:
        spin(5_000)
    assert_durations(device_work(session), [5_000])


if __name__ == "__main__":
    triton_spin(1)  # compiles it
    # Proton goes first, because Kineto keeps CUPTI for the rest of the process.
    for check in (
        check_proton_benchmarks,
        check_proton_tree,
        check_kineto_eager,
        check_kineto_operators,
        check_kineto_graph,
        check_kineto_sessions,
        check_one_subscriber,
    ):
        began = time.monotonic()
        check()
        print(f"ok {check.__name__} ({time.monotonic() - began:.1f} s)")
