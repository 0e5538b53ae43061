"""The rolling statistics that `window_scan` computes: each is an accumulator and a finalizer.

In sums, `u` and `v` are `x` and `y` less their pivots, and `t` is the offset from the pivot.
"""

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem

from skerry.engine.jit.decorators import jit_inline
from skerry.engine.jit.simd import select_lanes, sqrt_lanes
from skerry.engine.panel_operators.window_scan import (
    Accumulator,
    Observation,
    State,
    Vector,
    build_rolling_function,
)

_PERFECT_CORRELATION = 1 - 1e-14  # Larger magnitudes become 1, so that rounding errors do not break ties.


@jit_inline
def _add_states(older: State, newer: State) -> State:
    total = older
    for item in range(len(older)):
        total = tuple_setitem(total, item, older[item] + newer[item])
    return total


# Sums, and weighted means


@jit_inline
def _create_one_sum(zeros: Vector) -> State:
    return (zeros,)


@jit_inline
def _summarize_sum(cell: Observation) -> State:
    return (cell.x - cell.pivot_x,)


@jit_inline
def _finalize_sum(sums: State, cell: Observation) -> Vector:
    return cell.pivot_x * cell.window + sums[0]


@jit_inline
def _finalize_mean(sums: State, cell: Observation) -> Vector:
    """The mean is exact for a constant window, and equal for windows of integers with equal sums."""
    return select_lanes(sums[0] == 0, cell.pivot_x, _finalize_sum(sums, cell) / cell.window)


@jit_inline
def _create_three_sums(zeros: Vector) -> State:
    return zeros, zeros, zeros


@jit_inline
def _summarize_trend(cell: Observation) -> State:
    u = cell.x - cell.pivot_x
    return u, u * cell.offset, u * u


@jit_inline
def _finalize_linear_decay(sums: State, cell: Observation) -> Vector:
    weighted_sum, total_weight = (
        sums[1] + sums[0] * (cell.window - cell.offset),
        cell.window * (cell.window + 1) / 2,
    )
    return select_lanes(
        weighted_sum == 0, cell.pivot_x, (cell.pivot_x * total_weight + weighted_sum) / total_weight
    )


@jit_inline
def _create_decayed_sum(zeros: Vector) -> State:
    """The state is the weighted sum of `u`, the sum of the weights, and the decay over its periods."""
    return zeros, zeros, zeros + 1


@jit_inline
def _summarize_decayed_sum(cell: Observation) -> State:
    u = cell.x - cell.pivot_x
    return u, u * 0 + 1, u * 0 + (cell.window - 1) / (cell.window + 1)


@jit_inline
def _merge_decayed_sums(older: State, newer: State) -> State:
    return older[0] * newer[2] + newer[0], older[1] * newer[2] + newer[1], older[2] * newer[2]


@jit_inline
def _finalize_exponential_mean(state: State, cell: Observation) -> Vector:
    return cell.pivot_x + state[0] / state[1]


# Least squares on time


@jit_inline
def _compute_time_comoment(sums: State, cell: Observation) -> Vector:
    return sums[1] - sums[0] * (cell.offset - (cell.window - 1) / 2)


@jit_inline
def _finalize_slope(sums: State, cell: Observation) -> Vector:
    return _compute_time_comoment(sums, cell) * (12 / (cell.window * (cell.window * cell.window - 1)))


@jit_inline
def _finalize_rsquare(sums: State, cell: Observation) -> Vector:
    explained = _finalize_slope(sums, cell) * _compute_time_comoment(sums, cell)
    return _snap_to_one(explained / (sums[2] - sums[0] * sums[0] * (1 / cell.window)))


@jit_inline
def _finalize_residual(sums: State, cell: Observation) -> Vector:
    trend = _finalize_slope(sums, cell) * ((cell.window - 1) / 2)
    return cell.x - cell.pivot_x - sums[0] * (1 / cell.window) - trend


# Moments


