from itertools import product

import numpy as np
import pytest

from skerry.engine.evaluation.evaluator import accumulate_expressions, evaluate_expressions
from skerry.engine.evaluation.interpreter import BLOCK_ROWS
from skerry.engine.expressions.expression import (
    MAX_NESTING,
    MAX_SIZE,
    Expression,
    apply_primitive,
    make_variable,
)
from skerry.engine.expressions.primitives import PRIMITIVES
from skerry.engine.language.assignments import parse_statement


def propagate_nan(function):
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, function(a, b))


ORACLES = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": propagate_nan(lambda a, b: np.divide(a, b, out=np.ones_like(a), where=b != 0)),
    "avg": lambda a, b: (a + b) / 2,
    "max": np.maximum,
    "min": np.minimum,
    "expt": propagate_nan(lambda a, b: np.power(np.abs(a), b)),
    "mod": lambda a, b: np.fmod(a, b, out=a.copy(), where=b != 0),
    "neg": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "integer": np.trunc,
    "square": np.square,
    "cube": lambda a: a * a * a,
    "sqrt": lambda a: np.sqrt(np.abs(a)),
    "exp": np.exp,
    "log": lambda a: np.log(np.abs(a), out=np.zeros_like(a), where=a != 0),
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "tanh": np.tanh,
    "<": propagate_nan(np.less),
    "<=": propagate_nan(np.less_equal),
    ">": propagate_nan(np.greater),
    ">=": propagate_nan(np.greater_equal),
    "==": propagate_nan(np.equal),
    "!=": propagate_nan(np.not_equal),
    "and": propagate_nan(np.logical_and),
    "or": propagate_nan(np.logical_or),
    "signed_power": propagate_nan(lambda a, b: np.sign(a) * np.abs(a) ** b),
    "strict_divide": lambda a, b: np.where(b == 0, np.nan, a / b),
    "strict_log": lambda a: np.where(a == 0, np.nan, np.log(a)),
    "strict_power": propagate_nan(lambda a, b: np.where((a == 0) & (b < 0), np.nan, a**b)),
}
TOLERANCES = {
    "expt": 1e-12,
    "signed_power": 1e-12,
    "strict_power": 1e-12,
    "strict_log": 2e-15,
    "exp": 2e-15,
    "log": 2e-15,
    "sin": 2e-15,
    "cos": 2e-15,
    "tan": 4e-15,
    "tanh": 2e-15,
}
# fmt: off
MAGNITUDES = [0, 5e-324, 1e-310, 2.3e-308, 1e-300, 1e-17, 1e-8, 0.1, 0.3, 0.5, 1, 1 + 1e-15, 1.5, 2, 3,
              np.pi / 2, np.pi, 19.9, 20.1, 707.9, 709.5, 710.5, 745, 747, 1e6, 9.9e11, 1.1e12, 2.0**53, 1e22,
              1e154, 1.7e308, np.inf]
# fmt: on
NAMES = ["a", "b", "c"]


def parse_term(text):
    return parse_statement(text, NAMES).terms[0]


def evaluate_text(text, **columns):
    rows = np.array([[columns.get(name, 0.0)] for name in NAMES], float)
    return evaluate_expressions([parse_term(text)], rows)[0, 0]


@pytest.mark.parametrize("primitive", PRIMITIVES, ids=lambda primitive: primitive.name)
def test_primitive_and_export_template_match_numpy(primitive, rng):
    special = np.r_[MAGNITUDES, np.negative(MAGNITUDES), np.nan]
    log_uniform = rng.normal(size=(2, 20_000)) * 10.0 ** rng.uniform(-12, 13, (2, 20_000))
    tenths = rng.integers(-99, 99, (2, 5000)) / 10
    columns = np.hstack([np.reshape(np.meshgrid(special, special), (2, -1)), log_uniform, tenths])
    computed_operands = [
        apply_primitive("neg", apply_primitive("neg", make_variable(column)))
        for column in range(primitive.arity)
    ]
    terms = [
        apply_primitive(primitive.name, *map(make_variable, range(primitive.arity))),
        apply_primitive(primitive.name, *computed_operands),
    ]
    actual, in_place = evaluate_expressions(terms, columns)
    np.testing.assert_array_equal(actual, in_place)
    with np.errstate(all="ignore"):
        expected = ORACLES[primitive.name](*columns[: primitive.arity])
        exported = eval(primitive.numpy.format(a="a", b="b"), {"np": np, "a": columns[0], "b": columns[1]})
    tolerance = TOLERANCES.get(primitive.name, 0)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance and 1e-322)
    np.testing.assert_array_equal(exported, expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0.02 / 0.0005", 40),
        ("1 / 1e-300", 1 / 1e-300),
        ("5 / a", 1),
        ("log(a)", 0),
        ("log(-1)", 0),
        ("sqrt(-9)", 3),
        ("expt(-2, 3)", 8),
        ("mod(-7, 3)", -1),
        ("mod(7, a)", 7),
        ("integer(-2.7)", -2),
        ("2 - 3 - 4 * -2 / 4", 1),
    ],
)
def test_protections_apply_at_zero_only(text, expected):
    assert evaluate_text(text) == expected


