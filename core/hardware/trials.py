"""The small pieces of real work behind the capability probes. Each says what worked, or raises."""

import torch

from ..timing.capture import capture
from ..timing.profiler import profile_calls
from ..timing.stopwatch import spin
from .capabilities import Lacking
from .devices import cuda_device
from .telemetry import other_processes


def triton_launch(device: str) -> str:
    from . import trial_kernels

    trial_kernels.fill[(1,)](torch.empty(16, device=device))
    torch.cuda.synchronize(device)
    return "a kernel compiled and ran"


def descriptor_launch(device: str) -> str:
    from triton.tools.tensor_descriptor import TensorDescriptor

    from . import trial_kernels

    tile = TensorDescriptor.from_tensor(torch.zeros(16, 16, device=device), [16, 16])
    compiled = trial_kernels.double_tile[(1,)](tile)
    torch.cuda.synchronize(device)
    return "a kernel ran, " + (
        "with TMA" if "cp.async.bulk.tensor" in compiled.asm["ptx"] else "with plain loads (no TMA)"
    )


def fp8_product(device: str) -> str:
    matrix, one = torch.zeros(16, 16, device=device).to(torch.float8_e4m3fn), torch.ones((), device=device)
    torch._scaled_mm(matrix, matrix.t(), one, one, out_dtype=torch.bfloat16)
    torch.cuda.synchronize(device)
    return "a matmul ran"


def graph_replay(device: str) -> str:
    counter = torch.zeros(1, device=device).add_(1)
    with torch.cuda.stream(torch.cuda.Stream(device)):
        graph = capture(lambda: counter + 1)
        if graph is None:
            raise Lacking("the captured graph is empty")
        graph.replay()
    torch.cuda.synchronize(device)
    return "a graph was captured and replayed"


def profiled_kernel(device: str) -> str:
    with torch.cuda.device(device):
        if [len(timeline) for timeline in profile_calls(lambda: spin(1000), lambda: None, 1)] != [1]:
            raise Lacking("it missed a kernel")
    return "it saw a kernel"


def free_card(device: str) -> str:
    torch.zeros(1, device=device)  # a context of our own, which the count expects
    others = other_processes(cuda_device(device).uuid)
    if others:
        raise Lacking(f"other processes on the card: {others}")
    return "unknown: the driver lists no processes here" if others is None else "no other process is on the card"
