"""The interface of `triton.testing`, on gpubench's own timers, peaks and clock lock."""

from .closeness import assert_close
from .limits import get_dram_gbps, get_max_simd_tflops, get_max_tensorcore_tflops, nvsmi, set_gpu_clock
from .marks import Benchmark, Mark, perf_report
from .memcheck import cuda_memcheck
from .timing import do_bench, do_bench_cudagraph, do_bench_cudagraph_proton, do_bench_proton

__all__ = [
    "Benchmark",
    "Mark",
    "assert_close",
    "cuda_memcheck",
    "do_bench",
    "do_bench_cudagraph",
    "do_bench_cudagraph_proton",
    "do_bench_proton",
    "get_dram_gbps",
    "get_max_simd_tflops",
    "get_max_tensorcore_tflops",
    "nvsmi",
    "perf_report",
    "set_gpu_clock",
]
