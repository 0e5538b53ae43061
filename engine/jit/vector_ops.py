"""Copies, sums and dot products of vectors, for use in kernels."""

import numpy as np

from skerry.engine.arrays import Floats
from skerry.engine.jit.decorators import jit_inline, jit_kernel, jit_reduction


@jit_kernel
def fill_missing(values: Floats, fill_value: float, out: Floats) -> None:
    """Copy `values` to `out`, replacing each non-finite value by `fill_value`."""
    for row in range(len(out)):
        out[row] = values[row] if abs(values[row]) < np.inf else fill_value


@jit_inline
def copy_values(source: Floats, destination: Floats) -> None:
    for row in range(len(destination)):
        destination[row] = source[row]


@jit_inline
def add_scaled(weight: float, values: Floats, total: Floats) -> None:
    for row in range(len(total)):
        total[row] += weight * values[row]


@jit_inline
def append_tokens(out: Floats, end: int, program: Floats, start: int, stop: int) -> int:
    """Copy `program[start:stop]` to `out` at the index `end`, and return the new end."""
    for offset in range(stop - start):
        out[end + offset, 0], out[end + offset, 1] = program[start + offset, 0], program[start + offset, 1]
    return end + stop - start


@jit_reduction
def sum_values(values: Floats) -> float:
    result = 0.0
    for row in range(len(values)):
        result += values[row]
    return result


@jit_reduction
def dot(a: Floats, b: Floats) -> float:
    result = 0.0
    for row in range(len(a)):
        result += a[row] * b[row]
    return result


@jit_reduction
def compute_four_dots(
    a: Floats, b: Floats, c: Floats, d: Floats, values: Floats
) -> tuple[float, float, float, float]:
    """Return the dot products of `values` with `a`, `b`, `c` and `d`, in one pass."""
    dot_a = dot_b = dot_c = dot_d = 0.0
    for row in range(len(values)):
        dot_a += a[row] * values[row]
        dot_b += b[row] * values[row]
        dot_c += c[row] * values[row]
        dot_d += d[row] * values[row]
    return dot_a, dot_b, dot_c, dot_d


@jit_reduction
def compute_squared_distance(a: Floats, b: Floats) -> float:
    result = 0.0
    for row in range(len(a)):
        result += (a[row] - b[row]) * (a[row] - b[row])
    return result
