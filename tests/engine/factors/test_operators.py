import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from skerry.engine.panel_operators.registry import PANEL_OPERATORS


def apply_to_windows(function):
    return lambda x, d: x.rolling(d).apply(function, raw=True)


def mask_constant_windows(result, x, d):
    return result.where(x.rolling(d).max() > x.rolling(d).min())


def fit_trend(window):
    return stats.linregress(np.arange(len(window)), window)


def compute_exponential_mean(window):
    return pd.Series(window).ewm(span=len(window)).mean().iloc[-1]


ROLLING_ORACLES = {
    "delay": lambda x, d: x.shift(d),
    "delta": lambda x, d: x.diff(d),
    "ts_sum": lambda x, d: x.rolling(d).sum(),
    "ts_product": apply_to_windows(np.prod),
    "ts_mean": lambda x, d: x.rolling(d).mean(),
    "ts_min": lambda x, d: x.rolling(d).min(),
    "ts_max": lambda x, d: x.rolling(d).max(),
    "ts_median": lambda x, d: x.rolling(d).median(),
    "ts_std": lambda x, d: x.rolling(d).std(),
    "ts_skew": lambda x, d: mask_constant_windows(x.rolling(d).skew(), x, d),
    "ts_kurt": lambda x, d: mask_constant_windows(x.rolling(d).kurt(), x, d),
    "ts_zscore": lambda x, d: mask_constant_windows((x - x.rolling(d).mean()) / x.rolling(d).std(), x, d),
    "ts_rank": lambda x, d: x.rolling(d).rank(pct=True),
    "ts_argmin": apply_to_windows(lambda window: window.argmin() + 1),
    "ts_argmax": apply_to_windows(lambda window: window.argmax() + 1),
    "decay_linear": apply_to_windows(lambda window: np.average(window, weights=np.arange(len(window)) + 1)),
    "ts_ema": apply_to_windows(compute_exponential_mean),
}
TREND_ORACLES = {
    "ts_slope": lambda window: fit_trend(window).slope,
    "ts_rsquare": lambda window: fit_trend(window).rvalue ** 2 if np.ptp(window) else np.nan,
    "ts_residual": lambda window: window[-1] - np.polyval(fit_trend(window)[:2], len(window) - 1),
}


def write_formula(operator, window=7):
    operands = {"group": "close, sector", "row": "close > 50, close, volume"}.get(operator.scope)
    operands = operands or ", ".join(["close", "volume"][: operator.window_position])
    return (
        f"{operator.name}({operands}{f', {window}' * operator.has_window}{', 0.3' * operator.has_quantile})"
    )


@pytest.mark.parametrize("name", ROLLING_ORACLES)
def test_rolling_operator_matches_pandas(make_panel, name):
    for seed, window in enumerate((1, 2, 4, 9, 70, 71) if name != "ts_ema" else (1, 30)):
        panel = make_panel(seed)
        expected = panel.get_rows(ROLLING_ORACLES[name](panel.wide["close"], window))
        assert_allclose(panel.evaluate_formula(f"{name}(close, {window})"), expected, rtol=1e-7, atol=1e-6)


@pytest.mark.parametrize("name", TREND_ORACLES)
@pytest.mark.parametrize("window", [2, 11])
def test_trend_operator_matches_least_squares(make_panel, name, window):
    panel = make_panel(window, period_count=40, entity_count=5)
    expected = panel.get_rows(apply_to_windows(TREND_ORACLES[name])(panel.wide["close"], window))
    assert_allclose(panel.evaluate_formula(f"{name}(close, {window})"), expected, atol=1e-10)


