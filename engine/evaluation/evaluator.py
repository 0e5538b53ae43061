"""Evaluates postfix programs on blocks of rows that fit in the CPU cache.

There is no BLAS call and no reassociation, so an expression's value on a row depends neither on the calling
kernel nor on the other rows.
"""

from collections.abc import Sequence

import numpy as np

from skerry.engine.arrays import Floats, Ints, as_readonly
from skerry.engine.evaluation.instructions import InterpreterWorkspace, evaluate_block, get_thread_workspace
from skerry.engine.evaluation.interpreter import BLOCK_ROWS
from skerry.engine.expressions.expression import Expression, pack_expressions
from skerry.engine.jit.decorators import jit_kernel
from skerry.engine.jit.vector_ops import add_scaled


@jit_kernel
def _evaluate_programs(
    tokens: Floats,
    offsets: Ints,
    weights: Floats,
    columns: Floats,
    workspace: InterpreterWorkspace,
    out: Floats,
) -> None:
    """Fill `out` (programs, rows). If `weights` is not empty, add the weighted programs to `out[0]`."""
    for start in range(0, columns.shape[1], BLOCK_ROWS):
        stop = min(start + BLOCK_ROWS, columns.shape[1])
        for index in range(len(offsets) - 1):
            block = workspace.scratch_row[: stop - start] if len(weights) else out[index, start:stop]
            evaluate_block(tokens[offsets[index] : offsets[index + 1]], columns, start, workspace, block)
            if len(weights):
                add_scaled(weights[index], block, out[0, start:stop])


def evaluate_expressions(
    expressions: Sequence[Expression], columns: Floats, out: Floats | None = None
) -> Floats:
    """Return the values (expressions, rows) of `expressions` on `columns` (features, rows)."""
    out = np.empty((len(expressions), columns.shape[1])) if out is None else out
    _evaluate_programs(
        *pack_expressions(expressions), np.empty(0), as_readonly(columns), get_thread_workspace(), out
    )
    return out


def accumulate_expressions(
    expressions: Sequence[Expression], weights: Sequence[float], columns: Floats, total: Floats
) -> None:
    """Add `expressions`, scaled by `weights`, to `total` (rows) in order, without storing their values."""
    _evaluate_programs(
        *pack_expressions(expressions),
        np.array(weights, np.float64),
        as_readonly(columns),
        get_thread_workspace(),
        total[None],
    )
