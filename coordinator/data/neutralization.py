"""Removal, within each period, of the part of a series that groups and other factors explain."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from skerry.engine.arrays import Array, Floats, Ints

_MIN_ROWS_PER_REGRESSOR = 3
_RANK_TOLERANCE = 1e-6


def neutralize_values(
    values: Floats, bounds: Ints, exposures: Array, groups: Sequence[Floats] = ()
) -> Floats:
    """Return the residuals of `values` (series, rows) from least squares in each period of `bounds`.

    The regressors are `exposures` (factors, rows) and the indicators of `groups`, in which NaN is one more
    group. A period with too few rows for all exposures uses their leading principal components.
    """
    residuals = np.empty_like(values)
    for start, stop in pairwise(bounds.tolist()):
        block = np.vstack([values[:, start:stop], exposures[:, start:stop]]).T
        codes = [pd.factorize(labels[start:stop], use_na_sentinel=False)[0] for labels in groups]
        indicators = np.hstack(
            [np.ones((stop - start, 1)), *(np.eye(code.max() + 1)[code] for code in codes)]
        )
        series, regressors = np.hsplit(_subtract_projection(block, indicators, len(block)), [len(values)])
        max_count = (stop - start) // _MIN_ROWS_PER_REGRESSOR
        residuals[:, start:stop] = _subtract_projection(series, regressors, max_count).T
    residuals[abs(residuals) < _RANK_TOLERANCE**2 * abs(values).max(axis=1, keepdims=True)] = 0.0
    return residuals


def _subtract_projection(series: Floats, regressors: Floats, max_count: int) -> Floats:
    """Return `series` less their projection on the first `max_count` principal components of `regressors`."""
    eigenvalues, eigenvectors = np.linalg.eigh(regressors.T @ regressors)
    is_used = eigenvalues > _RANK_TOLERANCE * eigenvalues.max(initial=1)
    is_used[: max(0, len(eigenvalues) - max_count)] = False
    basis = eigenvectors[:, is_used] / np.sqrt(eigenvalues[is_used])
    residuals: Floats = series - regressors @ (basis @ (basis.T @ (regressors.T @ series)))
    return residuals
