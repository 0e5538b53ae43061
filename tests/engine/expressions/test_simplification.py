import numpy as np
import pytest

from skerry.engine.evaluation.evaluator import evaluate_expressions
from skerry.engine.expressions.expression import (
    MAX_NESTING,
    apply_primitive,
    make_constant,
    make_variable,
)
from skerry.engine.expressions.simplification import simplify_expression
from skerry.engine.language.assignments import parse_statement


def parse_term(text):
    return parse_statement(text, ["a", "b", "c"]).terms[0]


def test_simplification_preserves_values_and_is_idempotent(make_random_expression, rng):
    columns = np.c_[rng.uniform(-2, 2, (3, 40)), np.zeros(3)]
    for expression in (make_random_expression(4, excluded=("tan", "mod", "expt")) for _ in range(3000)):
        simplified = simplify_expression(expression)
        assert simplified.size <= expression.size
        assert simplify_expression(simplified) == simplified
        before, after = evaluate_expressions([expression, simplified], columns)
        np.testing.assert_allclose(after[np.isfinite(before)], before[np.isfinite(before)], 1e-9, 1e-12)


@pytest.mark.parametrize(
    ("text", "equivalent"),
    [
        ("a + b", "b + a"),
        ("b - -a", "a + b"),
        ("a - -b", "a + b"),
        ("max(c, a)*b", "b*max(a, c)"),
        ("(a + 1) - 3", "a - 2"),
        ("cos(-abs(a))*(b/b)", "cos(a)"),
        ("2*(3*a)", "a*6"),
    ],
)
def test_equivalent_expressions_have_same_canonical_form(text, equivalent):
    assert simplify_expression(parse_term(text)) == simplify_expression(parse_term(equivalent))


def test_simplification_respects_allowed_primitives_and_drops_affine_part():
    product = parse_term("a*a")
    assert simplify_expression(product, frozenset("*")) == product
    assert simplify_expression(product) == apply_primitive("square", make_variable(0))
    assert simplify_expression(parse_term("3 - sin(a)/2"), is_fitted=True) == apply_primitive(
        "sin", make_variable(0)
    )
    assert simplify_expression(parse_term("2/a"), is_fitted=True) == apply_primitive(
        "/", make_constant(2), make_variable(0)
    )


def test_simplification_respects_nesting_limit():
    for length in (MAX_NESTING - 1, MAX_NESTING, 3 * MAX_NESTING):
        chain = simplify_expression(parse_term("b + c" + " + a" * (length - 1)))
        assert (
            chain.fold_tree(lambda _: 1, lambda _: 1, lambda _, depths: max(depths[0], depths[-1] + 1))
            <= MAX_NESTING
        )
