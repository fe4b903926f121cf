"""The supervisor, its workers, and the measuring of one point."""
