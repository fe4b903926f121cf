"""Checks on a provider: its outputs, the inputs that it changes, and the sanitizer."""
