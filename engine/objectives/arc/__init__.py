"""ARC fitness and its kernels."""
