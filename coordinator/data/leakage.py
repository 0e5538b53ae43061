"""Detection of features that leak the target.

A feature or a pair of features leaks if a fit on it has a negligible error relative to a naive forecast.
That baseline separates a leak from a legitimate strong predictor: this week's close explains 99.9% of the
variance of next week's close, but no more than the previous target does.
"""

from collections.abc import Callable, Iterable
from heapq import nsmallest

import numpy as np

from skerry.coordinator.data.dataset import Dataset
from skerry.coordinator.data.overlap import HistorySample, find_overlapping_features
from skerry.engine.arrays import Array, Floats, Ints
from skerry.engine.errors import SkerryError

_LEAK_ERROR_RATIO = 0.02  # the error relative to the naive forecast below which a fit is a leak
_LEAD_PAIR_ERROR_RATIO = 0.5  # the same for a column and its lead, relative to the better of the two
_DEFAULT_NAIVE_ERROR = 0.015  # relative to the target's dispersion; used without entities
_MIN_ROWS = 20
_MIN_LEAD_MATCH_RATIO = 0.9
_TRIMMED_FIT_ITERATIONS = 3
_BLOCK_COUNT = 40  # blocks of consecutive rows, evenly spaced over the training rows
_BLOCK_SIZE = 100
_SCREENING_ROW_COUNT = 200
_SCREENING_BATCH_SIZE = 32  # columns in one matrix product
_CANDIDATE_PAIR_COUNT = 8  # pairs of each form that get a full fit

# A form fits the target on `f(a)` and `g(a) * h(b)`, and is the tuple (f, g, h). The forms cover
# sums, differences, products, ratios, growth by a rate and log returns, in any units.
type _Transform = Callable[[Floats], Floats]
type _Form = tuple[_Transform, _Transform, _Transform]
_FORMS: tuple[_Form, ...] = (
    (np.positive, np.ones_like, np.positive),
    (np.positive, np.positive, np.positive),
    (np.positive, np.positive, np.reciprocal),
    (np.log, np.ones_like, np.log),
)


def check_leaks(
    dataset: Dataset, train_rows: Ints, horizon: int | None = None, features: Iterable[int] | None = None
) -> None:
    """Raise SkerryError if `features` (default: all but `dataset.allowed_leaks`) leak on `train_rows`.

    Tables without periods are not checked, because an exact fit is the goal there.
    """
    features = range(len(dataset.feature_names)) if features is None else features
    checked = [feature for feature in features if dataset.feature_names[feature] not in dataset.allowed_leaks]
    if not checked or dataset.periods is None or len(train_rows) < _MIN_ROWS:
        return
    leaks = _find_leaking_features(dataset, train_rows, checked)
    reported = {feature for leak in leaks for feature in leak}
    remaining = [feature for feature in checked if feature not in reported]
    sample, horizon = HistorySample(dataset, train_rows), horizon or dataset.horizon or 1
    leaks += [(feature,) for feature in find_overlapping_features(dataset, sample, remaining, horizon)]
    if leaks:
        leaking_features = (
            " with ".join(repr(dataset.feature_names[feature]) for feature in leak) for leak in leaks
        )
        raise SkerryError(
            f"the target {dataset.target!r}, or a part of it, can be read off "
            f"{'; '.join(leaking_features)} on the training rows, which suggests a leak from the future. "
            "Exclude the columns that are unknown at prediction time, or list them under allow_leaks"
        )


