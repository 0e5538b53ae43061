"""The targets and settings of a regression, and the standardization of its terms."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skerry.engine.arrays import Floats, Ints, as_readonly
from skerry.engine.jit.decorators import jit_function, jit_kernel
from skerry.engine.jit.vector_ops import dot, sum_values
from skerry.engine.panel.periods import Periods


@dataclass(frozen=True, eq=False)
class FitContext:
    """`targets` (rows) and their `periods`. With `is_period_demeaned`, the period means are not fitted."""

    targets: Floats
    periods: Periods
    is_period_demeaned: bool = False
    svm_c: float = 1.0
    svm_epsilon: float = 0.1
    max_svm_rows: int | None = None  # The SVM is fitted on at most this many rows, evenly spaced.

    @cached_property
    def groups(self) -> Periods:
        """The row groups whose means are subtracted before a fit."""
        return self.periods if self.is_period_demeaned else Periods.from_labels(None, len(self.targets))

    @cached_property
    def target_mean(self) -> float:
        return float(self.targets.mean())

    @cached_property
    def centered_targets(self) -> Floats:
        return self.groups.subtract_means(self.targets)


@jit_function
def _standardize_vector(values: Floats, out: Floats) -> tuple[float, float]:
    """Write the z-scores of `values` to `out`, and return the mean and the standard deviation."""
    first, row_count = values[0], len(values)
    for row in range(row_count):
        out[row] = values[row] - first  # Equal values yield exact zeros, and an offset loses no precision.
    shift, scale = sum_values(out) / row_count, 1.0
    for row in range(row_count):
        out[row] -= shift
    sum_of_squares = dot(out, out)
    if not 1e-280 < sum_of_squares < 1e280:  # Rescale to prevent overflow and underflow.
        scale = 2.0**-600 if sum_of_squares > 1 else 2.0**600
        for row in range(row_count):
            out[row] *= scale
        sum_of_squares = dot(out, out)
    deviation = np.sqrt(sum_of_squares / row_count)
    factor = 1 / deviation if deviation > 0 else 0.0
    for row in range(row_count):
        out[row] *= factor
    return first + shift, deviation / scale if deviation / scale > 1e-300 else 1.0


@jit_kernel
def _standardize_matrix(values: Floats, bounds: Ints, out: Floats, moments: Floats) -> None:
    for term in range(len(values)):
        for period in range(len(bounds) - 1):
            rows = slice(bounds[period], bounds[period + 1])
            moments[0, term, period], moments[1, term, period] = _standardize_vector(
                values[term, rows], out[term, rows]
            )


def standardize_terms(values: Floats, periods: Periods | None = None) -> tuple[Floats, Floats, Floats]:
    """Return the z-scores of `values` (terms, rows) within `periods`, and the moments (terms, periods).

    The moments are the means and the standard deviations. Equal values have z-scores of 0 and deviation 1.
    """
    bounds = (periods or Periods.from_labels(None, values.shape[1])).bounds
    out, moments = np.empty(values.shape), np.empty((2, len(values), len(bounds) - 1))
    _standardize_matrix(as_readonly(values), as_readonly(bounds, np.int64), out, moments)
    return out, moments[0], moments[1]
