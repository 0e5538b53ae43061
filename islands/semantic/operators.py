"""The geometric semantic operators GSM, GSM-LS and GSC.

The logistic function of a random tree R is computed as `(1 + tanh(R/2))/2`. The arguments `first` and
`second` are `tanh(R/2)` of a record's two trees, so a mutation's block is `(first - second)/2`.
"""

from typing import Any, NamedTuple

import numpy as np

from skerry.engine.arrays import Array, Floats, Ints
from skerry.engine.jit.decorators import jit_function, jit_inline, jit_kernel, jit_reduction
from skerry.engine.jit.loops import vectorize_width8
from skerry.engine.jit.vector_ops import copy_values, sum_values
from skerry.engine.objectives.regression import compute_row_error
from skerry.islands.semantic.lineage import BLOCK_SIZE, GSC, GSM_LS, IMPORTED, TREE
from skerry.islands.semantic.tree_evaluation import TreeEvaluationContext, evaluate_tree, get_tanh_values

_MIN_BLOCK_STD = 1e-6
"""A block below this standard deviation counts as constant; its huge weight would amplify it on new rows."""
_MIN_PARENT_RELATIVE_VARIANCE = 1e-24
_MIN_EIGENVALUE = 1e-12
_CROSSOVER_SIZE = 5
"""The size that a crossover adds besides its tree."""


class FitTarget(NamedTuple):
    """The targets, whether errors are squared, and the bounds of the row groups that GSM-LS demeans.

    If `group_bounds` is empty, GSM-LS uses the coefficients in its record instead of fitting them.
    """

    targets: Floats
    is_squared: bool
    group_bounds: Ints


@jit_reduction
def _compute_moments(
    parent: Floats, first: Floats, second: Floats, targets: Floats
) -> tuple[float, float, float, float, float]:
    """Return the centered sums of products of the parent p, the block b and the targets y."""
    row_count = len(targets)
    mean_p, mean_y = sum_values(parent[:row_count]) / row_count, sum_values(targets) / row_count
    mean_b = (sum_values(first[:row_count]) - sum_values(second[:row_count])) * 0.5 / row_count
    pp = pb = bb = py = by = 0.0
    for row in range(row_count):
        p, b, y = parent[row] - mean_p, (first[row] - second[row]) * 0.5 - mean_b, targets[row] - mean_y
        pp, pb, bb, py, by = pp + p * p, pb + p * b, bb + b * b, py + p * y, by + b * y
    return pp, pb, bb, py, by


@jit_function
def fit_local_search(
    parent: Floats, first: Floats, second: Floats, targets: Floats, group_bounds: Ints
) -> tuple[float, float, float]:
    """Fit `intercept + parent_weight*parent + step*block` by least squares, demeaned within `group_bounds`.

    Returns the minimum-norm solution: a constant regressor has weight 0, and collinear ones share a weight.
    """
    pp = pb = bb = py = by = 0.0
    row_count = len(targets)
    for group in range(len(group_bounds) - 1):
        start, stop = group_bounds[group], group_bounds[group + 1]
        sums = _compute_moments(parent[start:], first[start:], second[start:], targets[start:stop])
        pp, pb, bb, py, by = pp + sums[0], pb + sums[1], bb + sums[2], py + sums[3], by + sums[4]
    mean_p = sum_values(parent[:row_count]) / row_count
    mean_b = (sum_values(first[:row_count]) - sum_values(second[:row_count])) * 0.5 / row_count
    min_pp = _MIN_PARENT_RELATIVE_VARIANCE * row_count * mean_p * mean_p
    scale_p = 1 / np.sqrt(pp) if min_pp < pp < np.inf else 0.0
    scale_b = 1 / np.sqrt(bb) if bb > _MIN_BLOCK_STD**2 * row_count else 0.0
    # The correlation matrix has the eigenvectors (1, 1) and (1, -1), with eigenvalues 1 +- correlation.
    correlation, dot_p, dot_b = pb * scale_p * scale_b, py * scale_p, by * scale_b
    symmetric = (dot_p + dot_b) / (2 + 2 * correlation) if 1 + correlation > _MIN_EIGENVALUE else 0.0
    antisymmetric = (dot_p - dot_b) / (2 - 2 * correlation) if 1 - correlation > _MIN_EIGENVALUE else 0.0
    parent_weight, step = (symmetric + antisymmetric) * scale_p, (symmetric - antisymmetric) * scale_b
    return sum_values(targets) / row_count - parent_weight * mean_p - step * mean_b, parent_weight, step


@vectorize_width8
def _apply_mutation(
    row: int, intercept: float, parent_weight: float, parent: Floats, half_step: float, first: Floats,
    second: Floats, out: Floats, targets: Floats, is_squared: bool,
) -> float:  # fmt: skip
    out[row] = prediction = intercept + parent_weight * parent[row] + half_step * (first[row] - second[row])
    return compute_row_error(prediction, targets[row], is_squared)


@vectorize_width8
def _apply_crossover(
    row: int, first: Floats, parent: Floats, mate: Floats, out: Floats, targets: Floats, is_squared: bool
) -> float:
    gate = (1 + first[row]) * 0.5
    out[row] = prediction = gate * parent[row] + (1 - gate) * mate[row]
    return compute_row_error(prediction, targets[row], is_squared)


@jit_inline
def apply_operator(
    context: TreeEvaluationContext, record: Any, parent: Floats, mate: Floats, target: FitTarget, out: Floats
) -> tuple[int, float]:
    """Write the semantics of a mutation or crossover to `out`. Return the added size and the error sum."""
    targets, is_squared, group_bounds = target
    first, first_size = get_tanh_values(context, record.first_seed, 0)
    if record.operator == GSC:
        error_sum = _apply_crossover(context.row_count, (first, parent, mate, out, targets, is_squared))
        return first_size + _CROSSOVER_SIZE, error_sum
    second, second_size = get_tanh_values(context, record.second_seed, 1)
    if record.operator == GSM_LS and len(group_bounds):
        coefficients = fit_local_search(parent, first, second, targets, group_bounds)
        record.intercept, record.parent_weight, record.step = coefficients
    size = first_size + second_size + BLOCK_SIZE
    arguments = (parent, record.step * 0.5, first, second, out, targets, is_squared)
    if record.operator == GSM_LS:
        return size, _apply_mutation(context.row_count, (record.intercept, record.parent_weight, *arguments))
    # Adding -0.0 and multiplying by 1.0 are identities in IEEE arithmetic, so the compiler removes both.
    return size, _apply_mutation(context.row_count, (-0.0, 1.0, *arguments))


@jit_function
def evaluate_record(
    context: TreeEvaluationContext,
    record: Any,
    parent: Floats,
    mate: Floats,
    imported_semantics: Floats,
    target: FitTarget,
    out: Floats,
) -> int:
    """Write the semantics of a `record` of any operator to `out`, and return the size that it adds."""
    if record.operator == IMPORTED:
        copy_values(imported_semantics[record.first_seed], out[: context.row_count])
        return int(record.size)
    if record.operator == TREE:
        return evaluate_tree(context, record.first_seed, record.second_seed, False, out)
    return apply_operator(context, record, parent, mate, target, out)[0]


@jit_kernel
def replay_records(
    context: TreeEvaluationContext, records: Array, imported_semantics: Floats, target: FitTarget, out: Floats
) -> None:
    """Write each record's semantics to `out` (records, rows), and set the sizes of TREE records."""
    for index in range(len(records)):
        record = records[index]
        size = evaluate_record(
            context, record, out[record.parent], out[record.mate], imported_semantics, target, out[index]
        )
        record.size = size if record.operator == TREE else record.size