@jit_inline
def _create_four_sums(zeros: Vector) -> State:
    return zeros, zeros, zeros, zeros


@jit_inline
def _summarize_powers(cell: Observation) -> State:
    u = cell.x - cell.pivot_x
    return u, u * u, u * u * u, (u * u) * (u * u)


@jit_inline
def _create_two_sums(zeros: Vector) -> State:
    return zeros, zeros


@jit_inline
def _summarize_squares(cell: Observation) -> State:
    return _summarize_powers(cell)[:2]


@jit_inline
def _compute_comoment(sum_u: Vector, sum_v: Vector, sum_uv: Vector, cell: Observation) -> Vector:
    """Return the window length times the sum of products of deviations. It is exact for small integers."""
    return sum_uv * cell.window - sum_u * sum_v


@jit_inline
def _finalize_std(sums: State, cell: Observation) -> Vector:
    return sqrt_lanes(
        _compute_comoment(sums[0], sums[0], sums[1], cell) * (1 / (cell.window * (cell.window - 1)))
    )


@jit_inline
def _finalize_zscore(sums: State, cell: Observation) -> Vector:
    return (cell.x - cell.pivot_x - sums[0] * (1 / cell.window)) / _finalize_std(sums, cell)


@jit_inline
def _compute_central_moments(sums: State, count: float) -> State:
    mean, second, third, fourth = sums[0] / count, sums[1] / count, sums[2] / count, sums[3] / count
    return (
        second - mean * mean,
        third - mean * (3 * second - 2 * mean * mean),
        fourth - mean * (4 * third - mean * (6 * second - 3 * mean * mean)),
    )


@jit_inline
def _finalize_skew(sums: State, cell: Observation) -> Vector:
    n = cell.window
    second, third, _ = _compute_central_moments(sums, n)
    return third / (second * sqrt_lanes(second)) * (np.sqrt(n * (n - 1)) / (n - 2))


@jit_inline
def _finalize_kurtosis(sums: State, cell: Observation) -> Vector:
    n = cell.window
    second, _, fourth = _compute_central_moments(sums, n)
    return (fourth / (second * second) * (n + 1) - 3 * (n - 1)) * ((n - 1) / ((n - 2) * (n - 3)))


@jit_inline
def _create_five_sums(zeros: Vector) -> State:
    return zeros, zeros, zeros, zeros, zeros


@jit_inline
def _summarize_products(cell: Observation) -> State:
    u, v = cell.x - cell.pivot_x, cell.y - cell.pivot_y
    return u, v, u * v, u * u, v * v


@jit_inline
def _finalize_covariance(sums: State, cell: Observation) -> Vector:
    return _compute_comoment(sums[0], sums[1], sums[2], cell) * (1 / (cell.window * (cell.window - 1)))


@jit_inline
def _snap_to_one(values: Vector) -> Vector:
    below_one = select_lanes(_PERFECT_CORRELATION < values, 1, values)  # noqa: SIM300
    return select_lanes(values < -_PERFECT_CORRELATION, -1, below_one) + (values - values)


@jit_inline
def _finalize_correlation(sums: State, cell: Observation) -> Vector:
    u, v, uv, uu, vv = sums
    norm = sqrt_lanes(_compute_comoment(u, u, uu, cell) * _compute_comoment(v, v, vv, cell))
    return _snap_to_one(_compute_comoment(u, v, uv, cell) / (norm + (norm - norm)))


# Products and extrema. A missing value is -inf in a minimum, and a maximum negates a minimum.


@jit_inline
def _create_product(zeros: Vector) -> State:
    return (zeros + 1,)


@jit_inline
def _summarize_product(cell: Observation) -> State:
    return (cell.x,)


@jit_inline
def _merge_products(older: State, newer: State) -> State:
    return (older[0] * newer[0],)


@jit_inline
def _finalize_value(state: State, cell: Observation) -> Vector:
    return state[0]


