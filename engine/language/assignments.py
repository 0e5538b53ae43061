"""Any text that a model prints, one statement or numbered assignments, as a graph that is not yet fitted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from skerry.engine.errors import SkerryError
from skerry.engine.expressions.expression import Expression, get_column_indices, make_variable
from skerry.engine.expressions.opcodes import ARITY, CODES
from skerry.engine.language.dialects import NATIVE, Dialect
from skerry.engine.language.parser import Assignment, Wff, parse_text
from skerry.engine.language.syntax import make_syntax_error
from skerry.engine.nodes import BlendNode, NodeInput, WeightedSumNode

type UnfittedNode = WeightedSumNode | BlendNode | Wff

_VALID_FORMS_MESSAGE = (
    "a line that uses earlier lines must be like 1 + 2*t1 - t2 or t1*t2 + (1 - t1)*t3, "
    "or be the last and like min(max(t1, -5), 5)"
)


@dataclass(frozen=True)
class UnfittedGraph:
    """The nodes of a graph, with its statements unfitted, and any written lower and upper bound."""

    nodes: tuple[UnfittedNode, ...]
    bounds: tuple[Expression, Expression] | None = None

    @property
    def terms(self) -> list[Expression]:
        inputs = [
            *(node.terms if isinstance(node, Wff) else node.inputs for node in self.nodes),
            self.bounds or (),
        ]
        return list({term: None for sources in inputs for term in sources if not isinstance(term, int)})


def parse_unfitted_graph(text: str, names: Sequence[str], dialect: Dialect = NATIVE) -> UnfittedGraph:
    """Parse `text` over the columns `names`. Sums and blends keep their weights; the root is last."""
    lines = parse_text(text, names, dialect)
    if isinstance(lines, Wff):
        return UnfittedGraph((lines,))
    if bounds := _match_bounds(lines, len(names)):
        lines.pop()
    nodes: list[UnfittedNode] = []
    sources: list[NodeInput] = [make_variable(index) for index in range(len(names))]
    for line in lines:
        if line.grammar is None and not _uses_lines(line.terms[0], len(names)):
            sources.append(line.terms[0])
            continue
        try:
            nodes.append(_build_node(line, sources, len(names)))
        except ValueError as error:
            raise make_syntax_error(text, line.position, f"{error},") from None
        sources.append(len(nodes) - 1)
    if isinstance(sources[-1], Expression):
        nodes.append(WeightedSumNode(inputs=(sources[-1],), weights=(1.0,)))
    return UnfittedGraph(tuple(nodes), bounds)


def parse_statement(text: str, names: Sequence[str]) -> Wff:
    """Return the single statement in `text`, without the bounds that `str(model)` may add to it."""
    match parse_unfitted_graph(text, names).nodes:
        case (Wff() as wff,):
            return wff
    raise SkerryError("give one statement here, such as mvlregress(a, b); and not assignments")


def _match_bounds(lines: list[Assignment], column_count: int) -> tuple[Expression, Expression] | None:
    """Return `(lower, upper)` if the last line is `min(max(previous line, lower), upper)`."""
    if len(lines) < 2 or lines[-1].grammar is not None:
        return None
    operands = _split_operands(lines[-1].terms[0], "min")
    inner_operands = operands and _split_operands(operands[0], "max")
    if (
        not operands
        or not inner_operands
        or inner_operands[0] != make_variable(column_count + len(lines) - 2)
    ):
        return None
    bounds = inner_operands[1], operands[1]
    return None if any(bound.is_factor or _uses_lines(bound, column_count) for bound in bounds) else bounds


def _split_operands(term: Expression, name: str) -> tuple[Expression, Expression] | None:
    """Return the two operands of `term` if its root is the binary operator `name`."""
    program = term.program
    if program[-1, 0] != CODES[name]:
        return None
    stack_heights = np.cumsum(1 - ARITY[program[:-1, 0].astype(int)])
    boundary = np.flatnonzero(stack_heights == 1)[-1] + 1
    return Expression(program[:boundary].data), Expression(program[boundary:-1].data)


def _uses_lines(term: Expression, column_count: int) -> bool:
    return max(get_column_indices([term]), default=-1) >= column_count


def _build_node(line: Assignment, sources: list[NodeInput], column_count: int) -> UnfittedNode:
    if line.grammar is not None:
        return Wff(line.grammar, tuple(_resolve_term(term, sources, column_count) for term in line.terms))
    tree: Any = line.terms[0].fold_tree(int, float, lambda operator, operands: (operator.name, *operands))
    match tree:
        case ("+", ("*", int(gate), int(first)), ("*", ("-", float(1), int(second_gate)), int(second))) if (
            gate == second_gate
        ):
            return BlendNode(inputs=(sources[gate], sources[first], sources[second]))
    return _build_sum(tree, sources)


def _resolve_term(term: Expression, sources: list[NodeInput], column_count: int) -> Expression:
    if not _uses_lines(term, column_count):
        return term
    if term.size > 1 or isinstance(source := sources[get_column_indices([term])[0]], int):
        raise ValueError("a statement's terms must be expressions of columns, or the names of such lines")
    return source


def _build_sum(tree: Any, sources: list[NodeInput]) -> WeightedSumNode:
    summands = []
    while isinstance(tree, tuple) and tree[0] in ("+", "-"):
        operator, tree, last = tree
        summands.append((1.0 if operator == "+" else -1.0, last))
    intercept, inputs, weights = 0.0, [], []
    for sign, summand in [(1.0, tree), *reversed(summands)]:
        match summand:
            case float(value):
                intercept += sign * value
                continue
            case int(source):
                weight = sign
            case ("neg", int(source)):
                weight = -sign
            case ("*", float(coefficient), int(source)) | ("*", int(source), float(coefficient)):
                weight = sign * coefficient
            case _:
                raise ValueError(_VALID_FORMS_MESSAGE)
        inputs.append(sources[source])
        weights.append(weight)
    return WeightedSumNode(inputs=tuple(inputs), weights=tuple(weights), intercept=intercept)