def test_row_value_is_independent_of_row_count(make_random_expression, rng):
    expressions, columns = (
        [make_random_expression(5) for _ in range(60)],
        rng.normal(size=(3, 2 * BLOCK_ROWS + 20)),
    )
    all_values = evaluate_expressions(expressions, columns)
    for row_count in [
        *range(20),
        *range(BLOCK_ROWS - 17, BLOCK_ROWS + 18),
        *range(2 * BLOCK_ROWS - 2, 2 * BLOCK_ROWS + 3),
    ]:
        np.testing.assert_array_equal(
            evaluate_expressions(expressions, columns[:, 3 : 3 + row_count]), all_values[:, 3 : 3 + row_count]
        )


def test_random_expressions_agree_with_numpy(make_random_expression, rng):
    columns = rng.normal(size=(3, BLOCK_ROWS + 7)).round(1)
    for expression in (make_random_expression(6, excluded=TOLERANCES) for _ in range(300)):
        with np.errstate(all="ignore"):
            expected = expression.fold_tree(
                lambda column: columns[column],
                lambda number: np.full(columns.shape[1], number),
                lambda primitive, operands: ORACLES[primitive.name](*operands),
            )
        np.testing.assert_array_equal(evaluate_expressions([expression], columns)[0], expected)


@pytest.mark.parametrize(("inner", "outer"), list(product("+-*/", repeat=2)))
def test_fused_operators_round_like_separate_operators(inner, outer, rng):
    a, b, c = columns = rng.normal(size=(3, 203)).round(1)
    first = apply_primitive(inner, make_variable(0), make_variable(1))
    second = apply_primitive("abs", make_variable(2))
    terms = [
        apply_primitive(outer, first, make_variable(2)),
        apply_primitive(outer, make_variable(2), first),
        apply_primitive(outer, second, first),
    ]
    values, outer_oracle = ORACLES[inner](a, b), ORACLES[outer]
    expected = outer_oracle(values, c), outer_oracle(c, values), outer_oracle(abs(c), values)
    np.testing.assert_array_equal(evaluate_expressions(terms, columns), expected)


def test_expression_size_limit():
    def make_negation_chain(negation_count):
        return Expression(make_variable(0) + apply_primitive("neg") * negation_count)

    assert evaluate_expressions([make_negation_chain(MAX_SIZE - 1)], np.array([[2.0]])) == -2
    with pytest.raises(ValueError, match="too large"):
        evaluate_expressions([make_negation_chain(5 * MAX_SIZE)], np.array([[2.0]]))


def test_accumulation_is_left_associative(make_random_expression, rng):
    expressions, columns = [make_random_expression(3) for _ in range(9)], rng.normal(size=(3, BLOCK_ROWS + 1))
    weights, total, expected = rng.normal(size=9), np.ones(BLOCK_ROWS + 1), np.ones(BLOCK_ROWS + 1)
    accumulate_expressions(expressions, weights, columns, total)
    for weight, values in zip(weights, evaluate_expressions(expressions, columns), strict=True):
        expected += weight * values
    np.testing.assert_array_equal(total, expected)


def test_maximum_nesting_evaluates():
    assert (
        evaluate_text("-a + (" * (MAX_NESTING - 1) + "-a" + ")" * (MAX_NESTING - 1), a=2) == -2 * MAX_NESTING
    )
