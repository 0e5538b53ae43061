"""Operators that read earlier periods or the other entities of a period: their registry and their kernels.

Kernels work on grids: float64 arrays (periods, entities) from `allocate_aligned`, so each row starts a cache
line. A value that is not finite is missing. The output grid never shares memory with an operand.
"""
