from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import rankdata, zscore
from sklearn.svm import SVR

from skerry.engine.expressions.expression import make_variable
from skerry.engine.language.assignments import parse_statement
from skerry.engine.language.formatter import format_statement
from skerry.engine.panel.periods import Periods
from skerry.engine.regressions.fit_context import FitContext
from skerry.engine.regressions.registry import GRAMMARS

LABELS = np.repeat(np.arange(6), [300, 1, 2, 157, 340, 200])


def fit_and_predict(grammar, values, targets, labels=None, **settings):
    periods = Periods.from_labels(labels, len(targets))
    terms = [make_variable(column) for column in range(len(values))]
    node = GRAMMARS[grammar].fit(terms, values, FitContext(targets, periods, **settings))
    return node, node.combine_inputs(values, periods)


def predict_least_squares(values, targets):
    design = np.c_[np.ones(len(targets)), values.T]
    return design @ np.linalg.lstsq(design, targets)[0]


def apply_per_period(function, values, labels):
    return np.concatenate([function(values[..., labels == label]) for label in np.unique(labels)], axis=-1)


@pytest.mark.parametrize(
    ("scales", "offsets"),
    [
        ([1, 1, 1], [0, 0, 0]),
        ([1e200, 1e-200, 1], [0, 0, 0]),
        ([1e-290, 1e290, 1e10], [0, 0, 0]),
        ([1, 1, 1], [1e7, -1e5, 0]),
    ],
)
def test_least_squares_at_any_scale(rng, scales, offsets):
    values = rng.normal(size=(3, 200))
    targets = [1, -2, 0.5] @ values + rng.normal(size=200)
    predictions = fit_and_predict("mvl", values * np.c_[scales] + np.c_[offsets], targets)[1]
    np.testing.assert_allclose(predictions, predict_least_squares(values, targets), atol=1e-7)


def test_collinear_terms_share_their_weight(rng):
    a, b = rng.normal(size=(2, 100))
    node, predictions = fit_and_predict("mvl", np.array([a, a, np.full(100, 0.1), b]), 3 + 2 * a - b)
    assert (*node.weights, node.intercept) == pytest.approx((1, 1, 0, -1, 3))
    targets = rng.normal(size=100)
    predictions = fit_and_predict("mvl", np.array([a, b, a + b, 3 * a - b]), targets)[1]
    np.testing.assert_allclose(predictions, predict_least_squares(np.array([a, b]), targets), atol=1e-12)


@pytest.mark.parametrize("gap", [1e-3, 1e-5, 1e-6])
def test_nearly_collinear_terms_are_resolved(rng, gap):
    a, b = rng.normal(size=(2, 500))
    np.testing.assert_allclose(fit_and_predict("mvl", np.array([a, a + gap * b]), b)[1], b, atol=1e-8)


def test_more_terms_than_rows(rng):
    targets = rng.normal(size=5)
    np.testing.assert_allclose(
        fit_and_predict("mvl", rng.normal(size=(12, 5)), targets)[1], targets, atol=1e-10
    )


def test_demeaned_fit_ignores_period_means(rng):
    market = rng.normal(size=6)[LABELS]
    values = np.array([rng.normal(size=1000) + market, market])
    node, _ = fit_and_predict("mvl", values, 2 * values[0] - 50 * market, LABELS, is_period_demeaned=True)
    assert node.weights == pytest.approx((2, 0), abs=1e-9)


@pytest.mark.parametrize(
    ("term_count", "degrees_of_freedom"), [(1, 30), (3, 30), (6, 30), (2, 3), (7, 30), (9, 5)]
)
@pytest.mark.parametrize("settings", [{}, {"svm_c": 0.2, "svm_epsilon": 0.4}])
def test_svm_matches_scikit_learn(rng, term_count, degrees_of_freedom, settings):
    values = rng.standard_t(degrees_of_freedom, (term_count, 150)) * 40 + 7
    test_values = rng.normal(size=(term_count, 300)) * 20
    targets = 100 + 5 * np.sin(values[0] / 40) * values[-1] / 40 + rng.standard_t(degrees_of_freedom, 150)
    node, _ = fit_and_predict("svm", values, targets, **settings)
    c, epsilon = settings.get("svm_c", 1), settings.get("svm_epsilon", 0.1)
    reference = SVR(kernel="poly", gamma=1 / term_count, coef0=1, C=c, epsilon=epsilon, tol=1e-6)
    reference.fit(zscore(values.T), zscore(targets))
    expected = (
        reference.predict((test_values.T - values.mean(axis=1)) / values.std(axis=1)) * targets.std()
        + targets.mean()
    )
    assert node.kind == ("svm" if term_count <= 6 else "svm-dual")
    actual = node.combine_inputs(test_values, Periods.from_labels(None, 300))
    np.testing.assert_allclose(actual, expected, atol=0.01 * targets.std())
    np.testing.assert_array_equal(
        node.combine_inputs(test_values[:, 259:260], Periods.from_labels(None, 1)), actual[259:260]
    )


