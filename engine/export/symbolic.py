"""A model as one SymPy expression.

Functions are left unevaluated: SymPy would rewrite them slowly, and for complex numbers.
"""

import builtins
import keyword
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import sympy
from sympy.core.parameters import distribute
from sympy.printing.str import StrPrinter

from skerry.engine.errors import SkerryError
from skerry.engine.expressions.opcodes import Operator
from skerry.engine.expressions.simplification import NEVER_NEGATIVE, evaluate_constant
from skerry.engine.model.model import Model
from skerry.engine.model.output_bounds import OutputBounds
from skerry.engine.nodes import BlendNode, NodeInput, WeightedSumNode
from skerry.engine.panel_operators.registry import PanelOperator
from skerry.engine.regressions import AnyNode
from skerry.engine.regressions.factors import FactorNode
from skerry.engine.regressions.registry import GRAMMARS
from skerry.engine.regressions.svm import DualSvmNode, PrimalSvmNode, list_monomials

MAX_EXPANDED_SIZE = 100_000
"""The largest size of the expression, with each shared part written out wherever it is used."""
MAX_DEPTH = 50

_OPERANDS = sympy.symbols("a b")
_OVERFLOWING = ("exp", "expt")
_parse_template = cache(sympy.sympify)


class _SymbolicExpression(NamedTuple):
    """An expression with its expanded size, its depth and a lower bound on its values."""

    expression: Any
    size: int = 1
    depth: int = 0
    lower_bound: float = -math.inf
    has_branches: bool = False
    may_overflow: bool = False


class _NestedConditionError(Exception):
    """A Piecewise would stand in a condition, where SymPy expands it into exponentially many cases."""


def to_sympy(model: Model, plain: bool = False, digits: int = 17, allows_other_rows: bool = False) -> Any:
    """Return the expression of `model`. `allows_other_rows` writes panel operators as undefined functions."""
    if any(factor.panel_operators for factor in model.factors) and not allows_other_rows:
        raise SkerryError(
            "a formula of one row cannot express panel operators; export it as python, wff or latex"
        )
    with distribute(False):
        with suppress(_NestedConditionError):
            return _SympyBuilder(model, plain, True, digits, allows_other_rows).build_model()
        return _SympyBuilder(model, plain, False, digits, allows_other_rows).build_model()


def format_sympy(expression: Any) -> str:
    """Return text that `sympy.sympify` parses to `expression`, whatever its symbols' names are."""

    class Printer(StrPrinter):  # type: ignore[misc]
        def _print_Symbol(self, symbol: Any) -> str:
            name: str = symbol.name
            is_reserved = keyword.iskeyword(name) or hasattr(sympy, name) or hasattr(builtins, name)
            return name if name.isascii() and name.isidentifier() and not is_reserved else f"Symbol({name!r})"

    return str(Printer().doprint(expression))


def _fill_template(template: Any, operands: Sequence[Any], may_reorder: bool) -> Any:
    """Substitute `operands` in `template`. Unless `may_reorder`, the arithmetic's order is kept."""
    if not template.args:
        return operands[_OPERANDS.index(template)] if template.is_Symbol else template
    arguments = [_fill_template(argument, operands, may_reorder) for argument in template.args]
    arithmetic = template.is_Add or template.is_Mul or template.is_Pow
    return template.func(
        *arguments, evaluate=arithmetic and (may_reorder or all(a.is_Atom for a in arguments))
    )


def _combine_properties(operands: Iterable[_SymbolicExpression], copies: int = 1) -> _SymbolicExpression:
    """Return the properties of an expression with `copies` of each operand. Raise if it is too large."""
    _, sizes, depths, _, has_branches, may_overflow = zip(_SymbolicExpression(0), *operands, strict=True)
    part = _SymbolicExpression(
        None, copies * sum(sizes), 1 + max(depths), -math.inf, any(has_branches), any(may_overflow)
    )
    if part.size > MAX_EXPANDED_SIZE or part.depth > MAX_DEPTH:
        raise SkerryError(
            f"the model is too large for one formula, whose limits are a size of {MAX_EXPANDED_SIZE:,} and a "
            f"depth of {MAX_DEPTH}; export it as python or wff, or search with a max_size"
        )
    return part


