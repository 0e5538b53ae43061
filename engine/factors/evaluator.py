"""Runs factor schedules on a table's columns."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache

import numpy as np

from skerry.engine.arrays import Floats, allocate_aligned
from skerry.engine.evaluation.evaluator import evaluate_expressions
from skerry.engine.expressions.expression import Expression, apply_primitive, make_constant, make_variable
from skerry.engine.expressions.simplification import simplify_expression
from skerry.engine.factors.grid_layout import GridLayout
from skerry.engine.factors.schedule import ZERO_COLUMN, Schedule, build_schedule
from skerry.engine.jit.cache import get_cache_directory
from skerry.engine.panel_operators.registry import PANEL_OPERATORS, PanelOperator

_WORKSPACE_BYTES = 1 << 30
_MIN_SLOT_LIMIT = 16

type Columns = Mapping[int, Floats] | Floats
"""The values (rows) of each column index that the factors read. Missing values are not imputed."""


def _build_bounded_schedules(
    factors: Sequence[Expression], offset: int, max_slots: int
) -> Iterator[tuple[int, Schedule]]:
    """Halve `factors` until each part fits `max_slots` grids, and yield each part's offset and schedule."""
    if (schedule := build_schedule(factors)).slot_count <= max_slots or len(factors) == 1:
        yield offset, schedule
    else:
        middle = len(factors) // 2
        yield from _build_bounded_schedules(factors[:middle], offset, max_slots)
        yield from _build_bounded_schedules(factors[middle:], offset + middle, max_slots)


def iterate_factor_grids(
    factors: Sequence[Expression],
    columns: Columns,
    layout: GridLayout,
    workspace_bytes: int = _WORKSPACE_BYTES,
) -> Iterator[tuple[int, Floats]]:
    """Yield each factor's index and flat grid, in any order. A grid is valid until the next one is requested.

    Common subexpressions are computed once, unless keeping them would take more than `workspace_bytes`.
    """
    simplified = [simplify_expression(factor, may_be_missing=True) for factor in factors]
    max_slots = max(_MIN_SLOT_LIMIT, workspace_bytes // (8 * layout.cell_count))
    schedules = list(_build_bounded_schedules(simplified, 0, max_slots))
    slots = allocate_aligned(max(schedule.slot_count for _, schedule in schedules), layout.cell_count)
    grids = slots.reshape(len(slots), layout.period_count, layout.width)
    for offset, schedule in schedules:
        for action, operands, slot, factor_indices in schedule.steps:
            if isinstance(action, PanelOperator):
                inputs = (grids[operand] if isinstance(operand, int) else operand for operand in operands)
                action.apply_to_grids(grids[slot], *inputs)
            elif isinstance(action, Expression):
                evaluate_expressions([action], slots, out=slots[slot : slot + 1])
            else:
                values = np.zeros(len(layout.cells)) if action == ZERO_COLUMN else columns[action]
                layout.scatter_rows(values, slots[slot])
            for index in factor_indices:
                yield offset + index, slots[slot]


def evaluate_factors(factors: Sequence[Expression], columns: Columns, layout: GridLayout) -> Floats:
    """Return the values (factors, rows) of `factors`, with NaN where they are missing."""
    values = np.empty((len(factors), len(layout.cells)))
    for index, grid in iterate_factor_grids(factors, columns, layout):
        layout.gather_rows(grid, values[index])
    return values


@cache
def compile_panel_operators() -> None:
    """Compile every operator once per machine, so that no later formula has to wait for the compiler."""
    if (marker := get_cache_directory() / "panel_operators.ready").exists():
        return
    logging.getLogger("skerry").warning(
        "Compiling the panel operators. This takes half a minute, once per machine."
    )
    factors = [
        apply_primitive(
            operator.name,
            *(
                make_constant(0.5) if position >= operator.window_position else make_variable(0)
                for position in range(operator.arity)
            ),
            window=4 * operator.has_window,
        )
        for operator in PANEL_OPERATORS
    ]
    evaluate_factors(factors, np.ones((1, 8)), GridLayout.from_indices(np.arange(8), None))
    with suppress(OSError):  # The cache may have been cleared meanwhile.
        marker.touch()