def _find_leaking_features(dataset: Dataset, train_rows: Ints, features: list[int]) -> list[tuple[int, ...]]:
    """Return the single `features` and the pairs of them that determine the target of their own row."""
    assert dataset.periods is not None
    rows = _sample_row_blocks(train_rows)
    previous = _find_previous_rows(dataset, rows)
    columns, targets = dataset.columns[np.ix_(features, rows)], dataset.targets[rows]
    lagged = np.where(previous < 0, np.nan, dataset.columns[np.ix_(features, previous)])
    naive = np.where(previous < 0, np.nan, dataset.targets[previous])
    with np.errstate(all="ignore"):
        error_ratios = np.array([_compute_relative_error([column], targets, naive) for column in columns])
        is_single_leak = _find_monotonic_columns(
            columns, targets, naive, dataset.periods[rows] * (not dataset.is_series)
        )
        is_single_leak |= (error_ratios < _LEAK_ERROR_RATIO) | (columns == targets).all(1)
        # A smooth target, such as a population, is legitimately predictable from two lags.
        is_mean_reverting = (
            np.nansum(np.abs(targets - naive)) > np.abs(targets - np.median(targets))[~np.isnan(naive)].sum()
        )
        remaining, pairs = np.flatnonzero(~is_single_leak), set()
        for f, g, h in _FORMS:
            for a, b in remaining[_screen_pairs((f, g, h), columns[remaining], targets)]:
                is_lead_pair = _is_lead_of(lagged[a], columns[b]) or _is_lead_of(lagged[b], columns[a])
                limit = (
                    _LEAD_PAIR_ERROR_RATIO * min(error_ratios[a], error_ratios[b], 1)
                    if is_lead_pair and is_mean_reverting
                    else _LEAK_ERROR_RATIO
                )
                if (
                    _compute_relative_error([f(columns[a]), g(columns[a]) * h(columns[b])], targets, naive)
                    < limit
                ):
                    pairs.add((min(a, b), max(a, b)))
    singles: list[tuple[int, ...]] = [(features[a],) for a in np.flatnonzero(is_single_leak)]
    return singles + [(features[a], features[b]) for a, b in sorted(pairs)]


def _sample_row_blocks(rows: Ints) -> Ints:
    if len(rows) <= _BLOCK_COUNT * _BLOCK_SIZE:
        return rows
    starts = np.linspace(0, len(rows) - _BLOCK_SIZE, _BLOCK_COUNT).astype(np.int64)
    return rows.take(np.add.outer(starts, np.arange(_BLOCK_SIZE)).ravel())


def _find_previous_rows(dataset: Dataset, rows: Ints) -> Ints:
    """Return the index of the same entity's row one period before each of `rows`, or -1."""
    assert dataset.periods is not None
    if dataset.is_series:
        return rows - 1
    previous, periods = np.full(len(rows), -1), dataset.periods[rows]
    if dataset.entities is not None:
        for period in np.unique(periods[periods > 0]):
            start, stop = np.searchsorted(dataset.periods, [period - 1, period])
            entities = dataset.entities[rows[periods == period]]
            indices = np.minimum(start + np.searchsorted(dataset.entities[start:stop], entities), stop - 1)
            previous[periods == period] = np.where(dataset.entities[indices] == entities, indices, -1)
    return previous


def _is_lead_of(lagged: Floats, current: Floats) -> bool:
    """Return whether the previous period's values of one column, `lagged`, equal `current`."""
    valid_count = np.isfinite(lagged + current).sum()
    return bool(valid_count >= _MIN_ROWS and (lagged == current).sum() > _MIN_LEAD_MATCH_RATIO * valid_count)


def _find_monotonic_columns(columns: Floats, targets: Floats, naive: Floats, periods: Ints) -> Array:
    """Return a mask of the `columns` that order adjacent rows as `targets` does, or in reverse."""
    target_signs = np.where(
        (np.diff(periods) == 0) & (np.diff(targets) != 0), np.sign(np.diff(targets)), np.nan
    )

    def compute_discordance(values: Floats) -> tuple[Floats, Floats]:
        agreement = np.sign(np.diff(values)) * target_signs
        pair_counts = np.isfinite(agreement).sum(-1)
        return 1 - np.maximum((agreement > 0).sum(-1), (agreement < 0).sum(-1)) / pair_counts, pair_counts

    (discordance, pair_counts), (naive_discordance, _) = (
        compute_discordance(columns),
        compute_discordance(naive),
    )
    return np.asarray(
        (discordance < _LEAK_ERROR_RATIO / 4 * naive_discordance)
        & (pair_counts * naive_discordance >= _MIN_ROWS)
    )


