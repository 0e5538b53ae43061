from dataclasses import replace
from datetime import date

import numpy as np
import pytest

from skerry.coordinator.data.conversion import from_arrays
from skerry.coordinator.data.settings import SplitSettings
from skerry.coordinator.data.split import split_rows, split_walk_forward
from skerry.engine.errors import SkerryError


@pytest.fixture
def dataset(panel):
    return from_arrays(panel[["a", "b"]], panel["y"], panel["date"])


def get_period_ranges(dataset, split):
    parts = (dataset.periods[rows] for rows in (split.train, split.validation, split.test))
    return [(part[0], part[-1]) if part.size else None for part in parts]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [(0, 23), (24, 29), (30, 39)]),
        ({"horizon": 3}, [(0, 19), (22, 27), (30, 39)]),
        ({"horizon": 3, "validation": 0}, [(0, 27), None, (30, 39)]),
        ({"horizon": 3, "test": 0}, [(0, 29), (32, 39), None]),
        ({"test": 0, "validation": 0}, [(0, 39), None, None]),
        ({"test_from": date(2021, 9, 1)}, [(0, 15), (16, 19), (20, 39)]),
        ({"test_from": "2021-09-30"}, [(0, 15), (16, 19), (20, 39)]),
    ],
)
def test_periods_split_in_time_order_with_gaps(dataset, options, expected):
    assert get_period_ranges(dataset, split_rows(dataset, SplitSettings(**options), 0)) == expected


def test_missing_test_targets_do_not_move_boundaries(dataset):
    with_missing = replace(dataset, targets=np.where(dataset.periods > 33, np.nan, dataset.targets))
    assert get_period_ranges(with_missing, split_rows(with_missing, SplitSettings(), 0)) == [
        (0, 23),
        (24, 29),
        (30, 33),
    ]


def test_series_splits_in_time_order():
    series = from_arrays(np.arange(20), np.arange(20), np.arange(2000, 2020))
    assert split_rows(series, SplitSettings(), 0).test.tolist() == [15, 16, 17, 18, 19]
    assert split_rows(series, SplitSettings(test_from=2018), 0).test.tolist() == [18, 19]


def test_table_without_periods_is_shuffled_by_seed():
    table = from_arrays(np.arange(10), np.arange(10))
    first, repeated, other = (split_rows(table, SplitSettings(test=0), seed) for seed in (1, 1, 2))
    assert (len(first.train), len(first.validation), len(first.test)) == (8, 2, 0)
    assert sorted([*first.train, *first.validation]) == list(range(10))
    assert first.train.tolist() == sorted(repeated.train) != other.train.tolist()


@pytest.mark.parametrize(("window", "train_starts"), [("expanding", [0, 0, 0]), ("rolling", [0, 3, 6])])
def test_folds_partition_test_periods(dataset, window, train_starts):
    folds = [
        get_period_ranges(dataset, fold)
        for fold in split_walk_forward(dataset, SplitSettings(folds=3, horizon=3, window=window))
    ]
    assert [test for _, _, test in folds] == [(30, 32), (33, 35), (36, 39)]
    assert [train[0] for train, _, _ in folds] == train_starts
    assert all(
        train[1] + 3 == validation[0] and validation[1] + 3 == test[0] for train, validation, test in folds
    )


def test_invalid_split_error_messages(dataset):
    for data, options, message in [
        (from_arrays([1, 2, 3], [1, 2, 3]), {}, "too few rows: 3"),
        (from_arrays([1], [1]), {}, "too few rows: 1 "),
        (from_arrays(range(9), range(9)), {"horizon": 2}, "set period"),
        (dataset, {"horizon": 50}, "40 periods at horizon 50"),
        (dataset, {"test_from": "2030-01-01"}, "up to 2023-04-30"),
        (dataset, {"test_from": "soon"}, "test_from is soon"),
        (replace(dataset, horizon=4), {"horizon": 2}, "target 4 periods ahead"),
    ]:
        with pytest.raises(SkerryError, match=message):
            split_rows(data, SplitSettings(**options), 0)
    with pytest.raises(SkerryError, match="11 folds"):
        split_walk_forward(dataset, SplitSettings(folds=11))
