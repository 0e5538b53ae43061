"""The compiled generation loop of a semantic island."""

from typing import NamedTuple

import numpy as np

from skerry.engine.arrays import Array, Floats, Ints, allocate_aligned
from skerry.engine.jit.decorators import jit_function, jit_inline, jit_kernel
from skerry.engine.jit.loops import select_branchless
from skerry.engine.jit.vector_ops import copy_values
from skerry.engine.objectives.regression import compute_mean_error, sum_errors
from skerry.islands.rng import STATE_INCREMENT, RngState, draw_bits, draw_index, draw_uniform, mix_bits
from skerry.islands.semantic.lineage import GSC, GSM, GSM_LS
from skerry.islands.semantic.operators import FitTarget, apply_operator, evaluate_record
from skerry.islands.semantic.tree_evaluation import TreeEvaluationContext

_MAX_RECORD_SIZE = 1e14
"""Saturation value of a record's size, which crossover increases exponentially."""


class Population(NamedTuple):
    """For each member: its index in the lineage records, its row in the semantics buffer, and its loss."""

    record_indices: Ints
    buffer_rows: Ints
    losses: Floats


class SemanticsBufferPool(NamedTuple):
    """Reference-counted rows of `semantics`. A parent's row is released when its last child is evaluated.

    This halves the memory of two generations, and a child often overwrites a row that is still cached.
    """

    semantics: Floats
    parent_rows: Ints  # (population, 2): the rows that each child reads, or -1.
    reference_counts: Ints  # For each row, and for -1 in the last element.
    free_rows: Ints  # A stack.
    evaluation_order: Ints  # Member indices, sorted by first parent.


def count_buffer_rows(population_size: int, has_crossover: bool) -> int:
    """Return the peak row count: one or two parents for each pending child, and the previous best."""
    return population_size * (1 + has_crossover) + 1


def allocate_buffer_pool(population_size: int, row_count: int, has_crossover: bool) -> SemanticsBufferPool:
    capacity = count_buffer_rows(population_size, has_crossover)
    return SemanticsBufferPool(
        allocate_aligned(capacity, row_count),
        np.empty((population_size, 2), np.int64),
        *np.empty((3, capacity + 1), np.int64),
    )


class VariationParameters(NamedTuple):
    """An island's selection and variation settings, in the types that kernels read."""

    tournament_size: int
    crossover_probability: float
    inflate_probability: float
    max_step: float
    local_search_generations: int
    max_size: float
    seed: int


class GenerationContext(NamedTuple):
    """The fit target, the imported individuals' semantics (SLIM only), and the generator state."""

    target: FitTarget
    imported_semantics: Floats
    rng: RngState


@jit_inline
def _select_by_tournament(losses: Floats, tournament_size: int, rng: RngState) -> int:
    winner, min_loss = 0, np.inf
    for draw in range(tournament_size):
        competitor = draw_index(rng, len(losses))
        loss = losses[np.uint64(competitor)]
        winner = select_branchless((loss < min_loss) | (draw == 0), competitor, winner)
        min_loss = min(loss, min_loss)
    return int(winner)


@jit_inline
def _draw_tree_seed(tree_context: TreeEvaluationContext, rng: RngState) -> int:
    if tree_context.pool_size:
        return int(tree_context.pool_seed + draw_index(rng, tree_context.pool_size))
    return int(np.int64(draw_bits(rng) >> np.uint64(1)))


@jit_function
def _count_blocks(records: Array, head: int) -> int:
    block_count = 0
    while records[head].parent >= 0:
        head, block_count = records[head].parent, block_count + 1
    return block_count


@jit_function
def _deflate_chain(records: Array, record_count: int, head: int, block_count: int, removed_block: int) -> int:
    """Append a copy of the chain that ends at `head`, without `removed_block`. Return the record count."""
    for block in range(block_count, -1, -1):
        if block != removed_block:
            destination = record_count + block - (block > removed_block)
            records[destination] = records[head]
            records[destination].parent = destination - 1 if block else -1
        head = records[head].parent
    return record_count + block_count


