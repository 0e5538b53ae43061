"""Construction of migrants, and their serialization as Arrow buffers."""

import pickle
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from skerry.engine.arrays import Array, Floats
from skerry.engine.evaluation.evaluator import evaluate_expressions
from skerry.engine.expressions.expression import Expression
from skerry.engine.factors.rank_codes import RANK_SCALE
from skerry.engine.model.graph import Graph
from skerry.engine.nodes import WeightedSumNode
from skerry.engine.panel.panel import Panel
from skerry.islands.individual import Individual, Migrant
from skerry.islands.problem import Problem
from skerry.islands.protocol import Island
from skerry.islands.settings import MAX_TERMS

_TERM_BYTES = 1 << 25  # The budget for the semantics of one migrant's terms.
_MIN_TERMS, _MAX_LINEAGE_TERMS = 6, 8
_SAMPLE_ROWS = 128
_STREAM_OVERHEAD_BYTES = 1024
_SCHEMA = pa.schema([("vector", pa.uint8())])  # The bytes of float64 values, or of the ranks of a factor.


def select_dominant_terms(graph: Graph, panel: Panel) -> tuple[Expression, ...]:
    """Return the terms of `graph` by descending contribution on `panel`, within `_TERM_BYTES`."""
    max_terms = min(
        max(_TERM_BYTES // (8 * panel.row_count), _MIN_TERMS),
        MAX_TERMS if graph.grammar else _MAX_LINEAGE_TERMS,
    )
    root = graph.flatten_sums().root
    if not isinstance(root, WeightedSumNode) or not all(
        isinstance(source, Expression) for source in root.inputs
    ):
        return graph.terms[::-1][:max_terms] if len(graph.nodes) > 1 else graph.terms[:max_terms]
    terms = [source for source in root.inputs if isinstance(source, Expression)]
    with np.errstate(all="ignore"):
        deviations = evaluate_expressions(
            terms, panel.columns[:, :: -(-panel.row_count // _SAMPLE_ROWS)]
        ).std(axis=1)
    return tuple(
        terms[index] for index in np.argsort(-deviations * np.abs(root.weights), kind="stable")[:max_terms]
    )


def build_migrant(
    individual: Individual, semantics: Floats | None, island: Island, problem: Problem
) -> Migrant:
    """Return `individual` as a migrant. If `semantics` is None, they are recomputed from its model."""
    panel = problem.panel
    graph, has_factors = individual.graph, problem.history is not None
    terms = graph.terms if has_factors else select_dominant_terms(graph, panel)
    term_semantics = island.evaluate_terms(terms)
    if semantics is None and has_factors:
        ranks = np.reshape(term_semantics, (-1, panel.row_count)) / RANK_SCALE + 0.5
        semantics = graph.root.combine_inputs(ranks, panel.periods)
    elif semantics is None:
        semantics = graph.evaluate(panel.columns, panel.periods)
    parts = problem.objective.compute_loss_parts(semantics[None])[0]
    return Migrant(individual, parts, semantics, terms, term_semantics)


def to_arrow(migrants: Sequence[Migrant]) -> pa.Buffer:
    """Serialize `migrants` as an IPC stream: a batch for each vector, and the models in the schema."""
    terms = {
        term: vector
        for migrant in migrants
        for term, vector in zip(migrant.terms, migrant.term_semantics, strict=True)
    }
    models = pickle.dumps(
        (
            {term: vector.dtype for term, vector in terms.items()},
            [(migrant.individual, migrant.terms) for migrant in migrants],
        )
    )
    schema = _SCHEMA.with_metadata({"models": models})
    vectors = [
        *terms.values(),
        *(vector for migrant in migrants for vector in (migrant.loss_parts, migrant.semantics)),
    ]
    batches = [
        pa.record_batch(
            [pa.Array.from_buffers(pa.uint8(), vector.nbytes, [None, pa.py_buffer(vector)])], schema=schema
        )
        for vector in vectors
    ]
    # Preallocated, so that a long panel's vectors are copied once.
    buffer = pa.allocate_buffer(
        len(models) + _STREAM_OVERHEAD_BYTES + sum(map(pa.ipc.get_record_batch_size, batches))
    )
    sink = pa.FixedSizeBufferWriter(buffer)
    with pa.ipc.new_stream(sink, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return buffer.slice(0, sink.tell())


def from_arrow(buffer: pa.Buffer) -> list[Migrant]:
    """Deserialize a `buffer` from a worker of this run. The migrants' vectors are views of it."""
    reader = pa.ipc.open_stream(buffer)
    batches = iter(reader)

    def read_vector(dtype: DTypeLike = np.float64) -> Array:
        batch = next(batches)
        return np.frombuffer(batch[0].buffers()[1], np.uint8, len(batch)).view(dtype)

    term_types, models = pickle.loads(reader.schema.metadata[b"models"])
    semantics = {term: read_vector(dtype) for term, dtype in term_types.items()}
    return [
        Migrant(individual, read_vector(), read_vector(), terms, [semantics[term] for term in terms])
        for individual, terms in models
    ]
