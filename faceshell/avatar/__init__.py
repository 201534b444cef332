"""Avatar protection: decoys, the shell, its training loop, and the judges."""