@jit_function
def _evaluate_chain(
    tree_context: TreeEvaluationContext, chain: Array, context: GenerationContext, out: Floats
) -> float:
    """Evaluate `chain` from its first record into `out`, update its sizes, and return the error sum."""
    size, target = 0, context.target
    for index in range(len(chain)):
        size += evaluate_record(tree_context, chain[index], out, out, context.imported_semantics, target, out)
        chain[index].size = size
    return float(sum_errors(tree_context.row_count, (out, target.targets, target.is_squared)))


@jit_function
def _sample_offspring(
    tree_context: TreeEvaluationContext,
    parameters: VariationParameters,
    rng: RngState,
    records: Array,
    counters: Ints,
    parents: Population,
    record_indices: Ints,
    parent_rows: Ints,
) -> int:
    """Append each child's record, and fill `record_indices` and `parent_rows`.

    Returns the new record count, or -1 if `records` is too short.
    """
    generation, record_count = counters[0] + 1, counters[1]
    rng[0] = mix_bits(np.uint64(parameters.seed) + np.uint64(generation) * STATE_INCREMENT)
    for child in range(len(record_indices)):
        parent = mate = _select_by_tournament(parents.losses, parameters.tournament_size, rng)
        head = parents.record_indices[parent]
        block_count = _count_blocks(records, head) if parameters.inflate_probability < 1 else 0
        if record_count + block_count >= len(records):
            return -1
        if block_count and draw_uniform(rng) >= parameters.inflate_probability:
            removed_block = 1 + draw_index(rng, block_count)
            record_count = _deflate_chain(records, record_count, head, block_count, removed_block)
            parent_rows[child, 0] = parent_rows[child, 1] = -1
        else:
            record, record_count = records[record_count], record_count + 1
            record.operator = GSM_LS if generation <= parameters.local_search_generations else GSM
            record.generation, record.parent, record.mate = generation, head, -1
            record.first_seed = _draw_tree_seed(tree_context, rng)
            record.second_seed = _draw_tree_seed(tree_context, rng)
            record.intercept, record.parent_weight = 0.0, 1.0
            record.step = parameters.max_step * draw_uniform(rng)
            record.size = records[head].size + 2 * (record.operator == GSM_LS)
            if parameters.crossover_probability and draw_uniform(rng) < parameters.crossover_probability:
                mate = _select_by_tournament(parents.losses, parameters.tournament_size, rng)
                record.operator, record.mate = GSC, parents.record_indices[mate]
                record.size = min(record.size + records[record.mate].size, _MAX_RECORD_SIZE)
            parent_rows[child, 0] = parents.buffer_rows[parent]
            parent_rows[child, 1] = parents.buffer_rows[mate]
        record_indices[child] = record_count - 1
    return int(record_count)


@jit_inline
def _sort_by_parent(parent_rows: Ints, offsets: Ints, order: Ints) -> None:
    """Counting-sort the children by first parent into `order`, so that siblings read a cached row."""
    offsets[:] = total = 0
    for child in range(len(parent_rows)):
        offsets[parent_rows[child, 0]] += 1
    for buffer_row in range(len(offsets)):
        offsets[buffer_row], total = total, total + offsets[buffer_row]
    for child in range(len(parent_rows)):
        order[offsets[parent_rows[child, 0]]] = child
        offsets[parent_rows[child, 0]] += 1


