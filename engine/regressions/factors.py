"""FRM: least squares on terms that are z-scored within each period."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from skerry.engine.arrays import Floats, as_readonly
from skerry.engine.expressions.expression import Expression
from skerry.engine.jit.decorators import jit_kernel
from skerry.engine.nodes import Node, add_weighted_rows
from skerry.engine.panel.periods import Periods
from skerry.engine.regressions.fit_context import FitContext, standardize_terms
from skerry.engine.regressions.linear import solve_least_squares


@dataclass(frozen=True, kw_only=True)
class FactorNode(Node):
    """A weighted sum of z-scores, in which a non-finite input counts as 0.

    `means` and `deviations` are those of the training rows, or empty if the fit had periods.
    """

    kind: Literal["frm"] = "frm"
    weights: tuple[float, ...]
    intercept: float
    means: tuple[float, ...] = ()
    deviations: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        self._check_has_inputs()
        self._check_length("weights", len(self.weights), len(self.inputs))
        self._check_length("means", len(self.means), 0, len(self.inputs))
        self._check_length("deviations", len(self.deviations), len(self.means))
        self._check_positive("deviations", self.deviations)

    @property
    def coefficient_count(self) -> int:
        return len(self.weights) + 1

    @property
    def needs_periods(self) -> bool:
        return not self.means

    def combine_inputs(self, values: Floats, periods: Periods) -> Floats:
        total, weights = np.full(values.shape[1], self.intercept), np.array(self.weights)
        if self.needs_periods:
            values = values if (is_finite := np.isfinite(values)).all() else np.where(is_finite, values, 0.0)
            add_weighted_rows(weights, as_readonly(standardize_terms(values, periods)[0]), total)
        else:
            _add_standardized(weights, as_readonly(values), np.array([self.means, self.deviations]), total)
        return total


@jit_kernel
def _add_standardized(weights: Floats, values: Floats, moments: Floats, total: Floats) -> None:
    for term in range(len(weights)):
        term_values, weight, mean, deviation = values[term], weights[term], moments[0, term], moments[1, term]
        for row in range(len(total)):
            total[row] += weight * (
                ((term_values[row] if abs(term_values[row]) < np.inf else 0.0) - mean) / deviation
            )


def fit_frm(terms: Sequence[Expression], values: Floats, context: FitContext) -> FactorNode:
    z_scores, means, deviations = standardize_terms(values, context.periods)
    weights, intercept = solve_least_squares(z_scores, context)
    stored_terms = slice(0 if context.periods.has_labels else None)
    return FactorNode(
        inputs=tuple(terms),
        weights=weights,
        intercept=intercept,
        means=tuple(means[stored_terms, 0].tolist()),
        deviations=tuple(deviations[stored_terms, 0].tolist()),
    )
