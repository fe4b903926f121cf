"""A benchmark written for triton.testing, which knows nothing of gpubench.

Run: gpubench run examples/triton_testing_script.py -- --rows 512
"""

import argparse

import torch
import triton

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def by_hand(x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


def fused(x, weight):
    return torch.nn.functional.rms_norm(x, weight.shape, weight, 1e-6)


@triton.testing.perf_report(
    triton.testing.Benchmark(
        plot_name="rms-norm",
        ylabel="GB/s",
        x_names=["width"],
        x_vals=[1024, 2048, 4096],
        line_arg="way",
        line_vals=["by_hand", "fused"],
        line_names=["By hand", "Fused"],
        args={},
    )
)
def bandwidth(width, way, rows):
    x, weight = torch.randn(rows, width, device=DEVICE), torch.ones(width, device=DEVICE)
    normalize = {"by_hand": by_hand, "fused": fused}[way]
    times_ms = triton.testing.do_bench(lambda: normalize(x, weight), quantiles=[0.5, 0.8, 0.2])
    return [2 * x.nbytes / ms / 1e6 for ms in times_ms]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--rows", type=int, default=8192 if DEVICE == "cuda" else 256)
    bandwidth.run(print_data=True, rows=parser.parse_args().rows)
