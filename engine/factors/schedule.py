"""Factors to a sequence of steps on a few reusable grids, with each common subexpression computed once."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from skerry.engine.expressions.expression import (
    Expression,
    apply_primitive,
    get_column_indices,
    make_constant,
    make_variable,
)
from skerry.engine.expressions.opcodes import CODES, VARIABLE, Operator, get_operator
from skerry.engine.panel_operators.registry import PanelOperator

ZERO_COLUMN = -1
"""The index of a virtual column of zeros, whose grid is missing in the cells that have no row."""
# Beyond these limits a row-wise subtree gets a grid of its own, so that a long sum keeps few grids alive.
_MAX_FUSED_INPUTS, _MAX_FUSED_SIZE = 8, 64
_ADDITION = get_operator(CODES["+"])


class Step(NamedTuple):
    """Fill the grid `slot`, which is then the value of the factors with the indices `factor_indices`.

    `action` is a column index to load, a row-wise expression over slots, or a panel operator on
    `operands`, which are slots and, for a quantile, a float.
    """

    action: int | Expression | PanelOperator
    operands: tuple[int | float, ...]
    slot: int
    factor_indices: list[int]


class Schedule(NamedTuple):
    steps: list[Step]
    slot_count: int


class _Node(NamedTuple):
    """`label` is an operator on the nodes `children`, or the expression of a terminal."""

    label: Operator | Expression
    children: tuple[int, ...] = ()


@dataclass
class _Dag:
    """The distinct subexpressions of some factors, each after its operands."""

    nodes: list[_Node] = field(default_factory=list)
    is_constant: list[bool] = field(default_factory=list)
    _indices: dict[tuple[object, ...], int] = field(default_factory=dict)

    def add_expression(self, expression: Expression) -> int:
        return expression.fold_tree(self.add_column, self.add_constant, self.add_operator)

    def add_column(self, column_index: int) -> int:
        return self._add_node(("column", column_index), _Node(make_variable(column_index)), is_constant=False)

    def add_constant(self, value: float) -> int:
        return self._add_node(("constant", value), _Node(make_constant(value)), is_constant=True)

    def add_operator(self, operator: Operator, children: list[int]) -> int:
        window = 0
        if isinstance(operator, PanelOperator):
            window = operator.window
            for position in range(operator.arity):
                # A constant must not give a value to an entity that is absent, or not yet listed.
                if operator.needs_rows(position) and self.is_constant[children[position]]:
                    children[position] = self.add_operator(
                        _ADDITION, [self.add_column(ZERO_COLUMN), children[position]]
                    )
        is_constant = all(self.is_constant[child] for child in children)
        return self._add_node(
            (operator.name, window, *children), _Node(operator, tuple(children)), is_constant
        )

    def _add_node(self, key: tuple[object, ...], node: _Node, is_constant: bool) -> int:
        if key not in self._indices:
            self._indices[key] = len(self.nodes)
            self.nodes.append(node)
            self.is_constant.append(is_constant)
        return self._indices[key]


def _list_steps(dag: _Dag, roots: list[int]) -> list[Step]:
    """Return steps whose slots are node indices. Row-wise operators with one consumer are fused into it."""
    consumer_counts = Counter(child for node in dag.nodes for child in node.children)
    factor_indices: dict[int, list[int]] = {}
    for factor_index, root in enumerate(roots):
        factor_indices.setdefault(root, []).append(factor_index)
    steps: list[Step] = []
    expressions: list[
        Expression
    ] = []  # Each node's value, as a row-wise expression over the nodes with a grid.

    def add_step(
        index: int, action: int | Expression | PanelOperator, operands: Sequence[int | float]
    ) -> None:
        steps.append(Step(action, tuple(operands), index, factor_indices.get(index, [])))
        expressions[index] = make_variable(index)

    def require_grid(index: int) -> int:
        if (expression := expressions[index]) != make_variable(index):
            add_step(index, expression, get_column_indices([expression]))
        return index

    for index, (label, children) in enumerate(dag.nodes):
        expressions.append(label if isinstance(label, Expression) else make_variable(index))
        if isinstance(label, PanelOperator):
            operands: list[int | float] = [*map(require_grid, children[: label.window_position])]
            if label.has_quantile:
                operands.append(float(_get_terminal(dag, children[-1]).program[0, 1]))
            add_step(index, label, operands)
        elif not isinstance(label, Expression):
            expressions[index] = fused = apply_primitive(
                label.name, *(expressions[child] for child in children)
            )
            is_large = fused.size > _MAX_FUSED_SIZE or (
                fused.size > 2 * _MAX_FUSED_INPUTS and len(get_column_indices([fused])) > _MAX_FUSED_INPUTS
            )
            if is_large or consumer_counts[index] > 1:
                require_grid(index)
        elif not dag.is_constant[index]:
            add_step(index, int(label.program[0, 1]), ())
        if index in factor_indices:
            require_grid(index)
    return steps


def _get_terminal(dag: _Dag, index: int) -> Expression:
    label = dag.nodes[index].label
    assert isinstance(label, Expression)
    return label


def _assign_slots(steps: list[Step]) -> Schedule:
    """Replace node indices by slots, and reuse each slot after its last use."""
    last_uses = {node: position for position, step in enumerate(steps) for node in _list_nodes(step)}
    slots: dict[int, int] = {}
    free_slots: list[int] = []
    assigned = []
    for position, step in enumerate(steps):
        slots[step.slot] = free_slots.pop() if free_slots else len(slots)
        action = step.action
        if isinstance(action, Expression):
            program = action.program.copy()
            is_variable = program[:, 0] == VARIABLE
            program[is_variable, 1] = [slots[int(node)] for node in program[is_variable, 1]]
            action = Expression(program.data)
        operands = tuple(slots[operand] if isinstance(operand, int) else operand for operand in step.operands)
        assigned.append(Step(action, operands, slots[step.slot], step.factor_indices))
        free_slots += [slots.pop(node) for node in _list_nodes(step) if last_uses[node] == position]
    return Schedule(assigned, len(free_slots))


def _list_nodes(step: Step) -> list[int]:
    return list(
        dict.fromkeys((*(operand for operand in step.operands if isinstance(operand, int)), step.slot))
    )


def build_schedule(factors: Sequence[Expression]) -> Schedule:
    """Return the steps that compute all `factors`."""
    dag = _Dag()
    return _assign_slots(_list_steps(dag, [dag.add_expression(factor) for factor in factors]))
