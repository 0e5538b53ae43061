import numpy as np
import pandas as pd
import pytest

from skerry import SkerryError, fit_wff

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(120, 3)), columns=["a", "b", "t1"])
Y = X.a * X.b + RNG.normal(size=120)
WEEKS = np.arange(120) // 20
DAYS = pd.date_range("2024-01-12", periods=9, freq="7D")


def test_statement_coefficients_are_fitted():
    model = fit_wff("mvlregress(x1, sin(x2));", X.to_numpy(), 1 + 2 * X.a - 3 * np.sin(X.b))
    assert (model.graph.root.intercept, *model.graph.root.weights) == pytest.approx((1, 2, -3))
    assert (str(model), model.size, model.features) == ("mvlregress(x1, sin(x2));", 6, ["x1", "x2"])


@pytest.mark.parametrize("periods", [None, WEEKS], ids=["table", "panel"])
@pytest.mark.parametrize(
    "text",
    [
        "a/b",
        "mvlregress(a, a, -b, 2, t1*xtime);",
        "svmregress();",
        "pgmregress(a, b);",
        "frmregress(a, log(t1));",
        "u = a*t1; v = svmregress(u, b); w = 0.25 + v - 3*u;",
        "g = avg(1, tanh(a)); s = 2*g + b; m = g*s + (1 - g)*t1;",
    ],
)
def test_printed_model_refits_to_equal_values(text, periods):
    model = fit_wff(text, X, Y, periods)
    np.testing.assert_array_equal(
        fit_wff(str(model), X, Y, periods).predict(X, periods), model.predict(X, periods)
    )
    np.testing.assert_allclose(
        fit_wff(model.formula, X, Y, periods).predict(X, periods), model.predict(X, periods)
    )


def test_assignments_keep_their_coefficients():
    model = fit_wff("unused = b; u = square(a); v = 0.25 - 0.5*u;", X, Y)
    np.testing.assert_allclose(model.predict(X[["a"]]), 0.25 - 0.5 * X.a**2)


def test_periods_select_ranking_objective_by_default():
    y = X.a + 100 * X.a.groupby(WEEKS).transform("mean")
    assert fit_wff("a", X, y, WEEKS).graph.root.weights == pytest.approx([1])
    assert fit_wff("a", X, y, WEEKS, objective="mse").graph.root.weights == pytest.approx(
        np.polyfit(X.a, y, 1)[:1]
    )


@pytest.mark.parametrize(
    ("labels", "later"),
    [
        (pd.Index(np.arange(9) * 10 + 2000), 8),
        (DAYS, 8),
        (DAYS.tz_localize("Asia/Tokyo"), 8),
        (DAYS.strftime("%Y-%m-%d"), 8),
        (pd.Index(DAYS.date), 8),
        (pd.period_range("2024-01", periods=9, freq="M"), 8),
        (pd.period_range("2023Q3", periods=9, freq="Q").astype(str), 8),
        (pd.date_range("2020-12-04", periods=9, freq="7D").strftime("%G-W%V"), 8),
        (pd.Index([f"week {number}" for number in range(7, 16)]), 8),
    ],
    ids=["numbers", "dates", "zoned", "iso", "date objects", "months", "quarters", "weeks", "counted"],
)
def test_xtime_is_period_index(labels, later):
    model = fit_wff("xtime", X, WEEKS, labels[WEEKS], objective="mse")
    np.testing.assert_allclose(model.predict(X[:3], labels[[4, 0, 8]]), [4, 0, later], atol=1e-9)
    exec(model.to_python(), module := {})
    np.testing.assert_allclose(module["predict"](X[:3], labels[[4, 0, 8]]), [4, 0, later], atol=1e-9)


def test_xtime_column_supplies_periods():
    table = X.assign(xtime=WEEKS)
    np.testing.assert_allclose(
        fit_wff("xtime", table, WEEKS, WEEKS, objective="mse").predict(table), WEEKS, atol=1e-9
    )


def test_missing_values_become_training_median():
    model = fit_wff("x1", [1, 2, np.nan, 9, 1000], [1, 2, 2, 9, np.nan])
    assert model.predict([np.nan, 4]).tolist() == pytest.approx([2, 4])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"formula": "exp(1000*a)"}, r"exp\(1000\*a\) is not finite"),
        ({"formula": "u = exp(1000*a);"}, "formula is not finite"),
        ({"formula": None}, "must be text"),
        ({"y": Y[:5]}, "120 rows"),
        ({"y": Y * np.nan}, "too few rows"),
        ({"y": Y * 1e200}, "rescale"),
        ({"objective": "r2"}, "arc, mse, mae"),
        ({"c": np.nan}, "c must be above 0"),
    ],
)
def test_invalid_arguments_are_refused(changes, message):
    with pytest.raises(SkerryError, match=message):
        fit_wff(**{"formula": "a", "X": X, "y": Y} | changes)
