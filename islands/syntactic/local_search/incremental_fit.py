"""A least-squares fit that adds or removes a term in time linear in the row count.

The regressors are the terms' values, centered and scaled to unit norm. The fit maintains the inverse of their
Gram matrix, the residual and each row's leverage, which together give the leave-one-out error.

Three numbers describe a candidate term: the L2 `norm` of its centered values; `variance_ratio`, the fraction
of its variance that the current terms do not explain; and `residual_dot`, the dot product of its normalized
values with the residual.
"""

import math
from typing import NamedTuple

import numpy as np

from skerry.engine.arrays import Floats, Ints, allocate_aligned
from skerry.engine.evaluation.instructions import InterpreterWorkspace, evaluate_block
from skerry.engine.evaluation.interpreter import BLOCK_ROWS
from skerry.engine.jit.decorators import jit_function, jit_inline, jit_reduction
from skerry.engine.jit.vector_math import log
from skerry.engine.jit.vector_ops import add_scaled, compute_four_dots, copy_values, dot, sum_values

ERROR_FLOOR = 1e-22
"""A squared error below this fraction of the target variance is rounding error, so size alone decides."""
_MIN_VARIANCE_RATIO = 1e-9
"""A candidate with a lower `variance_ratio` is collinear."""
_MIN_TERM_RELATIVE_VARIANCE, _MIN_COLUMN_RELATIVE_VARIANCE = 1e-13, 1e-26
"""A lower ratio of variance to squared magnitude is rounding error, or requires coefficients that cancel."""
_MIN_VARIANCE, _MAX_SQUARED_NORM = 1e-200, 1e200
_MIN_ONE_MINUS_LEVERAGE = 1e-9


class FitSample(NamedTuple):
    """The rows of a fit, and the transformation of each term's values."""

    columns: Floats
    targets: Floats  # Centered like a term, with unit norm.
    group_bounds: Ints  # Values are demeaned within these row groups.
    is_zscored: bool  # Values are also scaled to unit variance within the groups.
    is_logarithmic: bool  # Values are first replaced with the logarithms of their magnitudes.


class IncrementalFit(NamedTuple):
    """The first `term_count[0]` rows of `regressors` are in the fit, and the next row is the candidate."""

    sample: FitSample
    term_count: Ints
    regressors: Floats
    inverse_gram: Floats
    coefficients: Floats
    residual: Floats
    one_minus_leverage: Floats
    dot_products: Floats  # Of the candidate with the regressors.
    loadings: Floats  # The coefficients of the candidate's regression on the regressors.
    staged: Floats  # From `stage_update`: residual, one minus leverage, added and removed direction.


def allocate_fit(sample: FitSample, max_terms: int) -> IncrementalFit:
    slot_count, row_count = max_terms + 2, len(sample.targets)
    padded_count = slot_count + 4  # `project_values` processes four slots at a time.
    residual, one_minus_leverage = allocate_aligned(2, row_count)
    coefficients, dot_products, loadings = np.zeros((3, padded_count))
    return IncrementalFit(
        sample=sample,
        term_count=np.zeros(1, np.int64),
        regressors=allocate_aligned(padded_count, row_count),
        inverse_gram=np.zeros((slot_count, slot_count)),
        coefficients=coefficients,
        residual=residual[:row_count],
        one_minus_leverage=one_minus_leverage[:row_count],
        dot_products=dot_products,
        loadings=loadings,
        staged=allocate_aligned(4, row_count),
    )


@jit_function
def _shift_and_scale(values: Floats, shift: float, factor: float) -> None:
    for row in range(len(values)):
        values[row] = (values[row] - shift) * factor


@jit_function
def evaluate_centered(
    sample: FitSample, program: Floats, workspace: InterpreterWorkspace, out: Floats
) -> float:
    """Write the centered values of `program` to `out`. Return their norm, or 0 if constant or not finite."""
    for start in range(0, len(out), BLOCK_ROWS):
        evaluate_block(program, sample.columns, start, workspace, out[start : start + BLOCK_ROWS])
    for row in range(len(out) if sample.is_logarithmic else 0):
        out[row] = log(abs(out[row]))
    min_ratio = _MIN_TERM_RELATIVE_VARIANCE if len(program) > 1 else _MIN_COLUMN_RELATIVE_VARIANCE
    min_variance = out[0] * out[0] * min_ratio + _MIN_VARIANCE
    for group in range(len(sample.group_bounds) - 1):
        values = out[sample.group_bounds[group] : sample.group_bounds[group + 1]]
        _shift_and_scale(values, sum_values(values) / len(values), 1.0)
        if sample.is_zscored:
            variance = dot(values, values) / len(values)
            _shift_and_scale(values, 0.0, 1 / math.sqrt(variance) if variance > min_variance else 0.0)
    squared_norm, min_squared_norm = dot(out, out), 0 if sample.is_zscored else min_variance * len(out)
    return math.sqrt(squared_norm) if min_squared_norm < squared_norm < _MAX_SQUARED_NORM else 0.0


