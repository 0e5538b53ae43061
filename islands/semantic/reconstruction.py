"""Reconstruction of an individual's model graph and provenance from its lineage records."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise, repeat
from typing import Any

import numpy as np

from skerry.engine.arrays import Array, Floats, Ints
from skerry.engine.expressions.expression import TOKEN, Expression, apply_primitive, make_constant
from skerry.engine.jit.decorators import jit_inline, jit_kernel
from skerry.engine.jit.vector_ops import append_tokens
from skerry.engine.model.graph import GraphBuilder
from skerry.engine.model.provenance import Origin, Provenance
from skerry.engine.nodes import BlendNode, WeightedSumNode
from skerry.islands.individual import Individual
from skerry.islands.semantic.lineage import BLOCK_SIZE, GSC, GSM, IMPORTED, TREE, select_ancestors
from skerry.islands.semantic.random_trees import RandomTreeSpec, write_tree

_OPERATOR_NAMES = ("grow", "migration", "gsm", "gsm-ls", "gsc")
_TYPICAL_TERM_LENGTH = 40

# Postfix fragments around the trees of a gate, avg(1, tanh(R/2)), and a block, (tanh(R1/2) - tanh(R2/2))/2.
_TANH_OF_HALF = apply_primitive("tanh", apply_primitive("/", make_constant(2)))
_GATE_PREFIX, _GATE_SUFFIX = make_constant(1).program, apply_primitive("avg", _TANH_OF_HALF).program
_BLOCK_INFIX = _TANH_OF_HALF.program
_BLOCK_SUFFIX = apply_primitive("/", apply_primitive("-", _TANH_OF_HALF), make_constant(2)).program


@jit_inline
def _prepend_tokens(fragment: Floats, tokens: Floats, end: int) -> int:
    append_tokens(tokens, end - len(fragment), fragment, 0, len(fragment))
    return end - len(fragment)


@jit_inline
def _get_max_term_length(spec: RandomTreeSpec) -> int:
    return (4 << spec.max_depth) + BLOCK_SIZE


@jit_kernel
def _write_terms(spec: RandomTreeSpec, records: Array, tokens: Floats, starts: Ints) -> int:
    """Write the terms of `records` backwards from the end of `tokens` until it is full; return the count."""
    start, shape = len(tokens), 2 * spec.max_depth
    for index in range(len(records)):
        record = records[index]
        if start < _get_max_term_length(spec):
            return index
        if record.operator == TREE:
            start = write_tree(spec, record.first_seed, record.second_seed, tokens, start)
        elif record.operator == GSC:
            start = _prepend_tokens(_GATE_SUFFIX, tokens, start)
            start = write_tree(spec, record.first_seed, shape, tokens, start)
            start = _prepend_tokens(_GATE_PREFIX, tokens, start)
        elif record.operator != IMPORTED:
            start = _prepend_tokens(_BLOCK_SUFFIX, tokens, start)
            start = write_tree(spec, record.second_seed, shape, tokens, start)
            start = _prepend_tokens(_BLOCK_INFIX, tokens, start)
            start = write_tree(spec, record.first_seed, shape, tokens, start)
        starts[index] = start
    return len(records)


def build_terms(spec: RandomTreeSpec, records: Array) -> list[Expression]:
    """Return the term of each record: a tree, a gate, a block, or an empty term for an IMPORTED record."""
    tokens = np.empty((_get_max_term_length(spec) + _TYPICAL_TERM_LENGTH * len(records), 2))
    token_bytes, starts, terms = tokens.data.cast("B"), np.empty(len(records), np.int64), list[Expression]()
    while len(terms) < len(records):
        count = _write_terms(spec, records[len(terms) :], tokens, starts)
        offsets = [len(token_bytes), *(starts[:count] * TOKEN.size).tolist()]
        terms += [Expression(token_bytes[start:stop]) for stop, start in pairwise(offsets)]
    return terms


def reconstruct_individual(
    records: Array,
    head: int,
    loss: float,
    imported_individuals: Sequence[Individual],
    spec: RandomTreeSpec,
    island: tuple[int, str],
) -> Individual:
    """Build the individual of `records[head]`. `island` is the index and kind for its provenance.

    The graph sums in lineage order, so its values equal the stored semantics bit for bit.
    """
    records, (head,) = select_ancestors(records, np.array([head]))
    if records["operator"][head] == IMPORTED:
        return imported_individuals[int(records["first_seed"][head])]
    fields = "operator", "generation", "parent", "mate", "step"
    operators, generations, parents, mates, steps = (records[field].tolist() for field in fields)
    record_origins = list(map(_make_origin, repeat(island), generations, operators))
    terms, child_counts = build_terms(spec, records), Counter(parents + mates)
    builder, term_origins = GraphBuilder(), dict[Expression, Origin]()
    # For each record: a node index, or a pending (inputs, weights, intercept) that an only child can extend.
    nodes: list[Any] = []

    def finalize_node(index: int) -> int:
        if not isinstance(nodes[index], int):
            inputs, weights, intercept = nodes[index]
            nodes[index] = builder.add_node(
                WeightedSumNode(inputs=tuple(inputs), weights=tuple(weights), intercept=intercept)
            )
        node_index: int = nodes[index]
        return node_index

    for index, (operator, parent, term) in enumerate(zip(operators, parents, terms, strict=True)):
        term_origins.setdefault(term, record_origins[index])
        if operator == IMPORTED:
            imported = imported_individuals[records["first_seed"][index]]
            nodes.append(builder.add_graph(imported.graph))
            term_origins = dict(zip(imported.graph.terms, imported.origins.terms, strict=True)) | term_origins
            record_origins[index] = imported.origins.birth
        elif operator == TREE:
            nodes.append(([term], [1.0], 0.0))
        elif operator == GSC:
            blend = BlendNode(inputs=(term, finalize_node(parent), finalize_node(mates[index])))
            nodes.append(builder.add_node(blend))
        else:
            if operator == GSM and child_counts[parent] == 1 and not isinstance(nodes[parent], int):
                nodes.append(nodes[parent])
            else:
                weight, intercept = float(records["parent_weight"][index]), float(records["intercept"][index])
                nodes.append(([finalize_node(parent)], [weight], intercept))
            nodes[-1][0].append(term)
            nodes[-1][1].append(steps[index])
    graph = builder.build_graph(finalize_node(head))
    parent_origins = tuple(record_origins[index] for index in (parents[head], mates[head]) if index >= 0)
    provenance = Provenance(
        record_origins[head], parent_origins, tuple(term_origins[term] for term in graph.terms)
    )
    return Individual(graph, loss, provenance)


@lru_cache(maxsize=1 << 12)
def _make_origin(island: tuple[int, str], generation: int, operator: int) -> Origin:
    return Origin(*island, generation, _OPERATOR_NAMES[operator])
