"""Seeded, captured and checkpoint tensors. Sources are opened and listed without torch."""
