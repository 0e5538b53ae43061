"""Terms as postfix programs in fixed-size arrays, which kernels edit in place."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skerry.engine.arrays import Floats, Ints, allocate_aligned
from skerry.engine.expressions.expression import Expression
from skerry.engine.expressions.opcodes import ARITY
from skerry.engine.jit.decorators import jit_function
from skerry.engine.jit.vector_ops import append_tokens

MAX_TERM_LENGTH = 96
"""The maximum token count of an editable term."""
TERM_CAPACITY = 4 * MAX_TERM_LENGTH
"""The buffer length for a term, which can exceed `MAX_TERM_LENGTH` until its length is checked."""


class TermBuffer(NamedTuple):
    """`programs` (slots, TERM_CAPACITY, 2) and their `lengths`. The first `term_count[0]` slots are used."""

    programs: Floats
    lengths: Ints
    term_count: Ints


def allocate_term_buffer(slot_count: int) -> TermBuffer:
    return TermBuffer(
        allocate_aligned(slot_count, 2 * TERM_CAPACITY).reshape(slot_count, TERM_CAPACITY, 2),
        np.zeros(slot_count, np.int64),
        np.zeros(1, np.int64),
    )


def fill_term_buffer(buffer: TermBuffer, terms: Sequence[Expression]) -> TermBuffer:
    """Load the editable `terms` into `buffer` and return it. The last slot stays free for a candidate."""
    selected = [term for term in terms if term.size <= MAX_TERM_LENGTH][: len(buffer.lengths) - 1]
    for slot, term in enumerate(selected):
        buffer.programs[slot, : term.size], buffer.lengths[slot] = term.program, term.size
    buffer.term_count[0] = len(selected)
    return buffer


@jit_function
def store_term(buffer: TermBuffer, slot: int, program: Floats, length: int) -> None:
    buffer.lengths[slot] = append_tokens(buffer.programs[slot], 0, program, 0, length)


@jit_function
def remove_term(buffer: TermBuffer, slot: int) -> None:
    """Remove the term in `slot` by moving the last term there."""
    buffer.term_count[0] = last_slot = buffer.term_count[0] - 1
    store_term(buffer, slot, buffer.programs[last_slot], buffer.lengths[last_slot])


@jit_function
def find_subtree_start(program: Floats, root: int) -> int:
    """Return the index of the first token of the subtree whose last token is `program[root]`."""
    start, pending_operands = root, ARITY[int(program[root, 0])]
    while pending_operands:
        start -= 1
        pending_operands += ARITY[int(program[start, 0])] - 1
    return start


@jit_function
def compute_depth(program: Floats, stack: Floats) -> int:
    """Return the tree depth of `program`, using `stack` as scratch space."""
    top = -1
    for index in range(len(program)):
        arity = ARITY[int(program[index, 0])]
        top += 1 - arity
        stack[top] = max(stack[top], stack[top + arity - 1]) + 1 if arity else 0
    return int(stack[0])
