"""REG and MVL: least squares."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from skerry.engine.arrays import Floats
from skerry.engine.expressions.expression import Expression
from skerry.engine.nodes import WeightedSumNode
from skerry.engine.regressions.fit_context import FitContext, standardize_terms

_RANK_TOLERANCE = 1e-14
_CONDITION_TOLERANCE = 1e-9
_ILL_CONDITIONED_REFINEMENTS = 3


def solve_least_squares(values: Floats, context: FitContext) -> tuple[tuple[float, ...], float]:
    """Return the weights and the intercept for `values` (terms, rows). Collinear terms share their weight."""
    z_scores, means, deviations = standardize_terms(values)
    for term in z_scores if len(context.groups) > 1 else ():
        term -= context.groups.repeat_per_row(context.groups.compute_means(term))
    eigenvalues, eigenvectors = np.linalg.eigh(z_scores @ z_scores.T)
    is_nonzero = eigenvalues > _RANK_TOLERANCE * len(values) * values.shape[1]
    pseudoinverse = (eigenvectors[:, is_nonzero] / eigenvalues[is_nonzero]) @ eigenvectors[:, is_nonzero].T
    weights = pseudoinverse @ (z_scores @ context.centered_targets)
    # Iterative refinement recovers the precision that the normal equations lose.
    is_ill_conditioned = (eigenvalues[is_nonzero] < _CONDITION_TOLERANCE * values.shape[1]).any()
    for _ in range(_ILL_CONDITIONED_REFINEMENTS if is_ill_conditioned else 1):
        weights += pseudoinverse @ (z_scores @ (context.centered_targets - weights @ z_scores))
    weights /= deviations[:, 0]
    return tuple(weights.tolist()), context.target_mean - float(weights @ means[:, 0])


def fit_mvl(terms: Sequence[Expression], values: Floats, context: FitContext) -> WeightedSumNode:
    weights, intercept = solve_least_squares(values, context)
    return WeightedSumNode(kind="mvl", inputs=tuple(terms), weights=weights, intercept=intercept)


def fit_reg(terms: Sequence[Expression], values: Floats, context: FitContext) -> WeightedSumNode:
    return replace(fit_mvl(terms, values, context), kind="reg")
