"""SVM: epsilon-insensitive regression with the kernel `(1 + u.v/M)^3`, on standardized terms and targets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations_with_replacement, permutations
from typing import Literal

import numpy as np

from skerry.engine.arrays import Floats, Ints, allocate_aligned, as_readonly
from skerry.engine.errors import SkerryError
from skerry.engine.expressions.expression import Expression
from skerry.engine.jit.decorators import jit_function, jit_inline, jit_kernel
from skerry.engine.jit.vector_ops import add_scaled
from skerry.engine.nodes import Node
from skerry.engine.panel.periods import Periods
from skerry.engine.regressions.fit_context import FitContext, standardize_terms
from skerry.engine.regressions.interior_point import solve_svr

MAX_PRIMAL_TERMS = 6
MAX_DUAL_ROWS = 50_000
_BLOCK_ROWS = 256


@cache
def list_monomials(term_count: int) -> Ints:
    """Return the factors (monomials, 3) of each monomial up to degree 3. Factor 0 is 1, and i is term i."""
    return np.array(list(combinations_with_replacement(range(term_count + 1), 3)))


@dataclass(frozen=True, kw_only=True)
class _StandardizedNode(Node):
    means: tuple[float, ...]
    deviations: tuple[float, ...]
    weights: tuple[float, ...]

    def __post_init__(self) -> None:
        self._check_has_inputs()
        self._check_length("means", len(self.means), len(self.inputs))
        self._check_length("deviations", len(self.deviations), len(self.inputs))
        self._check_positive("deviations", self.deviations)


@dataclass(frozen=True, kw_only=True)
class PrimalSvmNode(_StandardizedNode):
    """The primal form: a weight for each of `list_monomials` of the standardized inputs."""

    kind: Literal["svm"] = "svm"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_length("weights", len(self.weights), math.comb(len(self.inputs) + 3, 3))

    @property
    def coefficient_count(self) -> int:
        return len(self.weights)

    def combine_inputs(self, values: Floats, periods: Periods) -> Floats:
        total = np.zeros(values.shape[1])
        moments = np.array([self.means, self.deviations])
        _add_cubic(
            as_readonly(values),
            moments,
            np.array(self.weights),
            allocate_aligned(len(values) + 2, _BLOCK_ROWS),
            total,
        )
        return total


@dataclass(frozen=True, kw_only=True)
class DualSvmNode(_StandardizedNode):
    """The dual form, above `MAX_PRIMAL_TERMS` terms: a weight for each standardized support vector."""

    kind: Literal["svm-dual"] = "svm-dual"
    vectors: tuple[tuple[float, ...], ...]
    intercept: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_length("vectors", len(self.vectors), len(self.weights))
        for vector in self.vectors:
            self._check_length("a support vector", len(vector), len(self.inputs))

    @property
    def coefficient_count(self) -> int:
        return len(self.weights) + 1

    def combine_inputs(self, values: Floats, periods: Periods) -> Floats:
        vectors = np.reshape(self.vectors, (-1, len(values))) / len(values)
        total, moments = np.full(values.shape[1], self.intercept), np.array([self.means, self.deviations])
        buffer = allocate_aligned(len(values) + 2, _BLOCK_ROWS)
        _add_kernels(as_readonly(values), moments, vectors, np.array(self.weights), buffer, total)
        return total


@jit_function
def _load_factors(values: Floats, moments: Floats, start: int, row_count: int, buffer: Floats) -> None:
    """Write ones and the standardized terms, for `row_count` rows from `start`, to `buffer`."""
    buffer[0] = 1.0
    for term in range(len(values)):
        term_values, mean, factor = values[term, start:], moments[0, term], 1 / moments[1, term]
        for row in range(row_count):
            buffer[term + 1, row] = (term_values[row] - mean) * factor


@jit_inline
def _add_four_rows(weights: Floats, rows: Floats, total: Floats) -> None:
    """Add the first four weighted rows to `total` in one pass."""
    a, b, c, d = weights[0], weights[1], weights[2], weights[3]
    for row in range(len(total)):
        total[row] += (a * rows[0, row] + b * rows[1, row]) + (c * rows[2, row] + d * rows[3, row])


@jit_kernel
def _add_kernels(
    values: Floats, moments: Floats, vectors: Floats, weights: Floats, buffer: Floats, total: Floats
) -> None:
    """Add each vector's weighted kernel to `total`. `buffer` (terms + 2, block) is overwritten."""
    term_count = len(values)
    for start in range(0, len(total), _BLOCK_ROWS):
        out = total[start : start + _BLOCK_ROWS]
        linear = buffer[term_count + 1, : len(out)]
        _load_factors(values, moments, start, len(out), buffer)
        linear[:] = 1.0
        for index in range(len(weights)):
            for term in range(0, term_count - 3, 4):
                _add_four_rows(vectors[index, term:], buffer[term + 1 :], linear)
            for term in range(term_count - term_count % 4, term_count):
                add_scaled(vectors[index, term], buffer[term + 1], linear)
            weight = weights[index]
            for row in range(len(out)):
                out[row] += weight * linear[row] * (linear[row] * linear[row])
                linear[row] = 1.0


