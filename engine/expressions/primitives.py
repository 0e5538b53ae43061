"""The row-wise operators. Parsing, evaluation, printing, search and export all read this table."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from skerry.engine.jit import vector_math
from skerry.engine.jit.decorators import jit_inline

type ScalarFunction = Callable[[float, float], float]

OR_LEVEL, AND_LEVEL, COMPARISON_LEVEL, SUM_LEVEL, PRODUCT_LEVEL, NEGATION_LEVEL, ATOM_LEVEL = range(7)
"""Precedence levels, from the loosest binding to the tightest."""


@dataclass(frozen=True)
class Primitive:
    """One row-wise operator. A unary one ignores `b`, and a NaN operand gives NaN.

    `scalar` must be free of branches and calls, so that its loop vectorizes; where it returns NaN, `fallback`
    computes the result. `numpy` and `sympy` are its source in those libraries, and `protected` is its SymPy
    source with the special cases. The search draws operators in proportion to `weight`.
    """

    name: str
    arity: int
    scalar: ScalarFunction
    numpy: str
    sympy: str
    protected: str | None = None
    fallback: ScalarFunction | None = None
    precedence: int | None = None  # Set for prefix and infix operators.
    identifier: str | None = None  # The name of its exported function, if `name` is not a valid one.
    is_commutative: bool = False
    weight: float = 1.0
    is_scaled: bool = (
        False  # Whether the search scales its operand to the data, whose unit would set its shape.
    )
    pole: tuple[int, float, float] | None = (
        None  # Where it is unbounded: the operand's index, value and period.
    )
    is_partial: bool = False  # Whether it is missing outside its domain, which makes its term a factor.


@jit_inline
def _to_truth_value(condition: bool, a: float, b: float) -> float:
    return (1.0 if condition else 0.0) if (a == a) & (b == b) else math.nan


@jit_inline
def _compute_sign(a: float) -> float:
    return 1.0 if a > 0 else -1.0 if a < 0 else a + 0.0


@jit_inline
def _compute_exact_power(base: float, exponent: float) -> float:
    """The C library's power, except that NaN^0 and 1^NaN are NaN."""
    return float(base**exponent) if (base == base) & (exponent == exponent) else math.nan


def _define_predicate(
    name: str,
    identifier: str,
    scalar: ScalarFunction,
    numpy: str,
    sympy: str,
    precedence: int = COMPARISON_LEVEL,
) -> Primitive:
    return Primitive(
        name,
        2,
        scalar,
        f"np.where(np.isnan({{a}}) | np.isnan({{b}}), np.nan, {numpy})",
        sympy,
        precedence=precedence,
        identifier=identifier,
        is_commutative=name in ("==", "!=", "and", "or"),
        weight=0,
    )


