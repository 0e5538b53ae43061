"""Numba and LLVM support, with no domain logic."""
