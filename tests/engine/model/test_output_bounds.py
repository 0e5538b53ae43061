"""Bounds apply only where a model needs them, and every printed and exported form includes them."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sympy

from skerry import Regressor, SkerryError, fit_wff, load
from skerry.coordinator.report.run_text import format_formula_lines
from skerry.engine.language.assignments import parse_statement
from skerry.engine.language.formatter import format_expression
from skerry.engine.model.graph import Graph
from skerry.engine.model.output_bounds import OutputBounds, fits_every_row
from skerry.engine.model.singularities import has_pole
from skerry.engine.nodes import WeightedSumNode
from skerry.engine.panel.panel import Panel

NAMES = ["a", "b", "c"]
KINDS = ["reg", "mvl", "svm", "pgm", "frm", "open", "gsgp", "hybrid", "slim"]
NUMPY_FUNCTIONS = {"min": np.minimum, "max": np.maximum}


@pytest.fixture
def training_data(rng):
    X = pd.DataFrame(rng.uniform(0.5, 2, (120, 3)), columns=NAMES)
    return X, X.a * X.b / X.c + rng.normal(0, 0.3, 120)


@pytest.fixture
def distant_rows(rng):
    """Magnitudes from 1e-4 to 1e3, of both signs."""
    return pd.DataFrame(10 ** rng.uniform(-4, 3, (200, 3)) * rng.choice([-1, 1], (200, 3)), columns=NAMES)


def make_graph(term):
    return Graph((WeightedSumNode(inputs=(term,), weights=(1.0,)),))


def evaluate_sympy(expression, table):
    with np.errstate(all="ignore"):
        return sympy.lambdify(sympy.symbols(NAMES), expression)(*table.to_numpy().T) + np.zeros(len(table))


def assert_forms_agree(model, X, y, rows):
    """Compare `predict` with each form. `X` and `y` are the data that `model` was fitted on."""
    expected = model.predict(rows)
    assert np.isfinite(expected).all()
    exec(model.to_python(), module := {})
    forms = {"python": module["predict"](rows), "str": fit_wff(str(model), X, y).predict(rows)}
    if ";" not in model.formula:
        forms["formula"] = fit_wff(f"t = {model.formula};", X, y).predict(rows)
    if model.graph.grammar != "pgm":
        forms["sympy"] = evaluate_sympy(model.to_sympy(), rows)
        plain = evaluate_sympy(model.to_sympy(plain=True), rows)
        forms["plain"] = np.where(np.isfinite(plain), plain, expected)  # It has no overflow protection.
    for name, actual in forms.items():
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-6, err_msg=f"{name}: {model}")
    if model.output_bounds.bounds:
        assert "min(max(" in format_formula_lines(model)[-1]
        assert model.graph.grammar == "pgm" or model.to_latex().startswith(r"\min")


@pytest.mark.parametrize("keyword", ["regress", "mvlregress", "svmregress", "pgmregress", "frmregress"])
def test_forms_agree_for_random_statements(keyword, make_random_expression, training_data, distant_rows):
    excluded = ("sign", "integer", "mod", "tan", "sin", "cos", "exp", "expt")  # Ill-conditioned if large.
    excluded += ("<", "<=", ">", ">=", "==", "!=", "and", "or")  # As divisors, exactly zero on many rows.
    for index in range(8):
        terms = [format_expression(make_random_expression(2, excluded), NAMES), "a/c" if index % 2 else "a*b"]
        text = f"regress {'*'.join(terms)};" if keyword == "regress" else f"{keyword}({', '.join(terms)});"
        assert_forms_agree(fit_wff(text, *training_data), *training_data, distant_rows)


@pytest.mark.parametrize("kind", KINDS)
def test_forms_agree_for_searched_models(kind, training_data, distant_rows):
    settings = {"population": 6, "generations": 2, "validation": 0, "primitives": ["+", "*", "/", "log"]}
    model = Regressor([kind], random_state=0, **settings).fit(*training_data).model_
    assert_forms_agree(model, *training_data, distant_rows)


def test_formula_evaluates_in_plain_numpy(training_data, distant_rows):
    model = fit_wff("mvlregress(a*b, 1/c);", *training_data)
    actual = eval(model.formula, NUMPY_FUNCTIONS | dict(distant_rows.items()))
    np.testing.assert_allclose(actual, model.predict(distant_rows))


def test_overflow_is_clipped_as_printed(training_data):
    model = fit_wff("regress exp(a)/c;", *training_data)
    rows = pd.DataFrame({"a": [1000.0, 50.0], "b": 1.0, "c": 1.0})
    assert np.ptp(model.predict(rows)) == 0
    assert_forms_agree(model, *training_data, rows)


@pytest.mark.parametrize(
    ("text", "expected"),
    [(text, True) for text in ("a/b", "tan(a)", "expt(a, -1)", "exp(-log(a))", "1/(1 + a)", "max(1/a, 0)")]
    + [(text, True) for text in ("1/exp(1/a)", "1/sin(a)", "b*square(1/a)", "1/(1 + a*b)", "expt(2, 1/a)")]
    + [(text, False) for text in ("a*b", "a/2", "a/(1 + b*b)", "a*log(b)", "exp(a)", "expt(a, 1.5)")]
    + [(text, False) for text in ("tanh(a/b)", "a/(1 + exp(b))", "a/exp(b)", "tan(sin(a))", "log(1/a)")]
    + [("min(max(1/a, -b), b)", False), ("1/(2 + cos(a))", False)],
)
def test_pole_detection(text, expected):
    assert has_pole(make_graph(parse_statement(text, NAMES).terms[0])) == expected


def test_small_search_result_without_pole_extrapolates(rng):
    X = rng.uniform(0, 2, (1000, 2))
    regressor = Regressor(generations=10, max_size=6, random_state=0).fit(
        X, X.prod(1) + rng.normal(0, 0.5, 1000)
    )
    assert regressor.predict([[10, 10]]) == pytest.approx(100, rel=0.1)


def test_pole_between_training_points_is_bounded(rng):
    x = np.linspace(-1, 1, 50)
    y = 1 / x + rng.normal(size=50)
    predictions = fit_wff("regress 1/x1;", x, y).predict([1e-9, -1e-9])
    assert predictions.tolist() == pytest.approx([y.max() + np.ptp(y), y.min() - np.ptp(y)], rel=0.01)


@pytest.mark.parametrize(("noise", "margin"), [(0.005, 1), (1.5, 0.05)])
def test_margin_shrinks_with_noise(rng, noise, margin):
    x = np.linspace(1, 2, 200)[:, None]
    y = 3 / x[:, 0] + rng.normal(0, noise, 200)
    model = fit_wff("regress 1/x1;", x, y)
    searched = replace(
        model, output_bounds=OutputBounds.fit(model.graph, Panel.from_arrays(x.T, y), uses_tight_bounds=True)
    )
    np.testing.assert_array_equal(searched.predict(x), model.predict(x))
    assert searched.predict([1e-6]) == pytest.approx(y.max() + margin * np.ptp(y), rel=0.01)


def test_bounded_statement_parses_as_seed_formula(training_data):
    model = fit_wff("regress a*b/c;", *training_data)
    assert parse_statement(str(model), NAMES).terms == model.graph.terms
    with pytest.raises(SkerryError, match="be the last"):
        fit_wff("t1 = regress a; t2 = min(max(t1, 0), 1); t3 = 2*t2;", *training_data)


def test_format_2_bounds_keep_their_values_and_are_printed(training_data, distant_rows, tmp_path):
    unbounded = fit_wff("mvlregress(a*b, cube(c));", *training_data)
    unbounded.save(path := tmp_path / "model.json")
    stored = json.loads(path.read_text()) | {"version": 2}
    del stored["model"]["schema"]
    spans = [[0, 0.5, 2.0], [2, 1.0, 3.0]]
    stored["model"]["guard"] = {"fallback": 1, "scores": [-1, 4], "spans": spans, "margin": 0.2, "trust": 0.5}
    path.write_text(json.dumps(stored))
    a, _, c = distant_rows.to_numpy().T
    margin = 0.2 + 0.5 * (abs(a - a.clip(0.5, 2)) / 1.5 + abs(c - c.clip(1, 3)) / 2)
    expected = unbounded.predict(distant_rows).clip(-1 - 5 * margin, 4 + 5 * margin)
    np.testing.assert_allclose(load(path).predict(distant_rows), expected)
    assert_forms_agree(load(path), *training_data, distant_rows)


def test_exactness_requires_every_row():
    x = np.logspace(0, 7, 100)
    assert fits_every_row((x + 50) * x, x**2 + 50 * x)
    assert not fits_every_row(x**2 + 50 * x + 10, x**2 + 50 * x)
    targets = np.sin(np.arange(1000.0))
    assert fits_every_row(targets, targets.round(6))
    assert not fits_every_row(targets + 0.01 * (np.arange(1000) == 5), targets)


@pytest.mark.parametrize(
    ("compute_target", "decades"),
    [
        (lambda x: x**4, 6),
        (lambda x: x**2 + 50 * x, 7),
        (lambda x: x**3 + 5 * x, 4),
        (lambda x: x**2 + 3 * np.sqrt(x), 5),
    ],
)
def test_search_fits_small_targets_beside_large_ones(compute_target, decades):
    X = np.logspace(0, decades, 100)[:, None]
    y = compute_target(X[:, 0])
    np.testing.assert_allclose(Regressor(generations=50, random_state=0).fit(X, y).predict(X), y, rtol=0.01)
