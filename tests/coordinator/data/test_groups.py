from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from skerry.coordinator.data.conversion import from_arrays
from skerry.coordinator.data.loading import load_dataset
from skerry.coordinator.data.settings import DataSettings, SplitSettings
from skerry.coordinator.data.split import split_rows
from skerry.engine.errors import SkerryError


def make_noise(row_count):
    return pd.DataFrame(np.random.default_rng(0).normal(size=(row_count, 3)), columns=["a", "b", "y"])


def load_table(frame, **options):
    return load_dataset(DataSettings(frame=frame, target="y", **options))


def collect_parts(dataset, labels):
    """Return the set of `labels` in the training, validation and test rows."""
    split = split_rows(dataset, SplitSettings(), 0)
    return [set(np.asarray(labels)[rows]) for rows in (split.train, split.validation, split.test)]


@pytest.mark.parametrize("kind", ["copies", "few copies", "row ID", "replicates", "entity", "arrays"])
def test_dependent_rows_stay_in_one_part(kind):
    count = 20 if kind == "few copies" else 100
    labels = np.tile(np.arange(count), 3)
    copies = make_noise(count).iloc[labels].reset_index(drop=True)
    match kind:
        case "row ID":
            dataset = load_table(copies.assign(id=copies.index + 1))
        case "replicates":
            dataset = load_table(copies.assign(y=make_noise(300)["y"]))
        case "entity":
            dataset = load_table(make_noise(300).assign(subject=labels), entity="subject")
        case "arrays":
            dataset = from_arrays(copies[["a", "b"]], copies["y"])
        case _:
            dataset = load_table(copies)
    assert [len(part) for part in collect_parts(dataset, labels)] == [0.6 * count, 0.15 * count, 0.25 * count]


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("when", pd.date_range("2020-01-03", periods=60, freq="7D")),
        ("when", pd.date_range("2020-01-03", periods=60, freq="7D").strftime("%Y-%m-%d")),
        ("trade_date", pd.date_range("2020-01-03", periods=60).strftime("%Y%m%d").astype(int)),
        ("week", np.arange(60)),
    ],
)
def test_repeating_dates_are_split_in_time_order(name, labels):
    indices = np.random.default_rng(0).permutation(600) % 60
    dataset = load_table(make_noise(600).assign(**{name: np.asarray(labels)[indices]}))
    assert collect_parts(dataset, indices) == [set(range(36)), set(range(36, 45)), set(range(45, 60))]


def test_independent_rows_are_not_grouped():
    table, indices = make_noise(400), np.arange(400)
    for frame in (
        table.assign(month=indices % 12, sample=[f"S{index % 50}" for index in indices]),
        table.assign(date=pd.date_range("2020-01-01", periods=400)),
        table.assign(date=pd.Timestamp("2020-01-01")),
        table.assign(a=indices % 5, b=indices % 4),
        (table > 0).astype(float),
    ):
        assert load_table(frame).groups is None


def test_too_few_groups_split_by_row():
    x = np.arange(60.0) % 3
    split = split_rows(from_arrays(x, x**2), SplitSettings(test=0), 0)
    assert (len(split.train), len(split.validation)) == (48, 12)


@pytest.mark.parametrize("repeat_count", [1, 30])
def test_series_with_conflicting_dates_is_rejected(repeat_count):
    days = np.r_[np.arange(100), 40 + np.arange(repeat_count)]
    with pytest.raises(SkerryError, match="period 40 has 2 rows"):
        load_table(make_noise(len(days)).assign(day=days), period="day")


def test_panel_may_start_with_one_entity():
    days, stocks = np.r_[np.arange(60), np.arange(60, 100).repeat(5)], np.r_[np.zeros(60), np.arange(200) % 5]
    assert not load_table(
        make_noise(260).assign(day=days, stock=stocks), period="day", entity="stock"
    ).is_series


def test_delay_widens_gaps_and_changes_digest():
    series = from_arrays(np.arange(100), np.arange(100), np.arange(100))
    delayed = replace(series, horizon=3, delay_periods=1)
    split = split_rows(delayed, SplitSettings(), 0)
    assert (split.validation[0] - split.train[-1], split.test[0] - split.validation[-1]) == (4, 4)
    assert delayed.digest != replace(series, horizon=3).digest
