"""Statistics, rooflines and warnings: pure functions over plain data."""