@jit_kernel
def _add_cubic(values: Floats, moments: Floats, weights: Floats, buffer: Floats, total: Floats) -> None:
    """Add the cubic polynomial with `weights` to `total`. `buffer` (terms + 2, block) is overwritten."""
    factor_count = len(values) + 1
    for start in range(0, len(total), _BLOCK_ROWS):
        out, monomial = total[start : start + _BLOCK_ROWS], 0
        partial_sum = buffer[factor_count, : len(out)]
        _load_factors(values, moments, start, len(out), buffer)
        for first in range(factor_count):
            for second in range(first, factor_count):
                partial_sum[:] = 0.0
                for third in range(second, factor_count):
                    add_scaled(weights[monomial], buffer[third], partial_sum)
                    monomial += 1
                for row in range(len(out)):
                    out[row] += buffer[first, row] * buffer[second, row] * partial_sum[row]


@cache
def _compute_feature_scales(term_count: int) -> Floats:
    """Return the scale of each monomial that makes the features' dot product equal the kernel."""
    multiplicities = np.array(
        [len(set(permutations(factors))) for factors in list_monomials(term_count).tolist()]
    )
    scales: Floats = np.sqrt(
        multiplicities / term_count ** np.count_nonzero(list_monomials(term_count), axis=1)
    )
    return scales


def fit_svm(terms: Sequence[Expression], values: Floats, context: FitContext) -> PrimalSvmNode | DualSvmNode:
    z_scores, means, deviations = standardize_terms(values)
    rows = slice(None, None, -(-values.shape[1] // (context.max_svm_rows or values.shape[1])))
    target_scale = float(context.centered_targets.std()) or 1.0
    z_scores, targets = z_scores[:, rows], context.centered_targets[rows] / target_scale
    inputs = tuple(terms)
    term_means = tuple(means[:, 0].tolist())
    term_deviations = tuple(deviations[:, 0].tolist())

    if len(terms) <= MAX_PRIMAL_TERMS:
        factors, scales = np.vstack([np.ones(len(targets)), z_scores]), _compute_feature_scales(len(terms))
        first, second, third = list_monomials(len(terms)).T
        features = factors[first] * scales[:, None]
        features *= factors[second]
        features *= factors[third]
        weights = solve_svr(features, targets, context.svm_c, context.svm_epsilon) * scales * target_scale
        weights[0] += context.target_mean
        return PrimalSvmNode(
            inputs=inputs, means=term_means, deviations=term_deviations, weights=tuple(weights.tolist())
        )

    if len(targets) > MAX_DUAL_ROWS:
        raise SkerryError(
            f"svmregress with more than {MAX_PRIMAL_TERMS} terms takes at most {MAX_DUAL_ROWS:,} rows, "
            f"and there are {len(targets):,}; use fewer terms or fewer rows"
        )
    from sklearn.svm import SVR

    solver = SVR(kernel="poly", gamma=1 / len(terms), coef0=1, C=context.svm_c, epsilon=context.svm_epsilon)
    solver.fit(z_scores.T, targets)
    return DualSvmNode(
        inputs=inputs,
        means=term_means,
        deviations=term_deviations,
        weights=tuple((solver.dual_coef_[0] * target_scale).tolist()),
        vectors=tuple(map(tuple, solver.support_vectors_.tolist())),
        intercept=context.target_mean + target_scale * float(solver.intercept_[0]),
    )
