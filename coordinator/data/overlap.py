"""Detection of columns that sum the same increments over overlapping windows, as forward returns do.

Let y[t] be the sum of the increments in (t, t + g], and f[t] the sum of those in (t + a, t + b]. Then the
first differences of y have an autocorrelation of -0.5 at lag g and of 0 elsewhere, and
f[t + g] - f[t] = y[t + b] - y[t + a]. Neither holds for a column that is merely persistent or predictive.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import product

import numpy as np
import pandas as pd

from skerry.coordinator.data.dataset import Dataset
from skerry.engine.arrays import Floats, Ints

_MAX_PERIODS = 2048
_MAX_ENTITIES = 48
_MIN_OBSERVATIONS = 20
_MIN_RANKED_ENTITIES = 5
_MIN_PEAK_CORRELATION = 0.25  # half of the theoretical 0.5
_MIN_T_STATISTIC = 4.0
_MIN_IDENTITY_CORRELATION = 0.7
_MAX_TARGET_AUTOCORRELATION = 0.3
_CLIP_QUANTILE = 0.98
_MIN_PERIODIC_PEAK_RATIO = 0.75  # a positive peak of this size relative to the trough indicates a cycle
_PEAK_COUNT = 4


class HistorySample:
    """The last training periods of the entities with most rows. Without entities, each period's mean."""

    def __init__(self, dataset: Dataset, train_rows: Ints) -> None:
        assert dataset.periods is not None
        periods = dataset.periods[train_rows]
        rows = train_rows[periods > periods[-1] - _MAX_PERIODS]
        entities = np.zeros(len(rows), np.int64)
        if dataset.entities is not None and not dataset.is_series:
            codes = pd.factorize(dataset.entities[rows])[0]
            entities = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))[codes]
            rows, entities = rows[entities < _MAX_ENTITIES], entities[entities < _MAX_ENTITIES]
        periods = dataset.periods[rows] - dataset.periods[rows[0]]
        self._rows, self._shape = rows, (int(periods[-1]) + 1, int(entities.max()) + 1)
        self._cells = periods * self._shape[1] + entities

    def build_grid(self, column: Floats) -> Floats:
        """Return the sample of `column` with shape (periods, entities), and NaN where it has no value."""
        values, size = column[self._rows], self._shape[0] * self._shape[1]
        cells, values = self._cells[~np.isnan(values)], values[~np.isnan(values)]
        with np.errstate(all="ignore"):
            means: Floats = np.bincount(cells, values, size) / np.bincount(cells, minlength=size)
        return means.reshape(self._shape)


@np.errstate(all="ignore")
def estimate_target_window(target: Floats) -> int:
    """Return the number of periods that each value of the grid `target` spans: 1 if they do not overlap."""
    if len(target) < _MIN_OBSERVATIONS // 2:
        return 1
    changes = _standardize_entities(_shift_periods(target, 1) - target)
    lags, correlations = _compute_cross_correlation(changes, changes)
    correlations = correlations[lags > 0]
    lag, trough = int(correlations.argmin()) + 1, correlations.min()
    is_periodic = correlations.max() > -_MIN_PERIODIC_PEAK_RATIO * trough
    if trough > -_MIN_PEAK_CORRELATION or is_periodic:
        return 1
    # Entities share a market factor, so the independent observations are the periods.
    products = (changes[lag:] * changes[:-lag]).sum(axis=1)
    t_statistic = products.mean() / products.std() * np.sqrt(len(products))
    return lag if t_statistic < -_MIN_T_STATISTIC else 1


def find_overlapping_features(
    dataset: Dataset, sample: HistorySample, features: Iterable[int], horizon: int
) -> Iterator[int]:
    """Yield the `features` whose window of increments overlaps the target's, without being the same."""
    target = sample.build_grid(dataset.targets)
    windows = [
        window
        for window in sorted({horizon, estimate_target_window(target)})
        if np.isfinite(target).sum() >= _MIN_OBSERVATIONS * window and _is_sum_of_increments(target, window)
    ]
    # Ranks within periods expose a window that was ranked, or from which the market's return was removed.
    transforms: list[Callable[[Floats], Floats]] = [np.asarray]
    if target.shape[1] >= _MIN_RANKED_ENTITIES:
        transforms.append(_rank_within_periods)
    targets = [transform(target) for transform in transforms]
    for feature in features if windows else ():
        grid = sample.build_grid(dataset.columns[feature])
        pairs = zip((transform(grid) for transform in transforms), targets, strict=True)
        if any(_overlaps_target(*pair, window) for pair in pairs for window in windows):
            yield feature


