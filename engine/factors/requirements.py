"""What factors need from a table: periods, entities, history, and columns of numbers or of groups."""

from collections.abc import Sequence

import numpy as np

from skerry.engine.arrays import Ints
from skerry.engine.errors import SkerryError
from skerry.engine.expressions.expression import Expression
from skerry.engine.expressions.opcodes import CONSTANT, VARIABLE, get_operator
from skerry.engine.factors.grid_layout import GridLayout
from skerry.engine.panel_operators.registry import PanelOperator


def needs_history(factors: Sequence[Expression]) -> bool:
    """Return whether a value of `factors` depends on other rows."""
    return any(operator.scope != "row" for factor in factors for operator in factor.panel_operators)


def compute_lookback(factors: Sequence[Expression]) -> int:
    """Return the number of earlier periods that a value of `factors` depends on."""
    return max((factor.lookback for factor in factors), default=0)


def find_numeric_columns(terms: Sequence[Expression]) -> set[int]:
    """Return the indices of the columns that `terms` read other than as the groups of a group operator."""
    indices = set()
    for term in terms:
        tokens = list(term.iterate_tokens())
        for (code, operand), (next_code, _) in zip(tokens, [*tokens[1:], (CONSTANT, 0)], strict=True):
            consumer = get_operator(next_code) if next_code > CONSTANT else None
            if code == VARIABLE and not (isinstance(consumer, PanelOperator) and consumer.scope == "group"):
                indices.add(int(operand))
    return indices


def build_history_layout(
    factors: Sequence[Expression], row_count: int, periods: Ints | None, entities: Ints | None
) -> GridLayout:
    """Return the layout for a model's `factors`, or refuse rows that cannot give them a value.

    `periods` are indices in time order, from 0 and without gaps.
    """
    if not needs_history(factors):
        return GridLayout.from_indices(np.zeros(row_count, np.int64), np.arange(row_count))
    if periods is None:
        raise SkerryError("the formula has panel operators, which need each row's period")
    lookback, period_count = compute_lookback(factors), int(periods.max()) + 1
    if period_count <= lookback:
        raise SkerryError(
            f"too little history: the formula needs {lookback + 1} periods (a lookback of {lookback} and the "
            f"current one), but the table has {period_count}"
        )
    if lookback and entities is None and period_count < row_count:
        raise SkerryError("the formula reads earlier periods, so it needs each row's entity")
    return GridLayout.from_indices(periods, entities)
