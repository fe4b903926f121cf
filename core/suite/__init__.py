"""What users write: benchmarks, cases and axes, and how their files are found and loaded."""
