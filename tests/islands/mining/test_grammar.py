import numpy as np
import pytest

from skerry.engine.expressions.expression import apply_primitive
from skerry.engine.factors.evaluator import evaluate_factors
from skerry.engine.factors.grid_layout import GridLayout
from skerry.engine.language.assignments import parse_statement
from skerry.islands.mining.grammar import FactorGrammar
from skerry.islands.mining.units import infer_unit, list_column_units

NAMES = ("open", "high", "low", "close", "volume", "margin")


def draw_factors(count):
    grammar = FactorGrammar(NAMES, range(len(NAMES)), max_size=16, max_lookback=30)
    grammar.start_generation(0, [])
    factors = [grammar.draw_factor() for _ in range(count)]
    grammar.start_generation(1, factors)
    return factors + [mutant for factor in factors if (mutant := grammar.mutate_factor(factor))]


def test_factors_do_not_change_with_split_adjustments():
    rng, factors = np.random.default_rng(0), draw_factors(150)
    periods, entities = np.divmod(np.arange(50 * 12), 12)
    columns = np.exp(rng.normal(size=(len(NAMES), len(periods))))
    ratios = (2.0 ** rng.integers(-4, 5, 12))[entities]  # Powers of two scale without rounding.
    adjusted = np.vstack([columns[:4] / ratios, columns[4] * ratios, columns[5]])
    layout = GridLayout.from_indices(periods, entities)
    expected, actual = (evaluate_factors(factors, values, layout) for values in (columns, adjusted))
    # A zero divisor gives 1 in any unit, which affects few cells.
    assert np.isclose(actual, expected, rtol=1e-9, equal_nan=True).mean(axis=1).min() > 0.9
    assert max(factor.size for factor in factors) <= 16
    assert max(factor.lookback for factor in factors) <= 30
    assert len(set(factors)) > 200


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ("close", False),
        ("ts_std(volume, 5)", False),
        ("close - volume", False),
        ("log(close)", False),
        ("abs(high/low)", False),
        ("close/close", False),
        ("ts_rank(log(high/low), 5)", False),
        ("ts_mean(close*volume, 5)", True),
        ("ts_corr(close, volume, 5)", True),
        ("(close - low)/(high - low)", True),
        ("margin*sign(delta(close, 1))", True),
    ],
)
def test_dimensioned_and_redundant_factors_are_invalid(text, is_valid):
    term = apply_primitive("rank", parse_statement(text, NAMES).terms[0])
    assert (infer_unit(term, list_column_units(NAMES)) is not None) == is_valid
