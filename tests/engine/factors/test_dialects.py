import numpy as np
import pytest

from skerry import SkerryError
from skerry.engine.expressions.expression import from_postfix, to_postfix
from skerry.engine.expressions.simplification import simplify_expression
from skerry.engine.language.formatter import format_expression


@pytest.fixture
def panel(make_panel):
    return make_panel(0)


@pytest.mark.parametrize(
    ("dialect", "formula", "expected"),
    [
        ("alpha101", "Ts_ArgMax(CLOSE, 5.9)", "ts_argmax(close, 5)"),
        (
            "alpha101",
            "close < 1 ? 2 : volume > 3 || close == 4 ? 5 : 6",
            "where(close < 1, 2, where(volume > 3 or close == 4, 5, 6))",
        ),
        ("alpha101", "-close^2^3", "-strict_power(close, strict_power(2, 3))"),
        ("alpha101", "min(close, 5) + max(close, volume)", "ts_min(close, 5) + max(close, volume)"),
        (
            "alpha101",
            "returns*adv20",
            "(strict_divide(close, delay(close, 1)) - 1)*ts_mean(close*volume, 20)",
        ),
        ("alpha101", "IndNeutralize(Log(close), IndClass.sector)", "group_demean(strict_log(close), sector)"),
        ("qlib", "Rank($close, 5)/rank($close)", "strict_divide(ts_rank(close, 5), rank(close))"),
        ("qlib", "Less($close, 5) - Max($close, 5)", "min(close, 5) - ts_max(close, 5)"),
        ("qlib", "Quantile($close, 5, 0.8)", "ts_quantile(close, 5, 0.8)"),
        (
            "qlib",
            "If(($close > 1) & Not($volume), Var($close, 3), 0)",
            "where(close > 1 and abs(volume) == 0, square(ts_std(close, 3)), 0)",
        ),
        (None, "((close < 1) < (2 or volume)) + 1", "((close < 1) < (2 or volume)) + 1"),
        (None, "delay(close, 0) and (1 and 2)", "delay(close, 0) and (1 and 2)"),
    ],
)
def test_formula_translates_and_round_trips(panel, dialect, formula, expected):
    factor = panel.parse_formula(formula, dialect)
    assert format_expression(factor, list(panel.wide)) == expected
    assert panel.parse_formula(expected) == factor == from_postfix(to_postfix(factor))


@pytest.mark.parametrize("dialect", ["alpha101", "qlib"])
@pytest.mark.parametrize(
    "formula", ["close/(0*close)", "Log(0*close)", "Log(-close)", "(-close)^0.5", "(0*close)^-1"]
)
def test_undefined_arithmetic_is_missing_in_dialects(panel, dialect, formula):
    assert np.isnan(panel.evaluate_formula(formula, dialect)).all()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("1 + delay(close, -1)", "negative window would read the future at position 5"),
        ("ts_mean(close, 0)", "from 1 to 10,000, not 0"),
        ("ts_mean(close, 10001)", "from 1 to 10,000, not 10001"),
        ("ts_mean(close, 2.5)", "must be an integer"),
        ("ts_mean(close, volume)", "integer literal"),
        ("ts_mean(close)", "takes 2 arguments, not 1"),
        ("ts_quantile(close, 5, 1.5)", "quantile of ts_quantile"),
        ("ts_quantile(close, 5, volume)", "quantile of ts_quantile"),
        ("ts_maen(close, 5)", "did you mean 'ts_mean'"),
        ("$close", "dialect qlib"),
        ("close ? 1 : 2", "needs a dialect"),
        ("1 < close < 2", "unexpected '<' at position 11"),
        ("regress close;", "one expression"),
    ],
)
def test_invalid_formula_names_the_cause(panel, formula, message):
    with pytest.raises(SkerryError, match=message.replace("$", r"\$")):
        panel.parse_formula(formula)


@pytest.mark.parametrize(
    "postfix",
    ["$0 ts_mean", "$0 ts_mean:99999", "$0 rank:3", "$0 $0 ts_quantile:3", "$0 7 ts_quantile:3", "$0 abs:3"],
)
def test_stored_expression_with_invalid_parameter_is_refused(postfix):
    with pytest.raises(SkerryError):
        from_postfix(postfix)


def test_simplification_uses_the_registry(panel):
    first, second = (
        simplify_expression(panel.parse_formula(formula), may_be_missing=True)
        for formula in (
            "rank(rank(ts_corr(volume, delay(close, 0), 5)))",
            "rank(ts_corr(ts_sum(close, 1), volume, 5))",
        )
    )
    assert first == second == panel.parse_formula("rank(ts_corr(close, volume, 5))")


def test_lookback_adds_nested_windows(panel):
    assert (
        panel.parse_formula("rank(ts_corr(delta(close, 3), ts_mean(volume, 10), 5)) + close").lookback
        == 9 + 4
    )
