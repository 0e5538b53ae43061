"""Non-linear least squares on the constants of one term."""

import math
from typing import NamedTuple

import numpy as np

from skerry.engine.arrays import Floats, Ints, allocate_aligned
from skerry.engine.evaluation.instructions import InterpreterWorkspace
from skerry.engine.expressions.opcodes import CONSTANT
from skerry.engine.jit.decorators import jit_function
from skerry.engine.jit.vector_ops import add_scaled, dot
from skerry.islands.syntactic.local_search.incremental_fit import (
    IncrementalFit,
    evaluate_centered,
    project_values,
)

MAX_CONSTANTS = 6
_FINITE_DIFFERENCE_STEP = 1e-6
_MIN_SENSITIVITY = 1e-26
_RIDGE = 1e-10


class OptimizerWorkspace(NamedTuple):
    """Each constant's token index, finite difference and loadings, and the augmented normal equations."""

    token_indices: Ints
    differences: Floats
    loadings: Floats
    system: Floats


def allocate_optimizer_workspace(fit: IncrementalFit) -> OptimizerWorkspace:
    return OptimizerWorkspace(
        token_indices=np.zeros(MAX_CONSTANTS, np.int64),
        differences=allocate_aligned(MAX_CONSTANTS, len(fit.residual)),
        loadings=np.zeros((MAX_CONSTANTS, len(fit.coefficients))),
        system=np.zeros((MAX_CONSTANTS, MAX_CONSTANTS + 1)),
    )


@jit_function
def _solve_system(system: Floats, size: int) -> None:
    """Solve a positive definite augmented `system` in place, by Gauss-Jordan elimination."""
    for pivot in range(size):
        for row in range(size):
            if row != pivot:
                add_scaled(-system[row, pivot] / system[pivot, pivot], system[pivot], system[row])
    for row in range(size):
        system[row, MAX_CONSTANTS] /= system[row, row]


@jit_function
def optimize_constants(
    fit: IncrementalFit,
    slot: int,
    program: Floats,
    damping: float,
    interpreter: InterpreterWorkspace,
    workspace: OptimizerWorkspace,
) -> int:
    """Apply one Levenberg-Marquardt step to the constants of `program`, a copy of the term in `slot`.

    The linear coefficients are eliminated by variable projection. Returns the number of updated constants.
    """
    count, row_count, term_count, system = 0, len(fit.residual), fit.term_count[0], workspace.system
    for token_index in range(len(program)):
        if program[token_index, 0] != CONSTANT or count == MAX_CONSTANTS:
            continue
        value, difference = program[token_index, 1], workspace.differences[count, :row_count]
        program[token_index, 1] = value * (1 + _FINITE_DIFFERENCE_STEP)
        norm = evaluate_centered(fit.sample, program, interpreter, difference)
        program[token_index, 1] = value
        add_scaled(-norm, fit.regressors[slot], difference)
        sensitivity = dot(difference, difference) / (norm * norm)
        if not _MIN_SENSITIVITY < sensitivity < 1:
            continue
        system[count, MAX_CONSTANTS] = project_values(fit, difference, norm)[1] * norm
        for other_slot in range(term_count):
            workspace.loadings[count, other_slot] = fit.loadings[other_slot] * norm
        for other in range(count + 1):
            explained = dot(fit.dot_products[:term_count], workspace.loadings[other]) * norm
            system[count, other] = system[other, count] = (
                dot(difference, workspace.differences[other]) - explained
            )
        system[count, count] = abs(system[count, count]) * (1 + damping) + _RIDGE * sensitivity * norm * norm
        workspace.token_indices[count], count, term_norm = token_index, count + 1, norm
    _solve_system(system, count)
    for index in range(count):
        step = _FINITE_DIFFERENCE_STEP * system[index, MAX_CONSTANTS] * term_norm / fit.coefficients[slot]
        program[workspace.token_indices[index], 1] *= 1 + (step if math.isfinite(step) else 0.0)
    return count