# fmt: off
PRIMITIVES = (
    Primitive("+", 2, lambda a, b: a + b, "({a} + {b})", "a + b",
              precedence=SUM_LEVEL, is_commutative=True, weight=2),
    Primitive("-", 2, lambda a, b: a - b, "({a} - {b})", "a - b", precedence=SUM_LEVEL, weight=2),
    Primitive("*", 2, lambda a, b: a * b, "({a} * {b})", "a * b",
              precedence=PRODUCT_LEVEL, is_commutative=True, weight=5),
    Primitive("/", 2, lambda a, b: 1.0 if (b == 0) & (a == a) else a / b,
              "np.where(({b} == 0) & ~np.isnan({a}), 1.0, {a} / {b})", "a / b",
              "Piecewise((1, Eq(b, 0)), (a / b, True))",
              precedence=PRODUCT_LEVEL, identifier="divide", weight=3, pole=(1, 0, math.inf)),
    Primitive("avg", 2, lambda a, b: (a + b) * 0.5, "(({a} + {b}) * 0.5)", "(a + b) / 2",
              is_commutative=True, weight=0.05),
    Primitive("max", 2, lambda a, b: a if (a > b) | (a != a) else b, "np.maximum({a}, {b})", "Max(a, b)",
              is_commutative=True, weight=2),
    Primitive("min", 2, lambda a, b: a if (a < b) | (a != a) else b, "np.minimum({a}, {b})", "Min(a, b)",
              is_commutative=True, weight=2),
    Primitive("expt", 2, lambda a, b: vector_math.power(abs(a), b),
              "np.where(np.isnan({a}) | np.isnan({b}), np.nan, np.abs({a}) ** {b})", "Abs(a) ** b",
              fallback=lambda a, b: _compute_exact_power(abs(a), b), weight=0.2, pole=(0, 0, math.inf)),
    Primitive("mod", 2, lambda a, b: a if b == 0 else vector_math.fmod(a, b),
              "np.where({b} == 0, {a}, np.fmod({a}, {b}))", "sign(a) * Mod(Abs(a), Abs(b))",
              "Piecewise((a, Eq(b, 0)), (sign(a) * Mod(Abs(a), Abs(b)), True))",
              fallback=lambda a, b: a if b == 0 else np.fmod(a, b), weight=0),
    Primitive("neg", 1, lambda a, b: -a, "(-{a})", "-a", precedence=NEGATION_LEVEL, weight=0.1),
    Primitive("abs", 1, lambda a, b: abs(a), "np.abs({a})", "Abs(a)", weight=0.7),
    Primitive("sign", 1, lambda a, b: _compute_sign(a), "np.sign({a})", "sign(a)", weight=0.3),
    Primitive("integer", 1, lambda a, b: np.trunc(a), "np.trunc({a})", "sign(a) * floor(Abs(a))", weight=0),
    Primitive("square", 1, lambda a, b: a * a, "np.square({a})", "a ** 2"),
    Primitive("cube", 1, lambda a, b: a * a * a, "({a} * {a} * {a})", "a ** 3", weight=0.5),
    Primitive("sqrt", 1, lambda a, b: math.sqrt(abs(a)), "np.sqrt(np.abs({a}))", "sqrt(Abs(a))"),
    Primitive("exp", 1, lambda a, b: vector_math.exp(a), "np.exp({a})", "exp(a)",
              fallback=lambda a, b: math.exp(a), is_scaled=True),
    Primitive("log", 1, lambda a, b: 0.0 if a == 0 else vector_math.log(abs(a)),
              "np.log(np.where({a} == 0, 1.0, np.abs({a})))", "log(Abs(a))",
              "Piecewise((0, Eq(a, 0)), (log(Abs(a)), True))", fallback=lambda a, b: math.log(abs(a)),
              pole=(0, 0, math.inf)),
    Primitive("sin", 1, lambda a, b: vector_math.sin(a), "np.sin({a})", "sin(a)",
              fallback=lambda a, b: math.sin(a), weight=0.7, is_scaled=True),
    Primitive("cos", 1, lambda a, b: vector_math.cos(a), "np.cos({a})", "cos(a)",
              fallback=lambda a, b: math.cos(a), weight=0.7, is_scaled=True),
    Primitive("tan", 1, lambda a, b: vector_math.tan(a), "np.tan({a})", "tan(a)",
              fallback=lambda a, b: math.tan(a), weight=0.3, pole=(0, math.pi / 2, math.pi)),
    Primitive("tanh", 1, lambda a, b: vector_math.tanh_of_half(a + a), "np.tanh({a})", "tanh(a)",
              is_scaled=True),
    _define_predicate("<", "is_less", lambda a, b: _to_truth_value(a < b, a, b),
                      "{a} < {b}", "Max(sign(b - a), 0)"),
    _define_predicate("<=", "is_less_equal", lambda a, b: _to_truth_value(a <= b, a, b),
                      "{a} <= {b}", "1 - Max(sign(a - b), 0)"),
    _define_predicate(">", "is_greater", lambda a, b: _to_truth_value(a > b, a, b),
                      "{a} > {b}", "Max(sign(a - b), 0)"),
    _define_predicate(">=", "is_greater_equal", lambda a, b: _to_truth_value(a >= b, a, b),
                      "{a} >= {b}", "1 - Max(sign(b - a), 0)"),
    _define_predicate("==", "is_equal", lambda a, b: _to_truth_value(a == b, a, b),
                      "{a} == {b}", "1 - sign(a - b) ** 2"),
    _define_predicate("!=", "is_unequal", lambda a, b: _to_truth_value(a != b, a, b),
                      "{a} != {b}", "sign(a - b) ** 2"),
    _define_predicate("and", "are_both_true", lambda a, b: _to_truth_value((a != 0) & (b != 0), a, b),
                      "np.logical_and({a}, {b})", "sign(a) ** 2 * sign(b) ** 2", AND_LEVEL),
    _define_predicate("or", "is_either_true", lambda a, b: _to_truth_value((a != 0) | (b != 0), a, b),
                      "np.logical_or({a}, {b})", "sign(Abs(a) + Abs(b))", OR_LEVEL),
    Primitive("signed_power", 2, lambda a, b: _compute_sign(a) * vector_math.power(abs(a), b),
              "np.where(np.isnan({b}), np.nan, np.sign({a}) * np.abs({a}) ** {b})", "sign(a) * Abs(a) ** b",
              fallback=lambda a, b: _compute_sign(a) * _compute_exact_power(abs(a), b),
              weight=0, is_partial=True),
    Primitive("strict_divide", 2, lambda a, b: math.nan if b == 0 else a / b,
              "np.where({b} == 0, np.nan, np.divide({a}, {b}))", "a / b", weight=0, is_partial=True),
    Primitive("strict_log", 1, lambda a, b: vector_math.log(a),
              "np.log(np.where({a} > 0, {a}, np.nan))", "log(a)",
              fallback=lambda a, b: math.log(a) if a > 0 else math.nan, weight=0, is_partial=True),
    Primitive("strict_power", 2, lambda a, b: vector_math.power(a, b),
              "np.where(np.isnan({a}) | np.isnan({b}) | ({a} == 0) & ({b} < 0), np.nan, np.power({a}, {b}))",
              "a ** b", fallback=lambda a, b: math.nan if (a == 0) & (b < 0) else _compute_exact_power(a, b),
              weight=0, is_partial=True),
)
# fmt: on

for _code, _primitive in enumerate(PRIMITIVES):
    for _role, _function in (("scalar", _primitive.scalar), ("fallback", _primitive.fallback)):
        if _function:
            _function.__qualname__ = f"{_role}_{_code}"  # Cached code is linked by name, across processes.
            jit_inline(_function)
