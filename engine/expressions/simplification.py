"""ARC's reduce operator: rewriting an expression to a simpler, canonical one with the same values."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from skerry.engine.evaluation.evaluator import evaluate_expressions
from skerry.engine.expressions.expression import (
    MAX_NESTING,
    Expression,
    apply_primitive,
    make_constant,
    make_variable,
)
from skerry.engine.expressions.opcodes import CODES, Operator, get_operator
from skerry.engine.panel_operators.registry import PanelOperator

_EVEN_FUNCTIONS = ("abs", "cos", "log", "sqrt", "square")
NEVER_NEGATIVE = ("abs", "exp", "expt", "sqrt", "square")
_IDENTITIES = (("+", 0), ("-", 0), ("*", 1), ("/", 1), ("strict_divide", 1), ("strict_power", 1))


class _Tree(NamedTuple):
    """A simplified subtree. `name` is its root operator, and `value` is set for a constant."""

    expression: Expression
    name: str = ""
    operands: tuple[_Tree, ...] = ()
    value: float | None = None


def evaluate_constant(name: str, operands: Sequence[float]) -> float:
    """Return the evaluator's result for the primitive `name` on constant `operands`."""
    expression = apply_primitive(name, *map(make_constant, operands))
    return float(evaluate_expressions([expression], np.zeros((1, 1)))[0, 0])


def _make_constant_tree(value: float) -> _Tree:
    return _Tree(make_constant(value), value=value)


def _make_operator_tree(operator: Operator, operands: Sequence[_Tree], window: int = 0) -> _Tree:
    name = operator.name
    if operator.is_commutative:
        # Constants go last, and a chain of this operator first, where it prints without brackets.
        operands = sorted(
            operands, key=lambda tree: (tree.value is not None, tree.name != name, tree.expression)
        )
    return _Tree(
        apply_primitive(name, *(tree.expression for tree in operands), window=window), name, tuple(operands)
    )


class _Simplifier(NamedTuple):
    """Rewrite rules. They introduce only `allowed` operators, and drop no operand that `may_be_missing`."""

    allowed: frozenset[str] | None
    may_be_missing: bool

    def is_allowed(self, name: str) -> bool:
        return self.allowed is None or name in self.allowed

    def simplify_node(self, operator: Operator, operands: list[_Tree]) -> _Tree:
        if not isinstance(operator, PanelOperator):
            return self.simplify_primitive(operator.name, *operands)
        is_repeated = operator.is_idempotent and operands[0].name == operator.name
        if is_repeated or operator.window == operator.identity_window:
            return operands[0]
        return _make_operator_tree(operator, operands, operator.window)

    def simplify_primitive(self, name: str, *operands: _Tree) -> _Tree:
        tree = _make_operator_tree(get_operator(CODES[name]), operands)
        values = [operand.value for operand in tree.operands if operand.value is not None]
        if len(values) == len(operands):
            value = evaluate_constant(name, values)
            return _make_constant_tree(value) if np.isfinite(value) else tree
        if len(operands) == 1:
            return self.simplify_unary(name, *tree.operands) or tree
        return self.simplify_binary(name, *tree.operands) or tree

    def simplify_unary(self, name: str, a: _Tree) -> _Tree | None:
        if name in _EVEN_FUNCTIONS and a.name in ("abs", "neg"):
            return self.simplify_primitive(name, a.operands[0])
        if (name == "abs" and a.name in NEVER_NEGATIVE) or (name == a.name and name in ("sign", "integer")):
            return a
        if (name, a.name) in (("neg", "neg"), ("log", "exp")):
            return a.operands[0]
        if {name, a.name} == {"sqrt", "square"} and self.is_allowed("abs"):
            return self.simplify_primitive("abs", a.operands[0])
        return None

    def simplify_binary(self, name: str, a: _Tree, b: _Tree) -> _Tree | None:
        if a.expression == b.expression:
            if name == "*" and self.is_allowed("square"):
                return self.simplify_primitive("square", a)
            if name in ("-", "/") and not self.may_be_missing:
                return _make_constant_tree(float(name == "/"))
            return a if name in ("max", "min", "avg") else None
        if name in ("+", "-") and self.is_allowed(opposite := "-" if name == "+" else "+"):
            if b.name == "neg":
                return self.simplify_primitive(opposite, a, b.operands[0])
            if b.value is not None and b.value < 0:
                return self.simplify_primitive(opposite, a, _make_constant_tree(-b.value))
        return None if b.value is None else self.simplify_with_constant(name, a, b.value)

    def simplify_with_constant(self, name: str, a: _Tree, value: float) -> _Tree | None:
        if (name, value) in _IDENTITIES:
            return a
        if (name, value) == ("strict_power", 2):
            return self.simplify_primitive("square", a)
        if (name, value) == ("*", 0) and not self.may_be_missing:
            return _make_constant_tree(0)
        if len(a.operands) < 2 or (inner := a.operands[1].value) is None:
            return None
        if name in ("+", "-") and a.name in ("+", "-"):
            merged = value + (inner if a.name == name else -inner)
        elif name == a.name and name in ("*", "max", "min"):
            merged = (
                inner * value if name == "*" else max(inner, value) if name == "max" else min(inner, value)
            )
        else:
            return None
        return (
            self.simplify_primitive(name, a.operands[0], _make_constant_tree(merged))
            if np.isfinite(merged)
            else None
        )


@lru_cache(maxsize=1 << 12)
def simplify_expression(
    expression: Expression,
    allowed: frozenset[str] | None = None,
    is_fitted: bool = False,
    may_be_missing: bool = False,
) -> Expression:
    """Return a canonical expression that is no larger and equal up to rounding: `b+a` becomes `a+b`.

    Rewrites introduce only `allowed` operators. A term that `is_fitted` loses an outer shift, scale or sign,
    which its coefficients absorb. If operands `may_be_missing`, `a - a` and `a*0` are kept.
    """
    if expression.size > 2 * MAX_NESTING:  # Reordering its operands could exceed the nesting limit.
        return expression
    simplifier = _Simplifier(allowed, may_be_missing)
    tree = expression.fold_tree(
        lambda column_index: _Tree(make_variable(column_index)), _make_constant_tree, simplifier.simplify_node
    )
    while is_fitted:
        varying = [operand for operand in tree.operands if operand.value is None]
        is_affine = tree.name in ("neg", "+", "-", "*", "avg") or (
            tree.name == "/" and tree.operands[1].value
        )
        if not is_affine or len(varying) != 1:
            break
        tree = varying[0]
    return tree.expression
