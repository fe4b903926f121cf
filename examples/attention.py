"""Causal attention: PyTorch's fused kernel, plain matmuls and Triton. Run: gpubench run examples/attention.py"""

import torch
import triton
import triton.language as tl
from torch.nn.functional import scaled_dot_product_attention

import gpubench


@triton.jit
def causal_attention(q, k, v, out, length, scale, WIDTH: tl.constexpr, TILE: tl.constexpr):
    """One program answers TILE queries of one head, and rescales its sums whenever a larger score turns up."""
    head = tl.program_id(1).to(tl.int64) * length * WIDTH
    feature = tl.arange(0, WIDTH)[None, :]
    asking = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None]
    queries = tl.load(q + head + asking * WIDTH + feature, asking < length, 0.0)
    highest = tl.full((TILE, 1), -float("inf"), tl.float32)
    mass = tl.zeros((TILE, 1), tl.float32)
    mixed = tl.zeros((TILE, WIDTH), tl.float32)
    for first in range(0, (tl.program_id(0) + 1) * TILE, TILE):
        seen = first + tl.arange(0, TILE)
        place, inside = head + seen[:, None] * WIDTH + feature, seen[:, None] < length
        scores = tl.dot(queries, tl.trans(tl.load(k + place, inside, 0.0))) * scale
        scores = tl.where(seen[None, :] <= asking, scores, -float("inf"))
        raised = tl.maximum(highest, tl.max(scores, 1, keep_dims=True))
        weights, fading = tl.exp(scores - raised), tl.exp(highest - raised)
        mass = mass * fading + tl.sum(weights, 1, keep_dims=True)
        mixed = tl.dot(weights.to(queries.dtype), tl.load(v + place, inside, 0.0), mixed * fading)
        highest = raised
    tl.store(out + head + asking * WIDTH + feature, (mixed / mass).to(queries.dtype), asking < length)


def triton_attention(q, k, v, tile=64):
    batch, heads, length, width = q.shape
    out = torch.empty_like(q)
    causal_attention[triton.cdiv(length, tile), batch * heads](q, k, v, out, length, width**-0.5, width, tile)
    return out


def fused(q, k, v):
    return scaled_dot_product_attention(q, k, v, is_causal=True)


def plain(q, k, v):
    length, width = q.shape[-2:]
    future = torch.ones(length, length, dtype=torch.bool, device=q.device).triu(1)
    return (q @ k.mT * width**-0.5).masked_fill(future, -torch.inf).softmax(-1) @ v


PROVIDERS = {"torch": fused, "plain": plain, "triton": triton_attention}


@gpubench.benchmark(length=[1024, 2048] if torch.cuda.is_available() else [128, 256], provider=PROVIDERS)
def attention(length, provider, device):
    if provider is triton_attention:
        gpubench.require("cuda")
    batch, heads, dtype = (1, 4, torch.float32) if device == "cpu" else (4, 16, torch.float16)
    q, k, v = (torch.randn(batch, heads, length, 64, dtype=dtype, device=device) for _ in range(3))
    # Two products of 2 * length * length * width a head, of which the causal mask needs half.
    return gpubench.Case(provider, args=(q, k, v), flops=2 * length * q.numel(), bytes=4 * q.nbytes)
