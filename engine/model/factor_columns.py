"""Factors as further columns, so that regressions and the row-wise interpreter need not know about them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from skerry.engine.expressions.expression import Expression, make_variable
from skerry.engine.model.graph import Graph


def map_factors_to_columns(factors: Sequence[Expression], column_count: int) -> dict[Expression, Expression]:
    """Map each of `factors` to the variable of a column that follows the first `column_count`."""
    return {factor: make_variable(index) for index, factor in enumerate(factors, column_count)}


def replace_terms(graph: Graph, replacements: Mapping[Expression, Expression]) -> Graph:
    """Return `graph` with each term that is a key of `replacements` replaced by its value."""
    if not replacements:
        return graph
    return Graph(
        tuple(
            replace(
                node,
                inputs=tuple(
                    source if isinstance(source, int) else replacements.get(source, source)
                    for source in node.inputs
                ),
            )
            for node in graph.nodes
        )
    )
