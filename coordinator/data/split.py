"""Training, validation and test splits. Boundaries never depend on the values of test rows."""

from dataclasses import dataclass
from datetime import date
from itertools import pairwise

import numpy as np
import pandas as pd

from skerry.coordinator.data.dataset import Dataset
from skerry.coordinator.data.io.date_parsing import parse_compact_dates
from skerry.coordinator.data.overlap import HistorySample, estimate_target_window
from skerry.coordinator.data.settings import SplitSettings
from skerry.engine.arrays import Array, Ints
from skerry.engine.errors import SkerryError

MIN_TRAINING_ROWS = 4


@dataclass(frozen=True, eq=False)
class Split:
    """Ascending row indices of a dataset. Rows in a gap and rows without a target are in no set."""

    train: Ints
    validation: Ints
    test: Ints
    horizon: int = 1  # the periods that a target spans


def resolve_horizon(dataset: Dataset, settings: SplitSettings) -> int:
    """Return `settings.horizon`, or else the horizon of a prepared file, or else 1."""
    stored_horizon = dataset.horizon or 1
    if settings.horizon is not None and settings.horizon < stored_horizon:
        raise SkerryError(
            f"horizon is {settings.horizon}, but the file was prepared with a target {stored_horizon} "
            "periods ahead; unset horizon, or prepare the file again"
        )
    return settings.horizon or stored_horizon


def measure_lookahead(dataset: Dataset, settings: SplitSettings, train_rows: Ints) -> int:
    """Return the periods until a target is known: its horizon or its measured overlap, plus its delay.

    Raises SkerryError if the targets of `train_rows` overlap, take both signs as returns do, and have no
    stated horizon. A level, such as a rolling volatility, may look back instead, and is accepted.
    """
    if dataset.periods is None:
        return 1
    horizon = resolve_horizon(dataset, settings)
    target = HistorySample(dataset, train_rows).build_grid(dataset.targets)
    window = estimate_target_window(target)
    if window > horizon and settings.horizon is None and (target < 0).any() and (target > 0).any():
        raise SkerryError(
            f"each value of the target {dataset.target!r} spans {window} periods and overlaps the next ones, "
            f"but the horizon is {horizon}; set horizon = {window}, or set horizon = {horizon} if the "
            "overlapping part is already known in the row's period"
        )
    return max(horizon, window) + dataset.delay_periods


def split_rows(dataset: Dataset, settings: SplitSettings, seed: int) -> Split:
    """Split in time order, or by a seeded shuffle where there are no dates. Dependent rows stay together."""
    if dataset.periods is not None:
        start = _find_test_start(dataset, settings)
        return _split_periods(
            dataset, settings, 0, start, _count_periods(dataset) if _has_test_set(settings) else start
        )
    if settings.test_from is not None or resolve_horizon(dataset, settings) > 1:
        raise SkerryError("test_from and horizon count periods: set period to the column that holds them")
    groups = dataset.split_groups
    unit_count = groups.count if groups else len(dataset.targets)
    order = (
        np.arange(unit_count)
        if dataset.is_chronological
        else np.random.default_rng(seed).permutation(unit_count)
    )
    test_start = unit_count - _compute_part_size(unit_count, settings.test)
    validation_start = test_start - _compute_part_size(test_start, settings.validation)
    parts = np.split(order, [validation_start, test_start])
    rows = [np.flatnonzero(np.isin(groups.indices, part)) if groups else np.sort(part) for part in parts]
    return _build_split(dataset, settings, rows)


