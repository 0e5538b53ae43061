import numpy as np
import pandas as pd
import pytest

from skerry.coordinator.data.loading import load_dataset
from skerry.coordinator.data.settings import DataSettings, SplitSettings
from skerry.coordinator.formulas import fit_wff
from skerry.coordinator.holdout.permutation import permute_targets
from skerry.coordinator.holdout.walk_forward import build_splits, count_recurrence


def make_panel(targets):
    """Return a dataset with `targets` (periods, entities)."""
    period, entity = np.divmod(np.arange(np.size(targets)), np.shape(targets)[1])
    frame = pd.DataFrame({"t": period, "e": entity, "x": 0.0, "y": np.ravel(targets)})
    return load_dataset(DataSettings(frame=frame, target="y", period="t", entity="e"))


def test_permutation_preserves_periods_and_missing_targets():
    targets = np.arange(60.0).reshape(3, 20)
    targets[1, 4] = np.nan
    permuted = permute_targets(make_panel(targets), np.random.default_rng(0)).targets.reshape(3, 20)
    np.testing.assert_array_equal(np.sort(permuted), np.sort(targets))
    assert np.isnan(permuted[1, 4])
    assert (permuted != targets).mean() > 0.8


@pytest.mark.parametrize(("window", "first"), [("expanding", 0), ("rolling", 10)])
def test_final_split_ends_at_latest_target(window, first):
    dataset = make_panel(np.ones((40, 2)))
    main_split, folds = build_splits(dataset, SplitSettings(folds=2, window=window, horizon=3), 0)
    train, validation = dataset.periods[main_split.train], dataset.periods[main_split.validation]
    assert (len(folds), len(main_split.test), train[0], validation[-1]) == (2, 0, first, 39)
    assert validation[0] - train[-1] == 3


def test_recurrence_ignores_constants():
    X = np.random.default_rng(0).normal(size=(30, 3))
    formulas = ["mvlregress(max(x1, 0.1), x2);", "mvlregress(x3, max(x1, 0.4));"]
    actual = count_recurrence([fit_wff(formula, X, X.sum(axis=1)) for formula in formulas])
    assert [term["folds"] for term in actual["terms"]] == [[1, 2], [1], [2]]
    assert actual["features"][0] == {"name": "x1", "folds": [1, 2]}
