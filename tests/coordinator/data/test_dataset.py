import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from skerry.coordinator.data.conversion import from_arrays
from skerry.coordinator.data.loading import load_dataset
from skerry.coordinator.data.settings import DataSettings
from skerry.engine.errors import SkerryError


def load_panel(frame, **options):
    return load_dataset(
        DataSettings(frame=frame, **{"target": "y", "period": "date", "entity": "ticker", **options})
    )


def test_settings_import_without_pandas():
    code = "import sys, skerry.coordinator.data.settings; assert 'pandas' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_model_dump_excludes_frame(panel):
    assert "frame" not in DataSettings(frame=panel).model_dump()


@pytest.mark.parametrize("entity", ["ticker", None])
def test_dataset_is_independent_of_row_order(panel, entity):
    expected = load_panel(panel, entity=entity)
    for rows in (panel[::-1], panel.sample(frac=1, random_state=0)):
        dataset = load_panel(rows, entity=entity)
        assert dataset.digest == expected.digest
        assert dataset.columns.flags.c_contiguous
        np.testing.assert_array_equal(dataset.targets[dataset.input_rows], rows["y"])
        np.testing.assert_array_equal(dataset.columns[1], rows["b"].iloc[dataset.source_rows])
    assert load_panel(panel.assign(a=panel["a"] + 1e-9), entity=entity).digest != expected.digest


@pytest.mark.parametrize("entity", ["ticker", None])
def test_later_values_do_not_affect_earlier_rows(panel, entity):
    panel["constant"], panel["missing"] = 1.0, np.nan
    changed = panel.copy()
    changed.loc[180:, ["a", "y", "constant", "missing"]] = np.random.default_rng(0).normal(size=(60, 4))
    original, modified = load_panel(panel, entity=entity), load_panel(changed, entity=entity)
    assert original.feature_names == modified.feature_names == ("a", "b", "constant", "missing")
    np.testing.assert_array_equal(original.columns[:, :180], modified.columns[:, :180])


def test_exact_duplicates_are_dropped_and_counted(panel):
    dataset = load_panel(pd.concat([panel, panel.iloc[[7, 7]]]))
    assert dataset.digest == load_panel(panel).digest
    assert dataset.input_rows[-2:].tolist() == [7, 7]
    assert "rows dropped as exact repeats: 2" in dataset.notes


def test_series_with_duplicate_row_is_series(panel):
    assert load_panel(pd.concat([panel[::6], panel[:1]]), entity=None).is_series


def test_conflict_error_names_rows(panel):
    with pytest.raises(SkerryError, match="rows 8 and 241 are both B in 2020-02-29"):
        load_panel(pd.concat([panel, panel.iloc[[7]].assign(a=0.0)]))


def test_non_finite_values_become_nan_and_outliers_are_preserved(panel):
    panel.loc[:2, "a"] = [np.nan, np.inf, 1e30]
    panel.loc[0, "y"] = -np.inf
    dataset = load_panel(panel)
    np.testing.assert_array_equal(dataset.columns[0, :3], [np.nan, np.nan, 1e30])
    assert np.isnan(dataset.targets[0])
    assert panel.loc[1, "a"] == np.inf


def test_feature_selection(panel):
    panel["sector"], panel["Unnamed: 0"] = "energy", range(240)
    dataset = load_panel(panel, target=" Y ", exclude=["A"], xtime=True)
    assert (dataset.feature_names, dataset.target) == (("b", "xtime"), "y")
    assert dataset.columns[1, -1] == 39
    assert "excluded as text or dates: 'sector'" in dataset.notes
    listed = load_panel(panel, features=["B", "a"])
    assert listed.feature_names == ("b", "a")


@pytest.mark.parametrize(
    "labels",
    [
        ["9", "10", "11"],
        ["week 9", "week 10", "week 11"],
        ["Q4 2010", "Q1 2011", "Q2 2011"],
        ["2010-W52", "2011-W2", "2011-W10"],
        ["Dec 2010", "Jan 2011", "Apr 2011"],
        ["12/31/2010", "1/7/2011", "10/3/2011"],
        pd.Categorical(["low", "mid", "high"], ["low", "mid", "high"], ordered=True),
        pd.period_range("2010Q4", periods=3, freq="Q"),
        pd.date_range("2011-01-01", periods=3, tz="Asia/Tokyo"),
        pd.date_range("2011-01-01", periods=3).date,
    ],
)
def test_periods_are_in_time_order(labels):
    dataset = from_arrays([[3], [2], [1]], [3, 2, 1], labels[::-1])
    assert dataset.targets.tolist() == [1, 2, 3]
    assert dataset.periods.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"target": None}, "set target"),
        ({}, {"period": "dat"}, r"no column 'dat' \(period\); did you mean 'date'"),
        ({}, {"features": ["a", "y"]}, "cannot also be a feature"),
        ({}, {"exclude": ["a", "b"]}, "no numeric column"),
        ({}, {"entity": "date"}, "different columns"),
        ({}, {"xtime": True, "period": None}, "needs a period"),
        ({"A ": 1}, {"exclude": ["A"]}, "use the exact name"),
        ({"y": "up"}, {}, "must hold numbers"),
        ({"y": np.nan}, {}, "missing in every row"),
        ({"a": ["1.5"] * 239 + ["oops"]}, {}, "'oops' in row 240"),
        ({"date": ["spring", "autumn"] * 120}, {}, "cannot be sorted by time"),
        ({"date": ["2020-01-31"] * 239 + ["2020-02-31"]}, {}, "'2020-02-31' is not a date"),
        ({"ticker": ["A", None] * 120}, {}, "missing a value in row 2 and 119 more"),
    ],
)
def test_invalid_input_error_messages(panel, change, options, message):
    with pytest.raises(SkerryError, match=message):
        load_panel(panel.assign(**change), **options)


def test_array_types_give_identical_datasets():
    X, y = np.arange(12).reshape(6, 2), np.arange(6.0)
    X.flags.writeable = False
    expected = from_arrays(X, y)
    assert expected.feature_names == ("x1", "x2")
    assert not np.shares_memory(expected.targets, y)
    for features in (X.tolist(), np.asfortranarray(X), pd.DataFrame(X, index=list("fedcba")).astype("Int64")):
        assert from_arrays(features, pd.Series(y)).digest == expected.digest
    assert from_arrays(pd.Series(y, name="size"), y).feature_names == ("size",)
    with pytest.raises(SkerryError, match="X has 6 rows, but y"):
        from_arrays(X, y[1:])


def test_panel_with_metadata_of_release_0_2_5_loads(panel, tmp_path):
    panel.attrs["skerry"] = {
        "target": "y",
        "period": "date",
        "entity": "ticker",
        "horizon": 2,
        "withheld": [],
    }
    panel.to_parquet(tmp_path / "panel.parquet")
    dataset = load_dataset(DataSettings(path=tmp_path / "panel.parquet"))
    assert (dataset.target, dataset.period, dataset.entity) == ("y", "date", "ticker")
    assert (dataset.horizon, dataset.delay_periods, dataset.target_unit) == (2, 0, "fraction")