def split_walk_forward(dataset: Dataset, settings: SplitSettings) -> list[Split]:
    """Return folds that partition the test periods of `split_rows`, each trained on earlier ones."""
    if dataset.periods is None or not _has_test_set(settings):
        raise SkerryError("walk-forward folds need a period column and a test share above 0")
    start, fold_count = _find_test_start(dataset, settings), max(settings.folds, 1)
    test_period_count = max(_find_targets_end(dataset) - start, 0)
    if test_period_count < fold_count:
        raise SkerryError(
            f"too few periods: {fold_count} folds need a test period each, but there are {test_period_count}"
        )
    boundaries = [start + test_period_count * fold // fold_count for fold in range(fold_count + 1)]
    is_rolling = settings.window == "rolling"
    return [
        _split_periods(dataset, settings, (fold_start - start) * is_rolling, fold_start, fold_stop)
        for fold_start, fold_stop in pairwise(boundaries)
    ]


def _split_periods(
    dataset: Dataset, settings: SplitSettings, train_start: int, test_start: int, test_stop: int
) -> Split:
    """Return the split that trains from period `train_start` and tests on [`test_start`, `test_stop`)."""
    assert dataset.periods is not None
    gap = resolve_horizon(dataset, settings) + dataset.delay_periods - 1
    validation_stop = test_start - gap if _has_test_set(settings) else test_start
    validation_start = validation_stop - _compute_part_size(
        validation_stop - train_start, settings.validation
    )
    spans = [
        (train_start, validation_start - gap if settings.validation else validation_stop),
        (validation_start, validation_stop),
        (test_start, test_stop),
    ]
    return _build_split(
        dataset, settings, [np.arange(*np.searchsorted(dataset.periods, span)) for span in spans]
    )


def _find_test_start(dataset: Dataset, settings: SplitSettings) -> int:
    assert dataset.period_labels is not None
    if settings.test_from is not None:
        return _find_period_index(settings.test_from, dataset.period_labels)
    if not settings.test:
        return _find_targets_end(dataset)
    # A prepared file ends with periods that have no target.
    period_count = _count_periods(dataset) - (dataset.horizon or 0) - dataset.delay_periods
    return period_count - _compute_part_size(period_count, settings.test)


def _find_period_index(test_from: float | date | str, labels: Array) -> int:
    """Return the index of the first of `labels` at or after `test_from`."""
    try:
        if labels.dtype.kind == "U":
            index = labels.tolist().index(str(test_from))
        elif labels.dtype.kind != "M" and not isinstance(test_from, date):
            index = np.searchsorted(labels, float(test_from))
        elif (days := labels if labels.dtype.kind == "M" else parse_compact_dates(labels)) is not None:
            index = np.searchsorted(days, pd.to_datetime(str(test_from), format="ISO8601").to_datetime64())
        else:
            index = 0
    except ValueError:
        index = 0
    if not 0 < index < len(labels):
        raise SkerryError(
            f"test_from is {test_from}, but must be a period after {labels[0]} and up to {labels[-1]}"
        )
    return int(index)


def _build_split(dataset: Dataset, settings: SplitSettings, parts: list[Ints]) -> Split:
    """Return the `Split` of `parts` without missing targets. Raise SkerryError if a set is too small."""
    train, validation, test = (rows[~np.isnan(dataset.targets[rows])] for rows in parts)
    lacks_part = (settings.validation and not validation.size) or (_has_test_set(settings) and not test.size)
    if train.size >= MIN_TRAINING_ROWS and not lacks_part:
        return Split(train, validation, test, resolve_horizon(dataset, settings))
    message = f"too few rows: {np.count_nonzero(~np.isnan(dataset.targets))} with a target"
    if dataset.periods is not None:
        message = message.replace("rows", "rows or periods")
        message += f", in {_count_periods(dataset)} periods at horizon {resolve_horizon(dataset, settings)},"
    raise SkerryError(
        f"{message} leave {train.size} for training (at least {MIN_TRAINING_ROWS} are needed), "
        f"{validation.size} for validation and {test.size} for the test; add data, or change the split"
    )


def _has_test_set(settings: SplitSettings) -> bool:
    return settings.test > 0 or settings.test_from is not None


def _count_periods(dataset: Dataset) -> int:
    return 1 if dataset.period_labels is None else len(dataset.period_labels)


def _find_targets_end(dataset: Dataset) -> int:
    assert dataset.periods is not None
    return int(dataset.periods[~np.isnan(dataset.targets)].max(initial=-1)) + 1


def _compute_part_size(count: int, fraction: float) -> int:
    return max(1, round(count * fraction)) if fraction else 0
