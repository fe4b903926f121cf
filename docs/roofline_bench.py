"""The benchmark behind roofline.png: one layer's weights, applied to ever more rows."""

import torch

import gpubench


@gpubench.benchmark(rows=[1, 4, 16, 64, 256, 1024])
def linear(rows, device):
    width = 4096
    x, weight = torch.randn(rows, width, device=device), torch.randn(width, width, device=device)
    providers = {
        "one matmul": lambda x, weight: x @ weight.T,
        "16 rows at a time": lambda x, weight: torch.cat([part @ weight.T for part in x.split(16)]),
    }
    return gpubench.Case(providers, args=(x, weight), flops=2 * rows * width**2, bytes=2 * x.nbytes + weight.nbytes)
