"""Random trees as functions of a seed and a shape, so that a lineage stores no trees.

A shape is twice the tree's maximum depth, plus 1 for a full tree.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from skerry.engine.arrays import Floats, Ints
from skerry.engine.evaluation.instructions import (
    InterpreterWorkspace,
    emit_instruction,
    execute_program,
    get_column_address,
    start_program,
)
from skerry.engine.expressions.opcodes import ARITY, CODES, VARIABLE
from skerry.engine.jit.decorators import jit_inline
from skerry.engine.jit.loops import select_branchless
from skerry.islands.rng import STATE_INCREMENT, mix_bits

type TreeGeneratorState = tuple[Any, int, int, int]
"""The SplitMix64 state; the depth bit, which shifts right at each level and is 0 when the tree is complete; a
mask of the pending operands' depth bits; and an integer that is odd if the next node must be a function."""


class RandomTreeSpec(NamedTuple):
    """The function set, terminal set and depth limit of random trees."""

    function_codes: Ints
    feature_count: int
    max_depth: int


def create_tree_spec(primitives: Sequence[str], feature_count: int, max_depth: int) -> RandomTreeSpec:
    return RandomTreeSpec(np.array([CODES[name] for name in primitives]), feature_count, max_depth)


@jit_inline
def _init_tree_state(seed: int, shape: int) -> TreeGeneratorState:
    return np.uint64(seed), 1 << (shape >> 1), 0, 1


@jit_inline
def _generate_node(
    spec: RandomTreeSpec, state: TreeGeneratorState, shape: int
) -> tuple[TreeGeneratorState, int, int, Any]:
    """Return the next state, and the next node's code, arity and column index, in reverse postfix order.

    The root is a function. Any other node is a terminal at the maximum depth, and with probability 1/2 at a
    lower depth unless the tree is full.
    """
    rng_state, depth_bit, pending_mask, force_function = state
    rng_state += STATE_INCREMENT
    bits = mix_bits(rng_state)
    high_bits = np.int64(bits >> np.uint64(32))
    code = spec.function_codes[np.uint64(high_bits * len(spec.function_codes)) >> np.uint64(32)]
    is_function, arity = (np.int64(bits) | force_function) & ~depth_bit & 1, ARITY[np.uint64(code)]
    depth_bit = select_branchless(is_function, depth_bit >> 1, pending_mask & -pending_mask)
    pending_mask ^= select_branchless(is_function & arity, 0, depth_bit)
    return (
        (rng_state, depth_bit, pending_mask, shape),
        select_branchless(is_function, code, VARIABLE),
        select_branchless(is_function, arity, 0),
        high_bits * spec.feature_count >> 32,
    )


def count_depth1_trees(spec: RandomTreeSpec) -> int:
    """Return the exclusive upper bound of `get_depth1_tree_index`."""
    return int(spec.function_codes.max() + 1) * spec.feature_count**2


@jit_inline
def get_depth1_tree_index(spec: RandomTreeSpec, seed: int, shape: int) -> int:
    """Return a unique index if the tree is a binary operator on two columns (one tree in four), else -1."""
    state, code, arity, _ = _generate_node(spec, _init_tree_state(seed, shape), shape)
    state, _, right_arity, right_column = _generate_node(spec, state, shape)
    _, _, left_arity, left_column = _generate_node(spec, state, shape)
    index = (code * spec.feature_count + left_column) * spec.feature_count + right_column
    return -1 if right_arity | left_arity | 2 - arity else int(index)


@jit_inline
def run_tree(
    spec: RandomTreeSpec,
    seed: int,
    shape: int,
    columns: Floats,
    start_row: int,
    workspace: InterpreterWorkspace,
    out: Floats,
) -> int:
    """Evaluate a tree on one block of rows into `out`, without writing its tokens, and return its size."""
    state, cursor, size = _init_tree_state(seed, shape), start_program(workspace, out), 0
    while state[1]:
        state, code, arity, column = _generate_node(spec, state, shape)
        address = get_column_address(columns, column, start_row)
        cursor, size = emit_instruction(workspace, cursor, code, arity, address), size + 1
    execute_program(workspace, cursor, len(out))
    return size


@jit_inline
def write_tree(spec: RandomTreeSpec, seed: int, shape: int, tokens: Floats, end: int) -> int:
    """Write a tree to `tokens[start:end]`, and return `start`."""
    state, start = _init_tree_state(seed, shape), end
    while state[1]:
        state, code, arity, column = _generate_node(spec, state, shape)
        start -= 1
        tokens[start, 0], tokens[start, 1] = code, column * (arity == 0)
    return start