def _compute_relative_error(terms: list[Floats], targets: Floats, naive: Floats) -> float:
    """Return the trimmed error of a robust linear fit on `terms`, relative to that of `naive`."""
    is_finite = np.isfinite(terms).all(0)
    if is_finite.sum() < _MIN_ROWS:
        return np.inf
    design, targets, change = (
        np.array(terms)[:, is_finite].T,
        targets[is_finite],
        (targets - naive)[is_finite],
    )
    design = np.column_stack(
        [np.ones(len(targets)), np.nan_to_num((design - design.mean(0)) / design.std(0), posinf=0, neginf=0)]
    )
    is_inlier = np.ones(len(targets), bool)
    for _ in range(_TRIMMED_FIT_ITERATIONS):
        errors = np.abs(
            targets - design @ np.linalg.lstsq(design.compress(is_inlier, 0), targets[is_inlier])[0]
        )
        is_inlier = errors <= np.sort(errors)[(len(errors) - 1) * 9 // 10]
    dispersion, change = _compute_trimmed_mae(targets - np.median(targets)), change[np.isfinite(change)]
    if len(change) < _MIN_ROWS:
        naive_error = _DEFAULT_NAIVE_ERROR * dispersion
    else:  # Remove the drift: a constant trend is as predictable as a constant level.
        naive_error = min(dispersion, _compute_trimmed_mae(change - np.median(change)))
    return _compute_trimmed_mae(errors) / naive_error if naive_error else np.inf


def _compute_trimmed_mae(errors: Floats) -> float:
    """Return the mean absolute value of `errors`, without the largest 10%."""
    return float(np.sort(np.abs(errors))[: len(errors) * 9 // 10].mean())


def _screen_pairs(form: _Form, columns: Floats, targets: Floats) -> Ints:
    """Return the ordered pairs of `columns` that fit best in `form` on a row sample, shape (pairs, 2)."""
    step = -(-len(targets) // _SCREENING_ROW_COUNT)
    columns, targets = columns[:, ::step], targets[::step] - targets.mean()
    f, g, h = (transform(columns) for transform in form)
    has_a, has_b = np.isfinite(f) & np.isfinite(g), np.isfinite(h)
    f, g, h = np.where(has_a, f, 0), np.where(has_a, g, 0), np.where(has_b, h, 0)
    if (has_b == has_b[:1]).all():  # With identical masks, broadcasting replaces most matrix products.
        has_b = has_b[:1]
    b_factors, best = (has_b.astype(float), h, h * h), list[tuple[float, int]]()
    for start in range(0, len(columns), _SCREENING_BATCH_SIZE):
        block = slice(start, start + _SCREENING_BATCH_SIZE)
        residual_ratios = _compute_residual_ratios(
            f[block], g[block], has_a[block].astype(float), *b_factors, targets
        )
        np.fill_diagonal(residual_ratios[:, start:], np.inf)
        improving_indices = np.flatnonzero(
            residual_ratios < (best[-1][0] if len(best) == _CANDIDATE_PAIR_COUNT else np.inf)
        )
        pairs = (start * len(columns) + improving_indices).tolist()
        best = nsmallest(
            _CANDIDATE_PAIR_COUNT, [*best, *zip(residual_ratios.flat[improving_indices], pairs, strict=True)]
        )
    return np.array([divmod(pair, len(columns)) for _, pair in best], np.int64).reshape(-1, 2)


def _compute_residual_ratios(
    f: Floats, g: Floats, has_a: Floats, has_b: Floats, h: Floats, hh: Floats, y: Floats
) -> Floats:
    """Return 1 - R² of y on u = f[a] and v = g[a] * h[b] for all a and b, over their common rows.

    Every sum over rows has one factor for a and one for b, so it is one matrix product.
    """
    count, u, v, total = has_a @ has_b.T, f @ has_b.T, g @ h.T, (has_a * y) @ has_b.T
    uu = (f * f) @ has_b.T - u * u / count
    vv = (g * g) @ hh.T - v * v / count
    uv = (f * g) @ h.T - u * v / count
    uy = (f * y) @ has_b.T - u * total / count
    vy = (g * y) @ h.T - v * total / count
    yy = (has_a * y * y) @ has_b.T - total * total / count
    determinant = uu * vv - uv * uv
    residual_ratios = 1 - (vv * uy * uy - 2 * uv * uy * vy + uu * vy * vy) / (determinant * yy)
    return np.where(
        (count >= _MIN_ROWS / 2) & (determinant > 1e-10 * uu * vv) & (residual_ratios > -1e-3),
        residual_ratios,
        np.inf,
    )