@pytest.mark.parametrize("term_count", [2, 8])
def test_svm_accepts_constant_terms_and_targets(rng, term_count):
    values = np.vstack([rng.normal(size=100), np.full((term_count - 1, 100), 3.0)])
    assert abs(fit_and_predict("svm", values, values[0])[1] - values[0]).mean() < 0.11
    np.testing.assert_allclose(fit_and_predict("svm", values, np.full(100, 4.0))[1], 4, atol=1e-6)


def test_svm_is_no_worse_than_constant_with_outliers(rng):
    values = rng.standard_cauchy((4, 3000)) ** 3
    targets = np.tanh(values[0]) + rng.normal(size=3000)
    assert (
        abs(fit_and_predict("svm", values, targets)[1] - targets).mean()
        <= abs(targets - targets.mean()).mean() * 1.001
    )


@pytest.mark.parametrize(
    ("term_count", "shape"),
    [(1, [(1, 100)]), (2, [(2, 10)]), (3, [(3, 5)]), (4, [(4, 3)]), (5, [(3, 5), (2, 10)])],
)
@pytest.mark.parametrize("labels", [None, LABELS], ids=["table", "panel"])
@pytest.mark.parametrize("decimals", [0, 9])
def test_pgm_predicts_shrunk_cell_mean(rng, term_count, shape, labels, decimals):
    values, targets = rng.normal(size=(term_count, 1000)).round(decimals), rng.normal(size=1000)
    node, predictions = fit_and_predict("pgm", values, targets, labels)
    assert [(grid.terms, grid.bins) for grid in node.grids] == shape
    percentiles = apply_per_period(
        lambda block: (rankdata(block, axis=1) - 0.5) / block.shape[1], values, LABELS * (labels is not None)
    )
    expected = []
    for block, (count, bins) in zip(np.split(percentiles, [shape[0][0]]), shape, strict=False):
        cells = bins ** np.arange(count) @ np.floor(block * bins + 1e-9)
        is_same_cell = cells[:, None] == cells
        expected.append((is_same_cell @ targets + 2 * targets.mean()) / (is_same_cell.sum(axis=1) + 2))
    np.testing.assert_allclose(predictions, np.mean(expected, axis=0), atol=1e-12)


def test_frm_is_least_squares_on_z_scores_within_periods(rng):
    values, targets = rng.normal(size=(3, 1000)) * (1 + LABELS) + LABELS, rng.normal(size=1000)
    scaled = apply_per_period(
        lambda block: zscore(block, axis=1) if block.shape[1] > 1 else 0 * block, values, LABELS
    )
    np.testing.assert_allclose(
        fit_and_predict("frm", values, targets, LABELS)[1], predict_least_squares(scaled, targets), atol=1e-12
    )


@pytest.mark.parametrize("grammar", GRAMMARS)
def test_fit_without_periods_predicts_rows_independently(rng, grammar):
    values = rng.normal(size=(1 if GRAMMARS[grammar].is_single_term else 2, 200))
    node, predictions = fit_and_predict(grammar, values, rng.normal(size=200))
    assert not node.needs_periods
    assert [
        node.combine_inputs(values[:, [row]], Periods.from_labels(None, 1))[0] for row in range(200)
    ] == predictions.tolist()


@pytest.mark.parametrize("grammar", GRAMMARS)
def test_statement_round_trip(grammar):
    statement = parse_statement(format_statement(grammar, ["b"]), ["a", "b"])
    assert (statement.grammar, statement.terms) == (grammar, (make_variable(1),))


@pytest.mark.parametrize(
    ("grammar", "fields", "message"),
    [
        ("mvl", {"weights": (1.0,)}, "weights has length 1, expected 2"),
        ("frm", {"means": (1.0,)}, "means has length 1, expected 0 or 2"),
        ("frm", {"inputs": ()}, "inputs is empty"),
        ("svm", {"weights": (1.0,)}, "weights has length 1, expected 10"),
        ("svm", {"deviations": (1.0, 0.0)}, "deviations must be positive, not 0.0"),
        ("pgm", {"edges": ((0.0,), (0.0,))}, r"edges\[0\] has length 1, expected 2"),
        ("pgm", {"edges": ((0.0, 1.0), (1.0, 0.0))}, r"edges\[1\] is not in ascending order"),
    ],
)
def test_invalid_node_error_names_field(rng, grammar, fields, message):
    node, _ = fit_and_predict(grammar, rng.normal(size=(2, 80)), rng.normal(size=80))
    with pytest.raises(ValueError, match=message):
        replace(node, **fields)
