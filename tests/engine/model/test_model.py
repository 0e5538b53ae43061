"""The model: prediction, output bounds and storage."""

import json
import pickle
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from skerry import SkerryError, fit_wff, load
from skerry.engine.expressions.expression import make_variable
from skerry.engine.model import serialization
from skerry.engine.model.graph import Graph
from skerry.engine.nodes import BlendNode, WeightedSumNode
from skerry.engine.panel.periods import Periods

STATEMENTS = [
    "regress a/b;",
    "mvlregress(a, log(b));",
    "svmregress(a, b);",
    "pgmregress(a, b);",
    "frmregress(a, xtime);",
]
STATEMENTS += ["svmregress(a, b, a*b, sin(a), sin(b), cos(a), cos(b));"]


@pytest.fixture
def table(rng):
    return pd.DataFrame(rng.normal(size=(120, 3)), columns=["a", "b", "y"])


@pytest.fixture
def model(table):
    return fit_wff("mvlregress(a, 1/b);", table[["a", "b"]], table.y)


def test_size_counts_tokens_and_coefficients(model):
    assert model.size == 1 + 3 + 3


def test_flattening_preserves_values(rng):
    a, b, c = map(make_variable, range(3))
    graph = Graph(
        (
            WeightedSumNode(inputs=(a, b), weights=(1, 0.5), intercept=1),
            BlendNode(inputs=(c, 0, a)),
            WeightedSumNode(inputs=(1, b), weights=(2, 3), intercept=-1),
            WeightedSumNode(inputs=(2, b), weights=(0.5, 1), intercept=4),
        )
    )
    columns = x, y, z = rng.normal(size=(3, 9))
    assert len(graph.flatten_sums().nodes) == 3
    for form in (graph, graph.flatten_sums()):
        expected = z * (1 + x + y / 2) + (1 - z) * x + 2.5 * y + 3.5
        np.testing.assert_allclose(form.evaluate(columns, Periods.from_labels(None, 9)), expected)


@pytest.mark.parametrize("text", STATEMENTS)
def test_predictions_are_finite(text, table, rng):
    model = fit_wff(text.replace("xtime", "exp(b)"), table[["a", "b"]], table.y)
    values = [0, 1e-320, 1, 1e154, -1e300, 1.7e308, -1.7e308, np.inf, np.nan]
    assert np.isfinite(model.predict(rng.choice(values, (500, 2)))).all()


def test_linear_and_exact_models_extrapolate(rng):
    x = np.linspace(0, 1, 50)
    noisy = 3 * x + rng.normal(0, 1e-3, 50)
    assert fit_wff("regress x1;", x, 3 * x).predict([10]) == pytest.approx(30)
    assert fit_wff("regress abs(x1);", x, noisy).predict([10]) == pytest.approx(30, rel=1e-3)
    assert fit_wff("regress 1/(x1 - 0.5);", x, 1 / (x - 0.5)).predict([0.5 + 2**-30]) == pytest.approx(2**30)


def test_columns_match_by_name_and_missing_values_are_imputed(model, table):
    expected = model.predict(table[["a", "b"]].to_numpy())
    np.testing.assert_array_equal(model.predict(table[["y", "b", "a"]]), expected)
    np.testing.assert_array_equal(model.predict(table.to_dict("list")), expected)
    missing = pd.DataFrame({"a": pd.array([None], "Float64"), "b": [np.inf]})
    assert model.predict(missing) == model.predict(table.median().to_frame().T)
    assert model.predict(table[:0]).shape == (0,)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"a": [1]}, "missing: 'b'"),
        ({"a": [1], "b": [1, 2]}, "differ in length"),
        ({"a": ["one"], "b": [1]}, "must hold numbers"),
        (np.ones((4, 3)), r"\(rows, 2\)"),
    ],
)
def test_invalid_predict_input_is_refused(model, rows, message):
    with pytest.raises(SkerryError, match=message):
        model.predict(rows)


@pytest.mark.parametrize("text", ["pgmregress(x1, x2);", "frmregress(x1, x2);"])
def test_period_predictions_do_not_depend_on_other_periods(text, rng):
    X, periods = rng.normal(size=(80_000, 2)), rng.integers(9, size=80_000)
    model = fit_wff(text, X[:900], X[:900, 0], periods[:900])
    predictions = model.predict(X, periods)
    for rows in (periods == period for period in range(9)):
        np.testing.assert_array_equal(model.predict(X[rows], periods[rows]), predictions[rows])
    with pytest.raises(SkerryError, match="pass periods"):
        model.predict(X)


@pytest.mark.parametrize("periods", [None, np.arange(120) % 4], ids=["table", "panel"])
@pytest.mark.parametrize("text", STATEMENTS)
def test_save_and_pickle_round_trip(text, periods, table, tmp_path):
    model = fit_wff(text, table[["a", "b"]], table.y, periods)
    model.save(tmp_path / "model.json")
    assert load(tmp_path / "model.json") == model == pickle.loads(pickle.dumps(model))
    assert [path.name for path in tmp_path.iterdir()] == ["model.json"]


def test_new_process_predicts_equal_values(model, tmp_path):
    model.save(tmp_path / "model.json")
    script = "import skerry, sys; print(skerry.load(sys.argv[1]).predict([[0.3, 0.7]]).tolist())"
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model.json"])
    assert json.loads(printed) == model.predict([[0.3, 0.7]]).tolist()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 3', '"version": 4', "upgrade Skerry"),
        ("skerry-model", "other", "not a Skerry model"),
        ("{", "", "not a Skerry model"),
        ('"$0"', '"$2"', "beyond column_names"),
        ('"$0"', '"$0 +"', "operators and operands do not match"),
        ('"$0"', '"$0 open"', "'open' is not an operator"),
        ('"$0"', '"' + "$0 " * 201 + "+ " * 200 + '"', "limit of 200"),
        ('"$0"', '"$0' + " sin" * 50_000 + '"', "limit of 50,000"),
        ('"$0"', "0", "only those before it"),
        ('"$0",', "", "do not fit together"),
        ('"b"', '"a"', "must be distinct"),
        ('"b"', f'"{"b" * 1001}"', "limit of 1,000"),
        ('"period_labels": []', '"period_labels": [1.0]', "is not xtime"),
    ],
    ids=lambda text: text[:16],
)
def test_damaged_file_is_refused(model, tmp_path, old, new, message):
    (path := tmp_path / "model.json").write_text(
        serialization.encode_model(model).decode().replace(old, new, 1)
    )
    with pytest.raises(SkerryError, match=message):
        load(path)


def test_file_errors_name_the_cause(model, tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(serialization.MAX_MODEL_BYTES + 1)
    with pytest.raises(SkerryError, match="larger than a model file may be"):
        load(tmp_path / "huge.json")
    with pytest.raises(SkerryError, match="cannot read"):
        load(tmp_path / "absent.json")
    with pytest.raises(SkerryError, match="cannot write"):
        model.save(tmp_path / "huge.json" / "model.json")
    with pytest.raises(SkerryError, match="cannot be saved"):
        replace(model, column_names=("a", "b" * 1001)).save(tmp_path / "model.json")


@pytest.mark.parametrize("target", ["parser", "loader"])
def test_fuzzer_finds_no_crash(target):
    fuzz = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "fuzz.py"))["run_fuzzer"]
    counts = fuzz(target, cases=300, seed=0)
    assert counts["accepted"] > 10
    assert counts["refused"] > 100
