"""The linear baseline: least squares on all features, accumulated over row chunks."""

from collections.abc import Iterator, Sequence

import numpy as np

from skerry.coordinator.data.dataset import Dataset
from skerry.coordinator.data.dataset_factors import get_periods
from skerry.coordinator.metrics.metrics import iterate_period_chunks
from skerry.engine.arrays import Floats, Ints
from skerry.engine.panel.periods import Periods

MAX_FEATURES = 1000
"""Above this feature count, the fit uses the features most correlated with the target."""

CHUNK_ROW_COUNT = 1 << 14
_SINGULAR_VALUE_CUTOFF = 1e-12


def predict_linear_baseline(
    dataset: Dataset, imputation_values: Sequence[float], train_rows: Ints, test_rows: Ints, demean: bool
) -> Floats:
    """Fit on `train_rows`, with period means removed if `demean`, and predict `test_rows`."""

    def get_imputed(feature: int, rows: Ints) -> Floats:
        values = dataset.columns[feature, rows]
        return np.where(np.isnan(values), imputation_values[feature], values)

    targets = dataset.targets[train_rows]
    periods = get_periods(dataset, train_rows) if demean else Periods.from_labels(None, len(train_rows))
    centered_targets = periods.subtract_means(targets)
    with np.errstate(all="ignore"):
        means, stds, correlations = np.transpose(
            [
                _compute_moments(get_imputed(feature, train_rows), centered_targets)
                for feature in range(len(imputation_values))
            ]
        )
    usable = np.flatnonzero(np.isfinite(correlations) & np.isfinite(stds))
    features = usable[np.argsort(-abs(correlations[usable]), kind="stable")[:MAX_FEATURES]].tolist()

    def get_standardized(feature: int, rows: Ints) -> Floats:
        values: Floats = (get_imputed(feature, rows) - means[feature]) / stds[feature]
        return values

    gram, right_hand_side = np.zeros((len(features), len(features))), np.zeros(len(features))
    for chunk, chunk_periods in _iterate_chunks(periods) if features else ():
        block = np.array([get_standardized(feature, train_rows[chunk]) for feature in features])
        block = block if chunk_periods is None else chunk_periods.subtract_means(block)
        gram += block @ block.T
        right_hand_side += block @ centered_targets[chunk]
    weights = np.linalg.pinv(gram, rcond=_SINGULAR_VALUE_CUTOFF, hermitian=True) @ right_hand_side
    predictions = np.full(len(test_rows), targets.mean())
    with np.errstate(all="ignore"):
        for feature, weight in zip(features, weights, strict=True):
            predictions += weight * get_standardized(feature, test_rows)
    return np.where(np.isfinite(predictions), predictions, targets.mean())


def _compute_moments(values: Floats, centered_targets: Floats) -> tuple[float, float, float]:
    """Return the mean, standard deviation and unnormalized target correlation (NaN if constant)."""
    shifted = values - values[0]
    std = shifted.std()
    return values[0] + shifted.mean(), std, shifted @ centered_targets / std


def _iterate_chunks(periods: Periods) -> Iterator[tuple[slice, Periods | None]]:
    """Yield row slices with their periods. A single period is already centered, so any row can end one."""
    if len(periods) > 1:
        return iterate_period_chunks(periods)
    starts = range(0, periods.bounds[-1], CHUNK_ROW_COUNT)
    return ((slice(start, start + CHUNK_ROW_COUNT), None) for start in starts)