@pytest.mark.parametrize("window", [1, 2, 3, 12])
def test_binary_and_quantile_operators_match_pandas(make_panel, window):
    panel = make_panel(window)
    x, y = panel.wide["close"], panel.wide["volume"]
    oracles = {
        f"ts_cov(close, volume, {window})": x.rolling(window).cov(y),
        f"ts_corr(close, volume, {window})": mask_constant_windows(x.rolling(window).corr(y), x, window),
        **{f"ts_quantile(close, {window}, {q})": x.rolling(window).quantile(q) for q in (0, 0.2, 0.85, 1)},
    }
    for formula, expected in oracles.items():
        assert_allclose(panel.evaluate_formula(formula), panel.get_rows(expected), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("entity_count", [1, 8, 130])
def test_cross_sectional_operators_match_pandas(make_panel, entity_count):
    panel = make_panel(entity_count, entity_count=max(entity_count, 2))
    if entity_count == 1:
        panel.wide["close"][1] = np.nan
    x, sectors = panel.wide["close"], panel.wide["sector"]
    stacked = x.stack()
    groups = stacked.groupby([stacked.index.get_level_values(0), sectors.stack().to_numpy()])
    oracles = {
        "rank(close)": x.rank(axis=1, pct=True),
        "rank(50 - close)": (50 - x).rank(axis=1, pct=True),
        "zscore(close)": x.sub(x.mean(axis=1), axis=0).div(x.std(axis=1), axis=0),
        "scale(close - 50)": (x - 50).div((x - 50).abs().sum(axis=1), axis=0),
        "group_demean(close, sector)": (stacked - groups.transform("mean")).unstack(),
        "group_rank(close, sector)": groups.rank(pct=True).unstack(),
    }
    for formula, expected in oracles.items():
        assert_allclose(panel.evaluate_formula(formula), panel.get_rows(expected), atol=1e-12)


def test_rank_separates_values_that_differ_in_their_last_bits(make_panel):
    panel, rng = make_panel(0, entity_count=300), np.random.default_rng(0)
    levels = rng.choice([-1.0, 0.0, -0.0, 1.0, 1.7e308, 5e-324], (70, 300))
    panel.wide["close"] = x = panel.wide["close"] * 0 + levels * (
        1 + rng.integers(40, size=(70, 300)) * 2.0**-52
    )
    assert_array_equal(panel.evaluate_formula("rank(close)"), panel.get_rows(x.rank(axis=1, pct=True)))


def test_constant_window_is_exact(make_panel):
    panel = make_panel(0)
    panel.wide["close"] = panel.wide["close"] * 0 + 0.1
    for formula in (
        "ts_std(close, 7)",
        "ts_mean(close, 7) - close",
        "decay_linear(close, 7) - close",
        "ts_slope(close, 7)",
    ):
        assert np.nanmax(np.abs(panel.evaluate_formula(formula))) == 0
    assert np.isnan(panel.evaluate_formula("ts_corr(close, volume, 7)")).all()


@pytest.mark.parametrize("operator", PANEL_OPERATORS, ids=lambda operator: operator.name)
def test_later_periods_do_not_change_earlier_values(make_panel, operator):
    panel, formula = make_panel(1), write_formula(operator)
    expected, is_earlier = panel.evaluate_formula(formula), panel.cells[0] < 40
    assert np.isfinite(expected[is_earlier]).any()
    for table in panel.wide.values():
        table.iloc[40:] *= np.random.default_rng(0).normal(size=table.iloc[40:].shape)
    assert_array_equal(panel.evaluate_formula(formula)[is_earlier], expected[is_earlier])
    panel.cells = tuple(indices[is_earlier] for indices in panel.cells)
    assert_array_equal(panel.evaluate_formula(formula), expected[is_earlier])


@pytest.mark.parametrize("operator", PANEL_OPERATORS, ids=lambda operator: operator.name)
@pytest.mark.parametrize("spike", [1e12, np.inf])
def test_spike_leaves_no_trace_after_its_window(make_panel, operator, spike):
    for period in (13, 14, 17):
        panel, formula = make_panel(2), write_formula(operator)
        expected, is_later = (
            panel.evaluate_formula(formula),
            panel.cells[0] > period + panel.parse_formula(formula).lookback,
        )
        panel.wide["close"].iloc[period, ::2] = spike
        assert_array_equal(panel.evaluate_formula(formula)[is_later], expected[is_later])


@pytest.mark.parametrize(
    "formula",
    [
        *(f"close {name} volume" for name in ("<", "<=", ">", ">=", "==", "!=", "and", "or")),
        *("0 and close", "1 or close", "close/0", "close - close", "close*0", "close/close", "max(1, close)"),
        *(
            "expt(close, 0)",
            "expt(1, close)",
            "signed_power(1, close)",
            "strict_power(close, 0)",
            "where(close, 1, 1)",
        ),
    ],
)
def test_missing_operand_gives_missing_result(make_panel, formula):
    panel = make_panel(3)
    panel.wide["volume"] = panel.wide["volume"].fillna(1.0)
    assert_array_equal(
        np.isnan(panel.evaluate_formula(formula)), np.isnan(panel.get_rows(panel.wide["close"]))
    )


def test_where_needs_only_the_chosen_branch(make_panel):
    panel = make_panel(4)
    x, y = panel.wide["close"], panel.wide["volume"]
    expected = y.where(x > 50, x.shift(30)).where(x.notna())
    assert_array_equal(
        panel.evaluate_formula("where(close > 50, volume, delay(close, 30))"), panel.get_rows(expected)
    )


def test_constant_operand_does_not_count_absent_entities(make_panel):
    panel = make_panel(5)
    row_counts = np.bincount(panel.cells[0])[panel.cells[0]]
    assert_allclose(panel.evaluate_formula("scale(3)"), 1 / row_counts)