@jit_inline
def _finalize_negated_value(state: State, cell: Observation) -> Vector:
    return 0 - state[0]


@jit_inline
def _create_minimum(zeros: Vector) -> State:
    return (zeros + np.inf,)


@jit_inline
def _summarize_minimum(cell: Observation) -> State:
    return (select_lanes(cell.x < np.inf, cell.x, -np.inf),)


@jit_inline
def _summarize_maximum(cell: Observation) -> State:
    return (select_lanes(-np.inf < cell.x, 0 - cell.x, -np.inf),)


@jit_inline
def _merge_minima(older: State, newer: State) -> State:
    return (select_lanes(newer[0] < older[0], newer[0], older[0]),)


@jit_inline
def _create_argmin(zeros: Vector) -> State:
    """The state is the minimum and the offset of its first occurrence."""
    return zeros + np.inf, zeros


@jit_inline
def _summarize_argmin(cell: Observation) -> State:
    return _summarize_minimum(cell)[0], cell.x * 0 + cell.offset


@jit_inline
def _summarize_argmax(cell: Observation) -> State:
    return _summarize_maximum(cell)[0], cell.x * 0 + cell.offset


@jit_inline
def _merge_argmins(older: State, newer: State) -> State:
    return _merge_minima(older, newer)[0], select_lanes(newer[0] < older[0], newer[1], older[1])


@jit_inline
def _finalize_position(state: State, cell: Observation) -> Vector:
    return state[1] + (cell.window - cell.offset)


_SUM = Accumulator(_create_one_sum, _summarize_sum, _add_states)
_SQUARES = Accumulator(_create_two_sums, _summarize_squares, _add_states)
_TREND = Accumulator(_create_three_sums, _summarize_trend, _add_states)
_POWERS = Accumulator(_create_four_sums, _summarize_powers, _add_states)
_PRODUCTS = Accumulator(_create_five_sums, _summarize_products, _add_states)
_DECAYED_SUM = Accumulator(_create_decayed_sum, _summarize_decayed_sum, _merge_decayed_sums)
_PRODUCT = Accumulator(_create_product, _summarize_product, _merge_products)
_MINIMUM = Accumulator(_create_minimum, _summarize_minimum, _merge_minima)
_MAXIMUM = Accumulator(_create_minimum, _summarize_maximum, _merge_minima)
_ARGMIN = Accumulator(_create_argmin, _summarize_argmin, _merge_argmins)
_ARGMAX = Accumulator(_create_argmin, _summarize_argmax, _merge_argmins)

compute_sum = build_rolling_function(_SUM, _finalize_sum)
compute_mean = build_rolling_function(_SUM, _finalize_mean)
compute_std = build_rolling_function(_SQUARES, _finalize_std)
compute_zscore = build_rolling_function(_SQUARES, _finalize_zscore)
compute_skew = build_rolling_function(_POWERS, _finalize_skew)
compute_kurtosis = build_rolling_function(_POWERS, _finalize_kurtosis)
compute_covariance = build_rolling_function(_PRODUCTS, _finalize_covariance)
compute_correlation = build_rolling_function(_PRODUCTS, _finalize_correlation)
compute_slope = build_rolling_function(_TREND, _finalize_slope)
compute_rsquare = build_rolling_function(_TREND, _finalize_rsquare)
compute_residual = build_rolling_function(_TREND, _finalize_residual)
compute_linear_decay = build_rolling_function(_TREND, _finalize_linear_decay)
compute_exponential_mean = build_rolling_function(_DECAYED_SUM, _finalize_exponential_mean)
compute_product = build_rolling_function(_PRODUCT, _finalize_value)
compute_min = build_rolling_function(_MINIMUM, _finalize_value)
compute_max = build_rolling_function(_MAXIMUM, _finalize_negated_value)
compute_argmin = build_rolling_function(_ARGMIN, _finalize_position)
compute_argmax = build_rolling_function(_ARGMAX, _finalize_position)
