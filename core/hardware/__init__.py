"""Device facts, peaks, nvidia-smi and clock locks. Importing these never imports torch."""
