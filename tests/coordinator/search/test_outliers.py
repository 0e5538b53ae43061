"""An isolated outlier in the target neither hides the signal nor gets a term of its own."""

import logging

import numpy as np
import pandas as pd
import pytest

import skerry
from skerry.coordinator.data.conversion import from_arrays
from skerry.coordinator.data.split import Split
from skerry.coordinator.search.outliers import find_target_outliers

RNG = np.random.default_rng(0)
X, TEST_FEATURES = RNG.normal(size=(500, 3)), RNG.normal(size=(2000, 3))
NOISE = RNG.normal(0, 0.5, 500)


def true_function(columns):
    return 2 * columns[:, 0] + columns[:, 1] ** 2


def inject_outliers(values, targets=true_function(X) + NOISE):  # noqa: B008
    changed = targets.copy()
    changed[list(values)] = list(values.values())
    return changed


def find_outliers(targets, validation=range(300, 400)):
    train = np.setdiff1d(np.arange(400), validation)
    return find_target_outliers(
        from_arrays(X, targets, None), Split(train, np.array(validation), np.arange(400, 500))
    )


@pytest.mark.parametrize(
    ("targets", "rows"),
    [
        (inject_outliers({}), ()),
        (inject_outliers({7: 300}), (7,)),
        (inject_outliers({7: 9999, 8: -60, 350: 9999}), (7, 8, 350)),
        (inject_outliers({450: 300}), ()),
        (inject_outliers(dict.fromkeys(range(4), 300)), ()),
        (inject_outliers({7: 1}, np.zeros(500)), ()),
        (inject_outliers({X[:400, 0].argmax(): 300}), (X[:400, 0].argmax(),)),
    ],
    ids=["clean", "one", "three", "a test row", "a regime", "a rare event", "the maximum of a feature"],
)
def test_excluded_rows(targets, rows):
    assert find_outliers(targets) == rows


def test_only_validation_row_is_not_excluded():
    assert find_outliers(inject_outliers({7: 300}), validation=[7]) == ()


@pytest.mark.parametrize("objective", ["mse", "mae"])
@pytest.mark.parametrize("seed", range(3))
def test_outlier_does_not_affect_model(objective, seed):
    regressor = skerry.Regressor(objective=objective, generations=15, random_state=seed).fit(
        X, inject_outliers({7: 300})
    )
    assert regressor.outliers_.tolist() == [7]
    assert np.mean((regressor.predict(TEST_FEATURES) - true_function(TEST_FEATURES)) ** 2) < 0.1
    assert regressor.predict(X[7:8]) < 20


def test_predicted_outlier_is_readmitted():
    columns = X.copy()
    columns[7] = 0.1, 5.5, 0
    targets = inject_outliers({8: 9999}, true_function(columns) + NOISE)
    regressor = skerry.Regressor(generations=15, max_size=6, random_state=0).fit(columns, targets)
    assert regressor.outliers_.tolist() == [7, 8]
    assert regressor.predict(columns[7:8]) == pytest.approx(30.5, abs=1)


ROWS = np.arange(500)


@pytest.mark.parametrize(
    ("features", "event_rows"),
    [
        ([ROWS == 7], [7]),
        ([np.isin(ROWS, [7, 350])], [7, 350]),
        ([np.where(np.isin(ROWS, [7, 8, 350]), 5, 2 * (ROWS % 6))], [7, 8, 350]),
        ([ROWS < 23, (ROWS >= 20) & (ROWS < 45)], [20, 21, 22]),
        ([], np.argsort(X[:400, 2])[-3:].tolist()),
    ],
    ids=["one event", "two events", "category code", "conjunction", "threshold"],
)
def test_rows_explained_by_features_are_not_excluded(features, event_rows):
    dataset = from_arrays(np.column_stack([X, *features]), inject_outliers(dict.fromkeys(event_rows, 300)))
    assert find_target_outliers(dataset, Split(ROWS[:300], ROWS[300:400], ROWS[400:])) == ()


def test_random_outliers_are_rarely_retained():
    rng = np.random.default_rng(1)
    samples = [sorted(rng.choice(400, 1 + trial % 3, replace=False).tolist()) for trial in range(150)]
    assert (
        sum(find_outliers(inject_outliers(dict.fromkeys(rows, 300))) != tuple(rows) for rows in samples) <= 8
    )


@pytest.mark.parametrize("event_rows", [[7], [7, 350], [100, 200, 300]])
@pytest.mark.parametrize("seed", range(3))
def test_rare_event_is_learned(event_rows, seed):
    event = np.isin(ROWS, event_rows)
    targets = true_function(X) + NOISE + 80 * event
    if len(event_rows) < 3:
        targets[9] = 9999
    regressor = skerry.Regressor(generations=15, random_state=seed).fit(np.column_stack([X, event]), targets)
    assert regressor.predict([[0, 0, 0, 1], [0, 0, 0, 0]]) == pytest.approx([80, 0], abs=2)


def test_explicit_islands_and_rankers_use_every_row():
    y = inject_outliers({7: 300})
    assert not len(skerry.Regressor(["mvl"], generations=1).fit(X, y).outliers_)
    assert not len(skerry.Ranker(generations=1).fit(X, y, periods=np.arange(500) // 20).outliers_)


def test_run_reports_outlier_includes_it_in_metrics_and_resumes(tmp_path, caplog):
    caplog.set_level(logging.INFO, "skerry")
    table = pd.DataFrame(X, columns=list("abc")).assign(y=inject_outliers({7: 300}))
    config = {"data": {"frame": table, "target": "y"}, "split": {"test": 0}, "search": {"generations": 10}}
    expected = skerry.run(config, inline=True, report=False)
    skerry.run(config, tmp_path, inline=True, report=False, callback=lambda _: True)
    resumed = skerry.run(config, tmp_path, inline=True, report=False)
    assert resumed.model == expected.model
    assert resumed.summary["notes"][-1].endswith("far from all others: 300")
    assert resumed.summary["notes"][-1] in caplog.text
    for part, rows in pd.read_parquet(tmp_path / "predictions.parquet").groupby("split"):
        assert resumed.summary[part]["mse"] == pytest.approx(np.mean((rows.estimate - rows.score) ** 2))
