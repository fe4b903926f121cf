"""Compares the computed peaks with the published figures of 31 GPUs.

python benchmarks/datasheets.py
"""

import csv
import statistics
from pathlib import Path

from gpubench.hardware.gpu_models import find_gpu_model
from gpubench.hardware.peaks import gpu_model_peaks

PUBLISHED = Path(__file__).parents[1] / "tests/hardware/published_peaks.csv"
TOLERANCE = 0.02


def compare() -> None:
    errors, outliers = [], []
    with PUBLISHED.open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        card = find_gpu_model(row.pop("name"))
        peaks = gpu_model_peaks(card)
        ours = {kind: rate / 1e12 for kind, rate in peaks.vector_flops_per_s.items()}
        ours |= {f"{kind}_tensor": rate / 1e12 for kind, rate in peaks.tensor_flops_per_s.items()}
        ours["dram_gbps"] = peaks.dram_bytes_per_s / 1e9
        for column, published in ((column, float(cell)) for column, cell in row.items() if cell):
            error = ours[column] / published - 1 if column in ours else None
            if error is not None and abs(error) <= TOLERANCE:
                errors.append((abs(error), f"{card.short_name} {column}"))
            else:
                got = "unknown" if error is None else f"{ours[column]:.4g} ({error:+.1%})"
                outliers.append(f"  {card.short_name} {column}: published {published:g}, computed {got}")
    worst, where = max(errors)
    print(f"{len(rows)} cards: {len(errors)} of {len(errors) + len(outliers)} published cells within {TOLERANCE:.0%}")
    print(f"Among those, median error {statistics.median(e for e, _ in errors):.2%}, worst {worst:.2%} ({where})")
    print("Outside:", *outliers, sep="\n")


if __name__ == "__main__":
    compare()