@jit_function
def _evaluate_offspring(
    tree_context: TreeEvaluationContext,
    parameters: VariationParameters,
    context: GenerationContext,
    records: Array,
    buffer_pool: SemanticsBufferPool,
    parents: Population,
    offspring: Population,
) -> None:
    """Compute the buffer rows, semantics and losses of `offspring`. The best parent's row is preserved."""
    semantics, parent_rows, reference_counts, free_rows, order = buffer_pool
    _sort_by_parent(parent_rows, reference_counts, order)
    reference_counts[:] = 0
    reference_counts[-1] = reference_counts[parents.buffer_rows[_find_best_index(parents.losses)]] = 1
    for child in range(len(parent_rows)):
        reference_counts[parent_rows[child, 0]] += 1
        reference_counts[parent_rows[child, 1]] += 1
    free_count = 0
    for buffer_row in range(len(semantics) - 1, -1, -1):
        free_rows[free_count], free_count = buffer_row, free_count + (reference_counts[buffer_row] == 0)
    for child in order[: len(parent_rows)]:
        parent_row, mate_row = parent_rows[child, 0], parent_rows[child, 1]
        for buffer_row in (parent_row, mate_row):
            reference_counts[buffer_row] -= 1
            free_rows[free_count], free_count = buffer_row, free_count + (reference_counts[buffer_row] == 0)
        free_count -= 1
        offspring.buffer_rows[child] = child_row = free_rows[free_count]
        head = offspring.record_indices[child]
        record, out = records[head], semantics[child_row]
        if parent_row < 0:
            chain = records[head - _count_blocks(records, head) : head + 1]
            error_sum = _evaluate_chain(tree_context, chain, context, out)
        else:
            added_size, error_sum = apply_operator(
                tree_context, record, semantics[parent_row], semantics[mate_row], context.target, out
            )
            record.size += added_size
        is_valid = record.size <= parameters.max_size
        offspring.losses[child] = (
            compute_mean_error(error_sum, tree_context.row_count) if is_valid else np.inf
        )


@jit_function
def _find_best_index(losses: Floats) -> int:
    best = 0
    for index in range(len(losses)):
        best = index if losses[index] < losses[best] else best
    return best


@jit_kernel
def apply_elitism(parents: Population, offspring: Population, losses_out: Floats) -> int:
    """Replace the worst child with the best parent if that parent is better than every child.

    Copies the resulting losses to `losses_out`, and returns the record index of the best member.
    """
    best_parent, best, worst = _find_best_index(parents.losses), _find_best_index(offspring.losses), 0
    if parents.losses[best_parent] < offspring.losses[best]:
        for child in range(len(offspring.losses)):
            worst = child if offspring.losses[child] > offspring.losses[worst] else worst
        best = worst
        offspring.record_indices[worst] = parents.record_indices[best_parent]
        offspring.buffer_rows[worst] = parents.buffer_rows[best_parent]
        offspring.losses[worst] = parents.losses[best_parent]
    copy_values(offspring.losses, losses_out)
    return int(offspring.record_indices[best])


@jit_kernel
def run_generations(
    tree_context: TreeEvaluationContext,
    parameters: VariationParameters,
    context: GenerationContext,
    records: Array,
    counters: Ints,
    buffer_pool: SemanticsBufferPool,
    parents: Population,
    offspring: Population,
    loss_history: Floats,
    best_record_indices: Ints,
) -> int:
    """Run `len(best_record_indices)` generations, or fewer if `records` fills up, and return their count.

    `parents` and `offspring` are swapped after each generation. `counters` holds the generation and the
    record count. If `loss_history` is empty, the caller computes the losses and calls `apply_elitism`.
    """
    for index in range(len(best_record_indices)):
        record_count = _sample_offspring(
            tree_context,
            parameters,
            context.rng,
            records,
            counters,
            parents,
            offspring.record_indices,
            buffer_pool.parent_rows,
        )
        if record_count < 0:
            return index
        _evaluate_offspring(tree_context, parameters, context, records, buffer_pool, parents, offspring)
        counters[0], counters[1] = counters[0] + 1, record_count
        if len(loss_history):
            best_record_indices[index] = apply_elitism(parents, offspring, loss_history[index])
        parents, offspring = offspring, parents
    return len(best_record_indices)
