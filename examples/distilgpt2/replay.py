"""Would distilgpt2 be faster with its weights stored [out, in]? Replays the calls that record.py captured."""

from pathlib import Path

import torch

import gpubench

FOLDER = Path(__file__).parent / ".gpubench" / "calls"
if not (FOLDER / "capture.json").exists():
    gpubench.skip("run record.py first")


@gpubench.benchmark(gpubench.captured(FOLDER), provider=["in_out", "out_in"])
def linear(call, provider, device):
    (x,), _ = call.load(device)
    state = call.load_state(device)
    x, weight, bias = x.flatten(0, -2), state["weight"], state["bias"]
    if provider == "out_in":
        weight = weight.t().contiguous().t()
    return gpubench.Case(torch.addmm, args=(bias, x, weight), flops=2 * len(x) * weight.numel())
