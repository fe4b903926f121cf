"""Backends, timers, cache control and the sampling loop."""