def _rank_within_periods(grid: Floats) -> Floats:
    return pd.DataFrame(grid).rank(axis=1, pct=True).to_numpy()


@np.errstate(all="ignore")
def _is_sum_of_increments(target: Floats, window: int) -> bool:
    """Return whether disjoint windows of `target` are uncorrelated, unlike those of a level or a cycle."""
    correlations = (_compute_correlation(target, _shift_periods(target, lag)) for lag in (window, 2 * window))
    limit = max(_MAX_TARGET_AUTOCORRELATION, 2 * np.sqrt(window / len(target)))  # 2 standard errors
    return all(abs(correlation) < limit for correlation in correlations)


@np.errstate(all="ignore")
def _overlaps_target(feature: Floats, target: Floats, window: int) -> bool:
    """Test the module's identity at the offsets (a, b) that the peaks of the cross-correlation suggest."""
    lags, correlations = _compute_cross_correlation(
        *(_standardize_entities(_shift_periods(grid, 1) - grid) for grid in (feature, target))
    )
    peaks = np.argsort(-abs(correlations))[:_PEAK_COUNT]
    peak_lags = lags[peaks[abs(correlations[peaks]) > _MIN_PEAK_CORRELATION]].tolist()
    change, fits = _shift_periods(feature, window) - feature, list[tuple[float, bool]]()
    for end in peak_lags:  # A level, such as a future price, has a window with no start.
        fits.append((abs(_compute_correlation(change, _shift_periods(target, end))), end > 0))
    for start, end in product((lag + window for lag in peak_lags), peak_lags):
        if start < end:
            correlation = _compute_correlation(
                change, _shift_periods(target, end) - _shift_periods(target, start)
            )
            # The target's own window describes any strong predictor, so it proves no leak.
            fits.append((abs(correlation), start < window and end > 0 and (start, end) != (0, window)))
    correlation, is_overlap = max(fits, default=(0.0, False))
    return is_overlap and correlation > _MIN_IDENTITY_CORRELATION


def _shift_periods(grid: Floats, lag: int) -> Floats:
    """Return the grid whose row t is row t + `lag` of `grid`."""
    return pd.DataFrame(grid).shift(-lag).to_numpy()


def _standardize_entities(grid: Floats) -> Floats:
    """Center and scale each entity and clip outliers. Missing values become 0."""
    is_finite = np.isfinite(grid)
    values, counts = np.where(is_finite, grid, 0), is_finite.sum(axis=0)
    values = np.where(is_finite, values - values.sum(axis=0) / counts, 0)
    values = np.nan_to_num(values / (abs(values).sum(axis=0) / counts), posinf=0, neginf=0)
    limit = np.quantile(abs(values[is_finite]), _CLIP_QUANTILE) if is_finite.any() else 0.0
    clipped: Floats = values.clip(-limit, limit)
    return clipped


def _compute_correlation(first: Floats, second: Floats) -> float:
    """Return the pooled correlation within entities, or 0 if there are too few common values."""
    is_finite = np.isfinite(first) & np.isfinite(second)
    if is_finite.sum() - is_finite.any(axis=0).sum() < _MIN_OBSERVATIONS:
        return 0.0
    first, second = (_standardize_entities(np.where(is_finite, grid, np.nan)) for grid in (first, second))
    return float(np.nan_to_num((first * second).sum() / np.sqrt((first**2).sum() * (second**2).sum())))


def _compute_cross_correlation(first: Floats, second: Floats) -> tuple[Ints, Floats]:
    """Return the lags k up to half the length, and the correlation of `first[t]` with `second[t + k]`."""
    length = len(first)
    spectra = [np.fft.rfft(grid, 2 * length, axis=0) for grid in (first, second)]
    sums = np.fft.irfft((spectra[0].conj() * spectra[1]).sum(axis=1))
    lags = np.arange(-(length // 2), length // 2 + 1)
    norm = np.sqrt((first**2).sum() * (second**2).sum()) * (1 - abs(lags) / length)
    return lags, np.nan_to_num(sums[lags] / norm)
