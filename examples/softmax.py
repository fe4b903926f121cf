"""Softmax over rows, which DRAM limits: fused, unfused and in Triton. Run: gpubench run examples/softmax.py"""

import torch
import triton
import triton.language as tl

import gpubench


@triton.jit
def row_softmax(scores, out, width, PADDED: tl.constexpr):
    """One program keeps one whole row in registers, so that each element is read once."""
    lane = tl.arange(0, PADDED)
    place = tl.program_id(0).to(tl.int64) * width + lane
    values = tl.load(scores + place, lane < width, -float("inf")).to(tl.float32)
    weights = tl.exp(values - tl.max(values))
    tl.store(out + place, (weights / tl.sum(weights)).to(out.dtype.element_ty), lane < width)


def triton_softmax(scores):
    rows, width = scores.shape
    out = torch.empty_like(scores)
    row_softmax[(rows,)](scores, out, width, PADDED=triton.next_power_of_2(width), num_warps=8)
    return out


def unfused(scores):
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    return weights / weights.sum(-1, keepdim=True)


PROVIDERS = {"torch": lambda scores: scores.softmax(-1), "unfused": unfused, "triton": triton_softmax}


@gpubench.benchmark(rows=8192 if torch.cuda.is_available() else 256, width=[1024, 4096], provider=PROVIDERS)
def softmax(rows, width, provider, device):
    if provider is triton_softmax:
        gpubench.require("cuda")
    scores = torch.randn(rows, width, device=device)
    # For each element: a maximum, a subtraction, an exponential, an addition and a division.
    return gpubench.Case(provider, args=(scores,), flops=5 * scores.numel(), bytes=2 * scores.nbytes)
