import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
import sympy
from scipy.stats import rankdata
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from skerry import Ranker, Regressor, SkerryError, arc_fitness, fit_wff, load
from skerry.coordinator.cluster.factory import open_pool

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.uniform(-3, 3, (200, 3)), columns=["a", "b", "c"])
Y = X.a * X.b + RNG.normal(0, 0.3, 200)
WEEKS = np.arange(200) % 10
KINDS = ["gsgp", "hybrid", "slim", "reg", "mvl", "svm", "pgm", "frm", "open"]


def make_estimator(estimator_class=Regressor, **parameters):
    return estimator_class(**{"generations": 3, "random_state": 0} | parameters)


def load_exported_predict(model):
    exec(model.to_python(), module := {})
    return module["predict"]


@parametrize_with_checks([Regressor(generations=2), Ranker(generations=1)])
def test_sklearn_estimator_checks(estimator, check):
    check(estimator)


def test_grid_search_over_pipeline_with_numpy_parameters():
    pipeline = make_pipeline(StandardScaler(), make_estimator(random_state=np.int64(1), n_jobs=np.int64(1)))
    grid = {
        "regressor__max_size": np.array([2, 20]),
        "regressor__generations": np.arange(2, 3),
        "regressor__validation": np.array([0.25], np.float32),
        "regressor__islands": [[{"kind": "mvl", "population": np.int32(6)}]],
    }
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, Y)
    assert search.best_params_["regressor__max_size"] == 20
    assert search.score(X, Y) > 0.9


def test_periods_are_routed_through_cross_validation():
    with sklearn.config_context(enable_metadata_routing=True):
        ranker = make_estimator(Ranker).set_fit_request(periods=True).set_score_request(periods=True)
        scores = cross_val_score(ranker, X, Y, cv=GroupKFold(2), params={"periods": WEEKS, "groups": WEEKS})
    assert scores.min() > 0.9


def test_pickle_has_results_and_no_data():
    rows = np.random.default_rng(1).normal(size=(20_000, 5))
    estimator = make_estimator(islands=["hybrid"], population=10).fit(rows, rows[:, 0] ** 2)
    copy = pickle.loads(content := pickle.dumps(estimator))
    assert len(content) < 30_000
    np.testing.assert_array_equal(copy.predict(rows), estimator.predict(rows))
    assert copy.front_ == estimator.front_
    assert copy.history_.equals(estimator.history_)


def test_refit_clears_cached_results():
    regressor = make_estimator(islands=["mvl"])
    with pytest.raises(NotFittedError):
        regressor.history_  # noqa: B018
    assert len(regressor.fit(X, Y).history_) == 3
    assert len(regressor.set_params(generations=2).fit(X, Y).history_) == 2
    assert not hasattr(clone(regressor), "model_")


@pytest.mark.parametrize("kind", ["frm", "pgm"])
def test_period_label_types(kind):
    days = pd.date_range("2023-12-15", periods=10, freq="7D")[WEEKS]
    forms = [
        WEEKS,
        days,
        days.strftime("%m/%d/%Y"),
        [f"week {week + 5}" for week in WEEKS],
        pd.Categorical(days),
    ]
    rankers = [make_estimator(Ranker, islands=[kind], population=6).fit(X, Y, periods) for periods in forms]
    expected = rankers[0].predict(X, WEEKS)
    for ranker, periods in zip(rankers, forms, strict=True):
        np.testing.assert_array_equal(ranker.predict(X, periods), expected)
        assert ranker.score(X, Y, periods) == pytest.approx(arc_fitness(expected, Y, WEEKS).geometric_mean)


def test_ranker_score_skips_missing_targets():
    ranker, has_target = make_estimator(Ranker).fit(X, Y, WEEKS), np.arange(200) > 20
    assert ranker.score(X, Y.where(has_target), WEEKS) == pytest.approx(
        ranker.score(X[has_target], Y[has_target], WEEKS[has_target])
    )


@pytest.mark.parametrize("kind", KINDS)
def test_reported_errors_match_predictions_and_exports(kind):
    x = X[["a"]]
    y = 1000 * x.a + np.sin(x.a)
    estimator = make_estimator(islands=[kind], population=6, validation=0).fit(x, y)
    for point in estimator.front_:
        assert np.mean((point.model.predict(x) - y) ** 2) == pytest.approx(point.train, rel=1e-6, abs=1e-12)
    np.testing.assert_allclose(load_exported_predict(estimator.model_)(x), estimator.predict(x), rtol=1e-8)
    np.testing.assert_allclose(
        fit_wff(str(estimator.model_), x, y).predict(x), estimator.predict(x), rtol=1e-8
    )


@pytest.mark.parametrize("y", [1e-4 * X.a * X.b, 1e9 + X.a], ids=["tiny", "offset"])
def test_tiny_and_offset_targets_are_recovered_and_exported(y):
    model = make_estimator(generations=10).fit(X, y).model_
    printed = fit_wff(f"t = {model.formula};", X, y).predict(X)
    symbolic = sympy.lambdify(sympy.symbols("a b c"), model.to_sympy())(*X.to_numpy().T)
    for values in (model.predict(X), printed, load_exported_predict(model)(X), symbolic):
        np.testing.assert_allclose(values, y, rtol=0, atol=1e-6 * y.std())
        np.testing.assert_array_equal(rankdata(values), rankdata(y))


def test_similar_and_reserved_column_names_stay_distinct(tmp_path):
    names = ["book value", "book_value", "N", "lambda", "P/E", "sin", "größe"]
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(200, 7)), columns=names)
    y = table @ np.arange(1.0, 8)
    make_estimator(generations=10).fit(table, y).model_.save(tmp_path / "model.json")
    model = load(tmp_path / "model.json")
    for values in (
        model.predict(table),
        load_exported_predict(model)(table),
        fit_wff(str(model), table, y).predict(table),
    ):
        np.testing.assert_allclose(values, y, atol=1e-6)


