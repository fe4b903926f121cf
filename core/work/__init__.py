"""What a call does: its operators, its kernels and its arithmetic."""
