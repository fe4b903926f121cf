"""`run --against`: the working tree and a git commit, measured in turns."""
