"""Interval analysis that detects whether a formula can diverge at finite values of its columns."""

import math
from functools import lru_cache
from typing import NamedTuple

from skerry.engine.expressions.expression import Expression
from skerry.engine.expressions.opcodes import CODES, Operator
from skerry.engine.expressions.simplification import evaluate_constant
from skerry.engine.model.graph import Graph
from skerry.engine.nodes import NodeInput

# Kinds of divergence. A logarithm stays within +-745 in float64, so it is a pole only inside an exponent.
_NONE, _LOGARITHMIC, _POLE = range(3)


class _Interval(NamedTuple):
    """The values of an expression over all real inputs, and its divergence towards each end."""

    low: float = -math.inf
    high: float = math.inf
    divergence_low: int = _NONE
    divergence_high: int = _NONE

    @property
    def divergence(self) -> int:
        return max(self.divergence_low, self.divergence_high)

    @property
    def contains_zero(self) -> bool:
        return self.low <= 0 <= self.high

    @property
    def magnitudes(self) -> tuple[float, float]:
        """The minimum and maximum absolute value."""
        smaller, larger = sorted((abs(self.low), abs(self.high)))
        return 0.0 if self.contains_zero else smaller, larger


def has_pole(graph: Graph) -> bool:
    """Return whether `graph` may have a pole. Interval overestimation can give a false positive."""
    is_singular: dict[NodeInput, bool] = {
        term: _compute_interval(term).divergence == _POLE for term in graph.terms
    }
    for index, node in enumerate(graph.nodes):
        is_bounded = node.kind == "pgm" or node.needs_periods  # Cell means, or z-scores within a period.
        is_singular[index] = not is_bounded and any(is_singular[source] for source in node.inputs)
    return is_singular[len(graph.nodes) - 1]


def _compute_interval(term: Expression) -> _Interval:
    """Return the interval of `term`. Subtrees carry a hash, so that `a*a` is recognised as a square."""

    def on_primitive(primitive: Operator, operands: list[tuple[_Interval, int]]) -> tuple[_Interval, int]:
        (a, a_hash), (b, b_hash) = operands[0], operands[-1]
        name = "square" if primitive.name == "*" and a_hash == b_hash else primitive.name
        return _apply_primitive(name, a, b), hash((CODES[name], a_hash, b_hash))

    return term.fold_tree(
        lambda column: (_Interval(), column),
        lambda value: (_Interval(value, value), hash(repr(value))),
        on_primitive,
    )[0]


@lru_cache(maxsize=1 << 10)
def _apply_primitive(name: str, a: _Interval, b: _Interval) -> _Interval:
    """Return the interval of the primitive `name` on `a` and `b`. A unary one has `b = a`."""
    low, high = _compute_limits(name, a, b)
    downward = upward = max(a.divergence, b.divergence)
    match name:
        case "max":
            downward = min(a.divergence_low, b.divergence_low)
            upward = max(a.divergence_high, b.divergence_high)
        case "min":
            downward = max(a.divergence_low, b.divergence_low)
            upward = min(a.divergence_high, b.divergence_high)
        case "/" if b.contains_zero:
            downward = upward = _POLE
        case "tan" if math.isinf(high):
            downward = upward = _POLE
        case "exp":
            upward = _POLE if a.divergence_high else _NONE
            low = low if a.divergence_low else max(low, math.ulp(0.0))  # Zero is only its limit at infinity.
        case "expt" if b.divergence or (a.contains_zero and b.low < 0):
            upward = _POLE
        case "log" if a.contains_zero or a.divergence:
            downward = upward = _LOGARITHMIC
    return _Interval(low, high, downward * math.isinf(low), upward * math.isinf(high))


def _compute_limits(name: str, a: _Interval, b: _Interval) -> tuple[float, float]:
    """Return limits that contain every value of the primitive `name`."""
    a_limits: tuple[float, float] = a.low, a.high
    b_limits: tuple[float, float] = b.low, b.high
    match name:
        case "sin" | "cos":
            return -1.0, 1.0
        case "<" | "<=" | ">" | ">=" | "==" | "!=" | "and" | "or":
            return 0.0, 1.0
        case "mod":
            return -a.magnitudes[1], a.magnitudes[1]
        case "/" if b.contains_zero:
            return -math.inf, math.inf
        case "tan" if a.magnitudes[1] >= math.pi / 2:
            return -math.inf, math.inf
        case "log" if a.contains_zero:
            return -math.inf, max(0.0, evaluate_constant(name, [a.magnitudes[1]]))
        case "abs" | "square" | "sqrt" | "log" | "expt":
            a_limits = a.magnitudes
    # What remains is monotonic in each operand, so the extremes are at the corners.
    if name in ("+", "-", "*", "/", "avg", "max", "min", "expt"):
        corners = [evaluate_constant(name, [first, second]) for first in a_limits for second in b_limits]
    else:
        corners = [evaluate_constant(name, [value]) for value in a_limits]
    # A NaN corner (0*inf, inf - inf, inf/inf) lies between its neighbours, or at 0.
    corners = [0.0 if math.isnan(value) else value for value in corners]
    return min(corners), max(corners)