@jit_function
def reset_fit(fit: IncrementalFit) -> None:
    """Remove all terms from `fit`, leaving only the group intercepts."""
    sample, fit.term_count[0] = fit.sample, 0
    copy_values(sample.targets, fit.residual)
    for group in range(len(sample.group_bounds) - 1):
        start, stop = sample.group_bounds[group], sample.group_bounds[group + 1]
        fit.one_minus_leverage[start:stop] = 1 - 1 / max(stop - start, 2)


@jit_inline
def project_values(fit: IncrementalFit, values: Floats, norm: float) -> tuple[float, float]:
    """Regress `values / norm` on the regressors, and return its `variance_ratio` and `residual_dot`."""
    term_count, regressors, dot_products = fit.term_count[0], fit.regressors, fit.dot_products
    for start in range(0, term_count + 1, 4):
        # The residual pads the last batch, which also gives its dot product.
        products = compute_four_dots(
            regressors[start] if start < term_count else fit.residual,
            regressors[start + 1] if start + 1 < term_count else fit.residual,
            regressors[start + 2] if start + 2 < term_count else fit.residual,
            regressors[start + 3] if start + 3 < term_count else fit.residual,
            values,
        )
        for offset in range(4):
            dot_products[start + offset] = products[offset] / norm
    for slot in range(term_count):
        fit.loadings[slot] = dot(dot_products[:term_count], fit.inverse_gram[slot])
    return 1 - dot(dot_products[:term_count], fit.loadings), dot_products[term_count]


@jit_inline
def evaluate_candidate(
    fit: IncrementalFit, program: Floats, workspace: InterpreterWorkspace
) -> tuple[float, float, float]:
    """Evaluate `program` into the candidate slot of `fit`.

    Returns its `norm`, its `variance_ratio` (0 if constant, not finite or collinear) and its `residual_dot`.
    """
    values = fit.regressors[fit.term_count[0], : len(fit.residual)]
    norm = evaluate_centered(fit.sample, program, workspace, values)
    if norm == 0:
        return 0.0, 0.0, 0.0
    variance_ratio, residual_dot = project_values(fit, values, norm)
    return norm, variance_ratio if variance_ratio > _MIN_VARIANCE_RATIO else 0.0, residual_dot


@jit_inline
def compute_removal_loss(fit: IncrementalFit, slot: int, variance_ratio: float, residual_dot: float) -> float:
    """Return the increase in squared error if the term in `slot` is removed after the candidate is added."""
    coefficient = fit.coefficients[slot] - fit.loadings[slot] * residual_dot / variance_ratio
    diagonal = fit.inverse_gram[slot, slot] + fit.loadings[slot] ** 2 / variance_ratio
    return float(coefficient * coefficient / diagonal)


@jit_function
def _add_linear_combination(fit: IncrementalFit, factor: float, weights: Floats, out: Floats) -> None:
    """Add `factor * weights @ regressors` to `out`."""
    for slot in range(fit.term_count[0]):
        add_scaled(factor * weights[slot], fit.regressors[slot], out)


@jit_reduction
def compute_loo_cost(residual: Floats, one_minus_leverage: Floats, leverage_penalty: float) -> float:
    """Return `row_count * log(leave-one-out error)` plus a penalty on the leverages' squared deviations.

    A term that fits one row does not lower the leave-one-out error. A term that fits a few rows can lower it
    by chance and extrapolates badly; such terms make the leverages uneven.
    """
    squared_error = leverage_sum = squared_leverage_sum = 0.0
    for row in range(len(residual)):
        complement = one_minus_leverage[row]
        error = residual[row] / (
            complement if complement > _MIN_ONE_MINUS_LEVERAGE else _MIN_ONE_MINUS_LEVERAGE
        )
        leverage = 1 - complement
        squared_error += error * error
        leverage_sum += leverage
        squared_leverage_sum += leverage * leverage
    squared_deviations = squared_leverage_sum - leverage_sum * leverage_sum / len(residual)
    return len(residual) * math.log(squared_error + ERROR_FLOOR) + leverage_penalty * squared_deviations


