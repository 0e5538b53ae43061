"""A graph as text in the Estimator language."""

from collections.abc import Sequence

from skerry.engine.expressions.expression import MAX_SIZE
from skerry.engine.expressions.primitives import NEGATION_LEVEL
from skerry.engine.language.formatter import format_expression, format_number, format_statement
from skerry.engine.model.graph import Graph
from skerry.engine.model.output_bounds import Bounds
from skerry.engine.nodes import BlendNode, Node, NodeInput, WeightedSumNode

_TOKENS_PER_SUMMAND = 3  # A weight, its product and the addition.


def format_graph(graph: Graph, names: Sequence[str], bounds: Bounds | None = None) -> str:
    """Return the statement that fits to `graph` again; if there is none, or with `bounds`, assignments."""
    if graph.grammar is None:
        return format_assignments(graph, names, bounds)
    terms = [format_expression(term, names) for term in graph.root.inputs if not isinstance(term, int)]
    text, prefix = format_statement(graph.grammar, terms or ["1"]), _choose_label_prefix(names)
    return (
        f"{prefix}1 = {text}\n{prefix}2 = {format_bounds(f'{prefix}1', bounds, names)};" if bounds else text
    )


def format_equation(graph: Graph, names: Sequence[str], bounds: Bounds | None = None) -> str:
    """Return a single weighted sum with its coefficients, and any other `graph` as `format_graph` does."""
    terms = [term for term in graph.root.inputs if not isinstance(term, int)]
    size = sum(term.size + _TOKENS_PER_SUMMAND for term in (*terms, *(bounds or ())))
    if len(graph.nodes) > 1 or not isinstance(graph.root, WeightedSumNode) or size >= MAX_SIZE:
        return format_graph(graph, names, bounds)
    text = _format_sum(graph.root, [format_expression(term, names, NEGATION_LEVEL) for term in terms])
    return format_bounds(text, bounds, names) if bounds else text


def format_bounds(text: str, bounds: Bounds, names: Sequence[str]) -> str:
    """Return the expression `text`, clipped to `bounds`."""
    return f"min(max({text}, {format_expression(bounds[0], names)}), {format_expression(bounds[1], names)})"


def format_assignments(graph: Graph, names: Sequence[str], bounds: Bounds | None = None) -> str:
    """Return one line for each term, each node and the bounds. The last line is the prediction."""
    prefix, lines, labels = _choose_label_prefix(names), list[str](), dict[NodeInput, str]()

    def add_line(source: NodeInput, text: str) -> None:
        labels[source] = f"{prefix}{len(lines) + 1}"
        lines.append(f"{labels[source]} = {text.removesuffix(';')};")

    for index, node in enumerate(graph.nodes):
        for source in node.inputs:
            if source not in labels and not isinstance(source, int):
                add_line(source, format_expression(source, names))
        add_line(index, _format_node(node, [labels[source] for source in node.inputs]))
    if bounds:
        add_line(len(graph.nodes), format_bounds(labels[len(graph.nodes) - 1], bounds, names))
    return "\n".join(lines)


def _choose_label_prefix(names: Sequence[str]) -> str:
    """Return a prefix for numbered labels that collides with none of the column `names`."""
    prefix = "t"
    while any(name.startswith(prefix) and name[len(prefix) :].isdecimal() for name in names):
        prefix += "_"
    return prefix


def _format_node(node: Node, inputs: list[str]) -> str:
    if isinstance(node, WeightedSumNode):
        return _format_sum(node, inputs)
    if isinstance(node, BlendNode):
        return "{0}*{1} + (1 - {0})*{2}".format(*inputs)
    return format_statement(node.kind.removesuffix("-dual"), inputs)


def _format_sum(node: WeightedSumNode, inputs: list[str]) -> str:
    words = [format_number(node.intercept)]
    for weight, source in zip(node.weights, inputs, strict=True):
        words += [
            "-" if weight < 0 else "+",
            source if abs(weight) == 1 else f"{format_number(abs(weight))}*{source}",
        ]
    return " ".join(words).removeprefix("0 + ")
