"""Evaluation of random trees R, with a cache of `tanh(R/2)` for the trees that recur."""

import math
from typing import NamedTuple

import numpy as np

from skerry.engine.arrays import Floats, Ints, align_columns, allocate_aligned
from skerry.engine.evaluation.instructions import InterpreterWorkspace, get_thread_workspace
from skerry.engine.evaluation.interpreter import BLOCK_ROWS
from skerry.engine.jit.decorators import jit_inline
from skerry.engine.jit.loops import vectorize_rows
from skerry.engine.jit.vector_math import TANH_SATURATION_POINT, tanh_of_half
from skerry.islands.semantic.random_trees import (
    RandomTreeSpec,
    count_depth1_trees,
    get_depth1_tree_index,
    run_tree,
)

_SCRATCH_SLOT_COUNT = 2
_MAX_DEPTH1_CACHE_FLOATS = 1 << 19  # Outside the CPU cache, loading a depth-1 tree costs more than computing.


class TreeEvaluationContext(NamedTuple):
    """The columns and buffers for evaluating random trees.

    `tanh_values` has two scratch slots for a record's trees, followed by one slot for each cacheable tree.
    `tree_sizes` is 0 for a slot that is not filled yet. The cacheable trees are the `pool_size` trees whose
    seeds start at `pool_seed`, or the depth-1 trees if `pool_size` is 0.
    """

    columns: Floats
    row_count: int
    spec: RandomTreeSpec
    workspace: InterpreterWorkspace
    tanh_values: Floats
    tree_sizes: Ints
    pool_size: int
    pool_seed: int


def create_tree_context(
    columns: Floats, spec: RandomTreeSpec, pool_size: int | None = None, pool_seed: int = 0
) -> TreeEvaluationContext:
    """Allocate a context. `pool_size=0` caches the depth-1 trees if they fit; `None` disables the cache."""
    row_count, depth1_count = columns.shape[1], count_depth1_trees(spec)
    caches_depth1 = pool_size == 0 and depth1_count * row_count <= _MAX_DEPTH1_CACHE_FLOATS
    slot_count = _SCRATCH_SLOT_COUNT + (depth1_count if caches_depth1 else pool_size or 0)
    return TreeEvaluationContext(
        columns=align_columns(columns),
        row_count=row_count,
        spec=spec,
        workspace=get_thread_workspace(),
        tanh_values=allocate_aligned(slot_count, row_count),
        tree_sizes=np.zeros(slot_count, np.int64),
        pool_size=pool_size or 0,
        pool_seed=pool_seed,
    )


@vectorize_rows
def _replace_with_tanh(row: int, values: Floats) -> None:
    values[row] = tanh_of_half(values[row])


@vectorize_rows
def _has_unsaturated_value(row: int, values: Floats) -> bool:
    return not abs(values[row]) >= TANH_SATURATION_POINT


@vectorize_rows
def _replace_with_sign(row: int, values: Floats) -> None:
    values[row] = math.copysign(1.0, values[row])


@jit_inline
def _apply_tanh(values: Floats) -> None:
    """Compute `tanh(values/2)` in place. On unscaled inputs all rows often saturate, so the sign suffices."""
    row_count = len(values)
    sample_minimum = min(abs(values[0]), abs(values[row_count // 2]), abs(values[row_count - 1]))
    if sample_minimum >= TANH_SATURATION_POINT and not _has_unsaturated_value(row_count, (values,)):
        _replace_with_sign(row_count, (values,))
    else:
        _replace_with_tanh(row_count, (values,))


@jit_inline
def evaluate_tree(context: TreeEvaluationContext, seed: int, shape: int, use_tanh: bool, out: Floats) -> int:
    """Write a tree's values R to `out`, or `tanh(R/2)` if `use_tanh`, and return its size."""
    for start in range(0, context.row_count, BLOCK_ROWS):
        block = out[start : min(start + BLOCK_ROWS, context.row_count)]
        size = run_tree(context.spec, seed, shape, context.columns, start, context.workspace, block)
        if use_tanh:
            _apply_tanh(block)
    return size


@jit_inline
def get_tanh_values(context: TreeEvaluationContext, seed: int, scratch_slot: int) -> tuple[Floats, int]:
    """Return a tree's `tanh(R/2)` and size. An uncacheable tree is written to `scratch_slot`, 0 or 1."""
    shape = 2 * context.spec.max_depth
    index = (
        seed - context.pool_seed if context.pool_size else get_depth1_tree_index(context.spec, seed, shape)
    )
    is_cacheable = np.uint64(index) < np.uint64(len(context.tree_sizes) - _SCRATCH_SLOT_COUNT)
    slot = np.uint64(_SCRATCH_SLOT_COUNT + index if is_cacheable else scratch_slot)
    if not (is_cacheable and context.tree_sizes[slot]):
        context.tree_sizes[slot] = evaluate_tree(context, seed, shape, True, context.tanh_values[slot])
    return context.tanh_values[slot], context.tree_sizes[slot]