def test_columns_are_matched_by_name():
    estimator = make_estimator().fit(X, Y)
    np.testing.assert_array_equal(
        estimator.predict(X[["c", "b", "a"]].assign(note="text")), estimator.predict(X)
    )
    with pytest.raises(SkerryError, match="'b'"):
        estimator.predict(X[["a", "c"]])


def test_input_layouts_give_same_model_and_are_not_modified():
    integers, y = (10 * X.to_numpy()).round(), Y.to_numpy().copy()
    read_only = integers.copy()
    read_only.flags.writeable = False
    expected = make_estimator().fit(integers.copy(), y).model_
    for features in (
        read_only,
        integers.astype(int),
        np.asfortranarray(integers),
        integers.tolist(),
        pd.DataFrame(integers),
    ):
        assert make_estimator().fit(features, y).model_ == expected
        np.testing.assert_array_equal(features, integers)
    np.testing.assert_array_equal(y, Y)
    assert (
        make_estimator().fit(X.a, Y).predict(X.a).tolist()
        == make_estimator().fit(X[["a"]], Y).predict(X[["a"]]).tolist()
    )


@pytest.mark.parametrize("kind", [None, *KINDS])
def test_no_model_exceeds_max_size(kind):
    estimator = make_estimator(islands=kind and [kind], population=6, max_size=7).fit(X, Y)
    assert max([estimator.model_.size, *(point.model.size for point in estimator.front_)]) <= 7


@pytest.mark.parametrize("kind", KINDS)
def test_zero_constant_and_duplicate_columns_give_valid_champion(kind):
    table = X.assign(steps=np.sign(X.a.round()), one=1.0, duplicate=X.a)
    estimator = make_estimator(
        islands=[kind], population=6, primitives=["log", "/", "+", "*"], validation=0
    ).fit(table, Y)
    errors = [np.mean((point.model.predict(table) - Y) ** 2) for point in estimator.front_]
    assert min(errors) == pytest.approx(estimator.history_.best.min())  # The best of any generation is kept.


@pytest.mark.parametrize("kind", [None, "reg", "hybrid", "pgm"])
def test_ranking_preserves_sign(kind):
    estimator = make_estimator(Ranker, islands=kind and [kind]).fit(X, -X.a, WEEKS)
    assert arc_fitness(estimator.predict(X, WEEKS), -X.a, WEEKS).order.min() > 0.95


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({"islands": ["gspg"]}, (X, Y), "did you mean 'gsgp'"),
        ({"generations": 0}, (X, Y), "generations"),
        ({"validation": 1.5}, (X, Y), "validation"),
        ({"n_jobs": 0}, (X, Y), "n_jobs"),
        ({"n_jobs": "all"}, (X, Y), "n_jobs"),
        ({"random_state": -1}, (X, Y), "random_state"),
        ({"callback": 3}, (X, Y), "callback"),
        ({"formulas": ["a +"]}, (X, Y), "position 4"),
        ({}, (X, Y[:10]), "200 rows"),
        ({}, (X, X), "1d array"),
        ({}, (X, ["up"] * 200), "y must"),
        ({}, (X.assign(ticker="IBM"), Y), "'ticker' must hold numbers"),
        ({}, (X.a.to_numpy(), Y), "Reshape your data"),
        ({}, (X[:1], Y[:1]), "too few rows"),
    ],
)
def test_invalid_arguments(parameters, arguments, message):
    with pytest.raises(SkerryError, match=message):
        make_estimator(**parameters).fit(*arguments)


@pytest.mark.parametrize(
    ("response", "stops"), [(True, True), (np.True_, True), (np.False_, False), (7, False)]
)
def test_callback_stops_on_true_boolean(response, stops):
    assert (make_estimator(generations=10, callback=lambda _: response).fit(X, Y).generations_ < 10) == stops


def test_interrupted_fit_retains_best_model():
    def interrupt(_):
        raise KeyboardInterrupt

    regressor = make_estimator(generations=50, callback=interrupt)
    with pytest.raises(KeyboardInterrupt):
        regressor.fit(X, Y)
    assert regressor.model_ == make_estimator(generations=regressor.generations_).fit(X, Y).model_


@pytest.mark.parametrize(("n_jobs", "expected"), [(None, 1), (3, 3), (-1, None), (-2, 7), (-20, 1)])
def test_negative_n_jobs_leaves_cpus_free(n_jobs, expected, monkeypatch):
    worker_counts = []

    def open_inline_pool(workers, inline, prepare):
        worker_counts.append(workers)
        return open_pool(inline=True, prepare=prepare)

    monkeypatch.setattr("skerry.coordinator.cluster.ray_backend.local.count_usable_cores", lambda: 8)
    monkeypatch.setattr("skerry.coordinator.estimators.open_pool", open_inline_pool)
    make_estimator(generations=1, n_jobs=n_jobs).fit(X, Y)
    assert worker_counts == [expected]


def test_regressor_score_skips_missing_targets():
    regressor, has_target, weights = make_estimator().fit(X, Y), np.arange(200) > 20, np.arange(200.0)
    expected = r2_score(Y[has_target], regressor.predict(X[has_target]), sample_weight=weights[has_target])
    for target in (
        Y.where(has_target),
        Y.astype("Float64").where(has_target),
        np.ma.array(Y, mask=~has_target),
    ):
        assert regressor.score(X, target, weights) == pytest.approx(expected)
