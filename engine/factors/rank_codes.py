"""Ranks in one byte each: `round((rank - 0.5) * RANK_SCALE)`, with 0 for a missing value."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from skerry.engine.arrays import Floats, Ints, as_readonly
from skerry.engine.expressions.expression import Expression
from skerry.engine.expressions.opcodes import CODES
from skerry.engine.jit.decorators import jit_kernel

RANK_SCALE = 254.0
RANK_VARIANCE = RANK_SCALE**2 / 12

type Ranks = NDArray[np.int8]


def get_neutral_value(term: Expression) -> float:
    """Return the value that has the code 0, for a `term` that is a rank, or a rank less its group's mean."""
    return 0.5 if term.program[-1, 0] == CODES["rank"] else 0.0


@jit_kernel
def _quantize_cells(grid: Floats, cells: Ints, center: float, out: Ranks) -> None:
    for row in range(len(out)):
        value = (grid[np.uint64(cells[row])] - center) * RANK_SCALE
        out[row] = np.int8(np.rint(min(max(value, -127.0), 127.0))) if value == value else np.int8(0)


def quantize_ranks(grid: Floats, cells: Ints, center: float = 0.5) -> Ranks:
    """Return the `cells` of `grid`, whose values lie within 0.5 of `center`, in one byte each."""
    ranks = np.empty(len(cells), np.int8)
    _quantize_cells(as_readonly(grid).ravel(), as_readonly(cells, np.int64), center, ranks)
    return ranks


@jit_kernel
def _add_ranks(weight: float, ranks: Ranks, total: Floats) -> None:
    for row in range(len(total)):
        total[row] += weight * ranks[row]


def combine_ranks(weights: Sequence[float] | Floats, ranks: Sequence[Ranks], row_count: int) -> Floats:
    """Return the sum of `ranks` times `weights`."""
    total = np.zeros(row_count)
    for weight, term_ranks in zip(weights, ranks, strict=True):
        _add_ranks(float(weight), as_readonly(term_ranks, np.int8), total)
    return total
