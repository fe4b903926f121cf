"""The experiments of `selftest --full`, which settle on a card what documents leave open."""
