"""Seeded runs whose true times are known."""

import math
import random

from helpers import make_result, make_run


def noisy_run(seed, rows, repeats=1, process_noise=0.01, slowdown=lambda row: 1.0):
    """Each process is off by its own amount, which its ±0.5% interval knows nothing of."""
    generator = random.Random(seed)
    return make_run(
        *(
            make_result(
                median_s=1e-4 * slowdown(row) * math.exp(generator.gauss(0, process_noise)),
                params={"n": row},
                point_index=row,
                repeat=repeat,
            )
            for repeat in range(repeats)
            for row in range(rows)
        )
    )


def failure(provider="a", status="error", **fields):
    return make_result(provider, None, status=status, message="it broke", **fields)
