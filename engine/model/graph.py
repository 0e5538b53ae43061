"""The model representation of every island kind: nodes over expressions and earlier nodes."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from skerry.engine.arrays import Floats
from skerry.engine.evaluation.evaluator import accumulate_expressions, evaluate_expressions
from skerry.engine.expressions.expression import TOKEN, Expression
from skerry.engine.nodes import NodeInput, WeightedSumNode
from skerry.engine.panel.periods import Periods
from skerry.engine.regressions import AnyNode


@dataclass(frozen=True)
class Graph:
    """Nodes in the order of evaluation. The last one, the root, yields the predictions."""

    nodes: tuple[AnyNode, ...]

    def __post_init__(self) -> None:
        if not self.nodes:
            raise ValueError("a graph needs at least one node")
        for index, node in enumerate(self.nodes):
            for source in node.inputs:
                if type(source) is int and not 0 <= source < index:
                    raise ValueError(f"node {index} uses node {source}, but may use only those before it")

    def __getstate__(self) -> dict[str, object]:
        return {"nodes": self.nodes}

    @classmethod
    def from_constant(cls, value: float) -> Graph:
        return cls((WeightedSumNode(kind="mvl", inputs=(), weights=(), intercept=value),))

    @property
    def root(self) -> AnyNode:
        return self.nodes[-1]

    @property
    def grammar(self) -> str | None:
        """The grammar's name if the graph is a single statement, and otherwise None."""
        is_statement = len(self.nodes) == 1 and self.root.kind not in ("sum", "blend")
        return self.root.kind.removesuffix("-dual") if is_statement else None

    @cached_property
    def terms(self) -> tuple[Expression, ...]:
        """The distinct expressions, in order of first use."""
        return tuple({term: 0 for node in self.nodes for term in node.inputs if not isinstance(term, int)})

    @cached_property
    def size(self) -> int:
        """The number of tokens in the terms plus the number of fitted coefficients."""
        return sum(map(len, self.terms)) // TOKEN.size + sum(node.coefficient_count for node in self.nodes)

    @property
    def needs_periods(self) -> bool:
        return any(node.needs_periods for node in self.nodes)

    @cached_property
    def releasable_inputs(self) -> list[list[int]]:
        """For each node, the indices of the nodes that it is the last to use."""
        last_use = {source: index for index, node in enumerate(self.nodes) for source in node.inputs}
        releasable: list[list[int]] = [[] for _ in self.nodes]
        for source, index in last_use.items():
            if isinstance(source, int):
                releasable[index].append(source)
        return releasable

    def evaluate(self, columns: Floats, periods: Periods) -> Floats:
        """Return the unclipped predictions for `columns` (features, rows)."""
        values: dict[int, Floats] = {}
        with np.errstate(all="ignore"):
            for index, node in enumerate(self.nodes):
                if isinstance(node, WeightedSumNode):
                    values[index] = _evaluate_sum(node, values, columns)
                else:
                    values[index] = node.combine_inputs(
                        _evaluate_inputs(node.inputs, values, columns), periods
                    )
                for source in self.releasable_inputs[index]:
                    del values[source]
        return values[len(self.nodes) - 1]

    def flatten_sums(self) -> Graph:
        """Return a graph, equal up to rounding, in which the nested sums at the root are merged into one."""
        is_flat = len(self.nodes) == 1 and len(self.terms) == len(self.root.inputs)
        if is_flat or self.grammar or not isinstance(self.root, WeightedSumNode):
            return self
        coefficients: dict[NodeInput, float] = defaultdict(float, {len(self.nodes) - 1: 1.0})
        intercept = 0.0
        for index in reversed(range(len(self.nodes))):
            if isinstance(node := self.nodes[index], WeightedSumNode) and index in coefficients:
                coefficient = coefficients.pop(index)
                intercept += coefficient * node.intercept
                for source, weight in zip(node.inputs, node.weights, strict=True):
                    coefficients[source] += coefficient * weight
        sources: list[NodeInput] = [
            *sorted(source for source in coefficients if isinstance(source, int)),
            *self.terms,
        ]
        inputs = tuple(source for source in sources if coefficients.get(source))
        root = WeightedSumNode(
            inputs=inputs, weights=tuple(coefficients[source] for source in inputs), intercept=intercept
        )
        return Graph((*self.nodes, root)).prune_unused()

    def prune_unused(self) -> Graph:
        """Return the graph without the nodes that the root does not depend on."""
        builder = GraphBuilder()
        return builder.build_graph(builder.add_graph(self))


def _evaluate_sum(node: WeightedSumNode, values: dict[int, Floats], columns: Floats) -> Floats:
    """Evaluate `node` without storing its terms' values. `values` has those of earlier nodes, by index."""
    total = np.full(columns.shape[1], node.intercept, np.float64)
    for input_type, group in groupby(zip(node.inputs, node.weights, strict=True), lambda pair: type(pair[0])):
        inputs, weights = zip(*group, strict=True)
        if input_type is int:
            for source, weight in zip(inputs, weights, strict=True):
                total += weight * values[source]
        else:
            accumulate_expressions(inputs, weights, columns, total)
    return total


def _evaluate_inputs(inputs: tuple[NodeInput, ...], values: dict[int, Floats], columns: Floats) -> Floats:
    """Return the values (inputs, rows) of `inputs`. `values` has those of earlier nodes, by index."""
    term_values = evaluate_expressions([source for source in inputs if not isinstance(source, int)], columns)
    if len(term_values) == len(inputs):
        return term_values
    rows = iter(term_values)
    return np.array([values[source] if isinstance(source, int) else next(rows) for source in inputs])


class GraphBuilder:
    """Collects nodes and deduplicates them, so that common ancestors are stored once."""

    def __init__(self) -> None:
        self._node_indices: dict[AnyNode, int] = {}

    def add_node(self, node: AnyNode) -> int:
        """Add `node` unless an equal one is present, and return its index."""
        return self._node_indices.setdefault(node, len(self._node_indices))

    def add_graph(self, graph: Graph) -> int:
        """Add the nodes that the root of `graph` depends on, and return the root's index."""
        reachable: set[NodeInput] = {len(graph.nodes) - 1}
        for index in reversed(range(len(graph.nodes))):
            reachable.update(graph.nodes[index].inputs if index in reachable else ())
        new_indices: dict[NodeInput, NodeInput] = {}
        for index, node in enumerate(graph.nodes):
            if index in reachable:
                inputs = tuple(map(new_indices.get, node.inputs, node.inputs, strict=True))
                new_indices[index] = root = self.add_node(replace(node, inputs=inputs))
        return root

    def build_graph(self, root: int) -> Graph:
        """Return the graph of the nodes up to the index `root`."""
        return Graph(tuple(self._node_indices)[: root + 1])