@jit_inline
def compute_staged_loo_cost(fit: IncrementalFit, leverage_penalty: float) -> float:
    """Return `compute_loo_cost` for the result of the last `stage_update`."""
    return compute_loo_cost(fit.staged[0, : len(fit.residual)], fit.staged[1], leverage_penalty)


@jit_function
def _project_out(
    direction: Floats, squared_norm: float, coefficient: float, residual: Floats, one_minus_leverage: Floats
) -> None:
    """Add the orthogonal `direction` to the fit. Negating `squared_norm` and `coefficient` removes it."""
    reciprocal = 1 / squared_norm
    for row in range(len(residual)):
        residual[row] -= coefficient * direction[row]
        one_minus_leverage[row] -= direction[row] * direction[row] * reciprocal


@jit_function
def stage_update(
    fit: IncrementalFit, norm: float, variance_ratio: float, residual_dot: float, removed_slot: int
) -> None:
    """Write the residual and leverages of an update to `fit.staged`, without changing the fit.

    The update adds the candidate unless `variance_ratio` is 0, and removes `removed_slot` unless it is -1.
    """
    row_count = len(fit.residual)
    residual, one_minus_leverage = fit.staged[0, :row_count], fit.staged[1, :row_count]
    added, removed = fit.staged[2, :row_count], fit.staged[3, :row_count]
    copy_values(fit.residual, residual)
    copy_values(fit.one_minus_leverage, one_minus_leverage)
    added[:] = 0.0
    if variance_ratio:
        add_scaled(1 / norm, fit.regressors[fit.term_count[0]], added)
        _add_linear_combination(fit, -1.0, fit.loadings, added)
        _project_out(added, variance_ratio, residual_dot / variance_ratio, residual, one_minus_leverage)
    if removed_slot >= 0:
        scaled_loading = fit.loadings[removed_slot] / variance_ratio if variance_ratio else 0.0
        removed[:] = 0.0
        _add_linear_combination(fit, 1.0, fit.inverse_gram[removed_slot], removed)
        add_scaled(-scaled_loading, added, removed)
        diagonal = (
            fit.inverse_gram[removed_slot, removed_slot] + scaled_loading * scaled_loading * variance_ratio
        )
        coefficient = fit.coefficients[removed_slot] - scaled_loading * residual_dot
        _project_out(removed, -diagonal, -coefficient / diagonal, residual, one_minus_leverage)


@jit_function
def commit_update(
    fit: IncrementalFit, norm: float, variance_ratio: float, residual_dot: float, removed_slot: int
) -> None:
    """Apply the update staged with the same arguments. The last term moves into `removed_slot`."""
    count, inverse, coefficients = fit.term_count[0], fit.inverse_gram, fit.coefficients
    copy_values(fit.staged[0], fit.residual)
    copy_values(fit.staged[1], fit.one_minus_leverage)
    if variance_ratio:
        _shift_and_scale(fit.regressors[count, : len(fit.residual)], 0.0, 1 / norm)
        fit.loadings[count], coefficients[count] = -1, 0
        inverse[count, : count + 1], inverse[:count, count] = 0, 0
        count += 1
        for slot in range(count):
            add_scaled(fit.loadings[slot] / variance_ratio, fit.loadings, inverse[slot, :count])
        add_scaled(-residual_dot / variance_ratio, fit.loadings, coefficients[:count])
    if removed_slot >= 0:
        pivot, pivot_row = inverse[removed_slot, removed_slot], inverse[removed_slot]
        add_scaled(-coefficients[removed_slot] / pivot, pivot_row, coefficients[:count])
        for slot in range(count):
            if slot != removed_slot:
                add_scaled(-inverse[slot, removed_slot] / pivot, pivot_row, inverse[slot, :count])
        count -= 1
        copy_values(inverse[count], inverse[removed_slot, : count + 1])
        for slot in range(count):
            inverse[slot, removed_slot] = inverse[slot, count]
        coefficients[removed_slot] = coefficients[count]
        copy_values(fit.regressors[count], fit.regressors[removed_slot])
    fit.term_count[0] = count