def _compute_lower_bound(name: str, operands: list[_SymbolicExpression]) -> float:
    bounds = [operand.lower_bound for operand in operands]
    rules = {"+": sum(bounds), "max": max(bounds), "min": min(bounds)}
    return 0.0 if name in NEVER_NEGATIVE else rules.get(name, -math.inf)


class _SympyBuilder:
    """Without `piecewise`, a special case at zero is written with `sign`, so that it has no condition."""

    def __init__(
        self, model: Model, plain: bool, piecewise: bool, digits: int, allows_other_rows: bool
    ) -> None:
        self.model, self.plain, self.piecewise, self.digits = model, plain, piecewise, digits
        self.allows_other_rows = allows_other_rows
        self.parts: dict[NodeInput, _SymbolicExpression] = {}

    def build_model(self) -> Any:
        for index, node in enumerate(self.model.graph.nodes):
            self.parts[index] = root = self.build_node(
                node, [self.build_input(source) for source in node.inputs]
            )
        return self.apply_bounds(root, self.model.output_bounds)

    def build_number(self, value: float) -> Any:
        if not math.isfinite(value):
            raise SkerryError("the model has a constant part that is not finite; export it as python or wff")
        is_integer = value == int(value) and abs(value) < 1e15
        return sympy.Integer(int(value)) if is_integer else sympy.Float(repr(value), self.digits)

    def build_constant(self, value: float) -> _SymbolicExpression:
        return _SymbolicExpression(self.build_number(value), lower_bound=value)

    def build_symbol(self, column: int) -> Any:
        return sympy.Symbol(self.model.column_names[column])

    def build_input(self, source: NodeInput) -> _SymbolicExpression:
        if source not in self.parts and not isinstance(source, int):
            self.parts[source] = source.fold_tree(
                lambda index: _SymbolicExpression(self.build_symbol(index)),
                self.build_constant,
                self.build_operator,
            )
        return self.parts[source]

    def build_operator(self, primitive: Operator, operands: list[_SymbolicExpression]) -> _SymbolicExpression:
        values = [operand.expression for operand in operands]
        if isinstance(primitive, PanelOperator):
            if primitive.has_window:
                values.insert(primitive.window_position, primitive.window)
            # The LaTeX printer reads `_` as a subscript.
            function = sympy.Function(primitive.name.replace("_", "-"))
            return _combine_properties(operands)._replace(expression=function(*values))
        if all(value.is_Number for value in values):
            return self.build_constant(evaluate_constant(primitive.name, [float(value) for value in values]))
        may_reorder = self.plain or all(value.is_Atom for value in values) or 0 in values
        part = _combine_properties(operands, max(primitive.sympy.count("(a)"), 1 + ("**" in primitive.sympy)))
        part = part._replace(
            lower_bound=_compute_lower_bound(primitive.name, operands),
            may_overflow=part.may_overflow or primitive.name in _OVERFLOWING,
        )
        if primitive.protected is None:
            return part._replace(
                expression=_fill_template(_parse_template(primitive.sympy), values, may_reorder)
            )

        special, condition = _parse_template(primitive.protected).args[0]
        special, tested = (
            _fill_template(special, values, may_reorder),
            operands[_OPERANDS.index(condition.lhs)],
        )
        if tested.expression.is_Number and tested.expression.is_zero:
            return part._replace(expression=special)
        general = _fill_template(_parse_template(primitive.sympy), values, may_reorder)
        if self.plain or tested.expression.is_Number or tested.lower_bound > 0:
            return part._replace(expression=general)
        if self.piecewise:
            self.require_no_branches(tested)
            at_zero = sympy.Eq(tested.expression, 0, evaluate=False)
            cases = sympy.Piecewise((special, at_zero), (general, True), evaluate=False)
            return _combine_properties([part, tested])._replace(expression=cases, has_branches=True)
        nonzero = sympy.Pow(sympy.sign(tested.expression, evaluate=False), 2, evaluate=False)
        masked = 1 - nonzero if general == 0 else general**nonzero  # Even an infinity to the power 0 is 1.
        if special == 1:
            return _combine_properties([part, tested])._replace(expression=masked)
        return _combine_properties([part], 4)._replace(expression=nonzero * masked + (1 - nonzero) * special)

    @staticmethod
    def require_no_branches(part: _SymbolicExpression) -> None:
        if part.has_branches:
            raise _NestedConditionError

    def replace_overflow(self, part: _SymbolicExpression, replacement: float) -> _SymbolicExpression:
        if self.plain or not part.may_overflow:
            return part
        if self.piecewise:
            self.require_no_branches(part)
        is_finite = sympy.Lt(
            sympy.Abs(part.expression, evaluate=False), sympy.Float("1.79e308"), evaluate=False
        )
        cases = sympy.Piecewise(
            (part.expression, is_finite), (self.build_number(replacement), True), evaluate=False
        )
        return _combine_properties([part], 2)._replace(
            expression=cases, has_branches=True, may_overflow=False
        )

    def build_weighted_sum(
        self, weights: Iterable[float], values: Iterable[Any], intercept: float = 0.0
    ) -> Any:
        products = (self.build_number(weight) * value for weight, value in zip(weights, values, strict=True))
        return sympy.Add(self.build_number(intercept), *products)

    def standardize_inputs(
        self, node: FactorNode | PrimalSvmNode | DualSvmNode, inputs: list[_SymbolicExpression]
    ) -> list[Any]:
        moments = zip(inputs, node.means, node.deviations, strict=True)
        return [
            (part.expression - self.build_number(mean)) / self.build_number(deviation)
            for part, mean, deviation in moments
        ]

    def build_node(self, node: AnyNode, inputs: list[_SymbolicExpression]) -> _SymbolicExpression:
        values = [part.expression for part in inputs]
        match node:
            case WeightedSumNode():
                return _combine_properties(inputs)._replace(
                    expression=self.build_weighted_sum(node.weights, values, node.intercept)
                )
            case BlendNode():
                gate, first, second = values
                return _combine_properties([*inputs, inputs[0]])._replace(
                    expression=gate * first + (1 - gate) * second
                )
            case FactorNode() if self.allows_other_rows or not node.needs_periods:
                part = _combine_properties(inputs := [self.replace_overflow(part, 0.0) for part in inputs])
                z_scores = (
                    map(sympy.Function("z"), values)
                    if node.needs_periods
                    else self.standardize_inputs(node, inputs)
                )
                return part._replace(
                    expression=self.build_weighted_sum(node.weights, z_scores, node.intercept)
                )
            case PrimalSvmNode():
                part = _combine_properties(inputs, 3 * len(node.weights) // len(inputs))
                factors = [1, *self.standardize_inputs(node, inputs)]
                products = (factors[a] * factors[b] * factors[c] for a, b, c in list_monomials(len(inputs)))
                return part._replace(expression=self.build_weighted_sum(node.weights, products))
            case DualSvmNode():
                part, z_scores = (
                    _combine_properties(inputs, 4 * len(node.weights)),
                    self.standardize_inputs(node, inputs),
                )
                products = (
                    self.build_weighted_sum(vector, z_scores) / len(inputs) for vector in node.vectors
                )
                kernels = (sympy.Pow(1 + product, 3, evaluate=False) for product in products)
                return part._replace(
                    expression=self.build_weighted_sum(node.weights, kernels, node.intercept)
                )
        raise SkerryError(
            f"a formula of one row cannot express {GRAMMARS[node.kind].keyword}, which "
            + ("compares the rows of a period" if node.needs_periods else "looks up a table")
            + "; export it as python or wff"
        )

    def apply_bounds(self, root: _SymbolicExpression, output_bounds: OutputBounds) -> Any:
        if output_bounds.bounds is None:
            return self.replace_overflow(root, output_bounds.fallback).expression
        if output_bounds.replaces_infinity:
            root = self.replace_overflow(root, output_bounds.fallback)
        lower, upper = (self.build_input(bound).expression for bound in output_bounds.bounds)
        clipped = sympy.Min(sympy.Max(root.expression, lower, evaluate=False), upper, evaluate=False)
        return self.replace_overflow(root._replace(expression=clipped), output_bounds.fallback).expression
