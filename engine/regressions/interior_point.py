"""Support vector regression on explicit features, by Mehrotra's interior-point method. Linear in the rows."""

import numpy as np

from skerry.engine.arrays import Floats

_BOUND_SIGNS = np.array([[1.0], [-1.0]])  # A row's error is bounded from above and from below.
_MAX_ITERATIONS = 60
_DUALITY_GAP_TOLERANCE = 1e-6
_BOUNDARY_FRACTION = 0.995  # The maximum step, as a fraction of the distance to the boundary.
_DIAGONAL_REGULARIZATION = 1e-13


def solve_svr(features: Floats, targets: Floats, c: float, epsilon: float) -> Floats:
    """Return the `w` that minimizes `|w[1:]|^2 / 2 + c * sum(max(0, |targets - w @ features| - epsilon))`.

    `features` has shape (features, rows), and its first row is all ones.
    """
    ridge = np.r_[0.0, np.ones(len(features) - 1)]
    weights = np.zeros(len(features))
    excess = np.maximum(_BOUND_SIGNS * targets - epsilon, 0) + 1
    # For each bound of each row: its slack and its excess error, and their Lagrange multipliers.
    primal = np.stack([excess + epsilon - _BOUND_SIGNS * targets, excess])
    dual = np.full(primal.shape, c / 2)
    for _ in range(_MAX_ITERATIONS):
        complementarity = primal * dual
        if complementarity.sum() < _DUALITY_GAP_TOLERANCE * (1 + c * primal[1].sum()):
            break
        scaling = 1 / (primal / dual).sum(axis=0)
        scaled_features = features * np.sqrt(scaling.sum(axis=0))
        normal_matrix = scaled_features @ scaled_features.T
        np.fill_diagonal(normal_matrix, normal_matrix.diagonal() * (1 + _DIAGONAL_REGULARIZATION) + ridge)
        complementarity_residual = -complementarity
        for is_corrector in (False, True):
            scaled_residual = scaling * (
                complementarity_residual[0] / dual[0] - complementarity_residual[1] / dual[1]
            )
            multipliers = dual[0] + scaled_residual
            weight_step = np.linalg.solve(
                normal_matrix, features @ (multipliers[0] - multipliers[1]) - ridge * weights
            )
            dual_step = _BOUND_SIGNS[:, None] * (
                scaled_residual - scaling * (_BOUND_SIGNS * (weight_step @ features))
            )
            primal_step = (complementarity_residual - primal * dual_step) / dual
            min_step_ratio = min((primal_step / primal).min(), (dual_step / dual).min())
            step_length = _BOUNDARY_FRACTION / max(-min_step_ratio, _BOUNDARY_FRACTION)
            if not is_corrector:
                predicted_gap = np.vdot(primal + step_length * primal_step, dual + step_length * dual_step)
                centering = (predicted_gap / complementarity.sum()) ** 3 * complementarity.mean()
                complementarity_residual = centering - complementarity - primal_step * dual_step
        weights += step_length * weight_step
        primal += step_length * primal_step
        dual += step_length * dual_step
    return weights
