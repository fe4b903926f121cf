"""PyTorch's matmul against a tiled Triton kernel. Run: gpubench run examples/matmul.py"""

import torch
import triton
import triton.language as tl

import gpubench


@triton.jit
def tiled_product(a, b, out, rows, columns, depth, TILE: tl.constexpr, STEP: tl.constexpr):
    """One program fills one square tile of `out`. All three matrices are contiguous."""
    row = (tl.program_id(1) * TILE + tl.arange(0, TILE))[:, None]
    column = (tl.program_id(0) * TILE + tl.arange(0, TILE))[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, depth, STEP):
        inner = start + tl.arange(0, STEP)
        left = tl.load(a + row * depth + inner[None, :], (row < rows) & (inner[None, :] < depth), 0.0)
        right = tl.load(b + inner[:, None] * columns + column, (inner[:, None] < depth) & (column < columns), 0.0)
        total = tl.dot(left, right, total)
    tl.store(out + row * columns + column, total.to(out.dtype.element_ty), (row < rows) & (column < columns))


def triton_matmul(a, b, tile=128):
    (rows, depth), columns = a.shape, b.shape[1]
    out = a.new_empty(rows, columns)
    grid = triton.cdiv(columns, tile), triton.cdiv(rows, tile)
    tiled_product[grid](a, b, out, rows, columns, depth, TILE=tile, STEP=32, num_warps=8)
    return out


def on_gpu(a, b):
    gpubench.require("cuda")
    return triton_matmul(a, b)


GPU = torch.cuda.is_available()


@gpubench.benchmark(n=[1024, 2048, 4096] if GPU else [128, 256, 512], dtype=torch.float16 if GPU else torch.float32)
def matmul(n, dtype, device):
    a, b = (torch.randn(n, n, dtype=dtype, device=device) for _ in range(2))
    return gpubench.Case({"torch": torch.matmul, "triton": on_gpu}, args=(a, b), flops=2 * n**3, bytes=3 * a.nbytes)
