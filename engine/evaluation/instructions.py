"""Translates tokens into interpreter instructions, from the root down.

The translation is branch-free, since the positions of variables are unpredictable. A variable needs no
instruction: its column address is an operand of its parent. Operators work in place at their stack level.
"""

import threading
from typing import Any, NamedTuple

import numpy as np

from skerry.engine.arrays import Array, Floats, Ints, allocate_aligned
from skerry.engine.evaluation.interpreter import (
    BLOCK_ROWS,
    INSTRUCTION_WIDTH,
    call_interpreter,
    compile_interpreter,
)
from skerry.engine.expressions.expression import MAX_NESTING, MAX_SIZE
from skerry.engine.expressions.opcodes import ARITY, CONSTANT, VARIABLE
from skerry.engine.jit.decorators import jit_function, jit_inline
from skerry.engine.jit.loops import select_branchless

# Stack rows whose page offsets are 2.5 kB apart map evenly to the cache sets.
_STACK_ROW_STRIDE = BLOCK_ROWS + 320
_LEVEL_COUNT = MAX_NESTING + 2
_MAX_TOKENS = 4 * MAX_SIZE  # The search combines several expressions of up to `MAX_SIZE` tokens.
_INSTRUCTIONS_OFFSET = 2 * _LEVEL_COUNT
_WORD_BYTES = 8

type Cursor = tuple[int, int]
"""The next token's stack level, and the offset of its instruction."""


class InterpreterWorkspace(NamedTuple):
    """The interpreter's address and buffers. `scratch_row` is one block that callers may overwrite.

    `instructions` holds each level's row address, then for each level the offset of the operand that is
    pending there, and then the instructions.
    """

    interpreter_address: int
    stack: Floats
    instructions: Ints
    scratch_row: Floats


_thread_state = threading.local()


def get_thread_workspace() -> InterpreterWorkspace:
    """Return this thread's workspace, which is allocated on first use."""
    if not hasattr(_thread_state, "workspace"):
        _thread_state.workspace = _allocate_workspace()
    workspace: InterpreterWorkspace = _thread_state.workspace
    return workspace


def _allocate_workspace() -> InterpreterWorkspace:
    stack = allocate_aligned(_LEVEL_COUNT, _STACK_ROW_STRIDE)
    instructions = np.zeros(_INSTRUCTIONS_OFFSET + INSTRUCTION_WIDTH * (_MAX_TOKENS + 1), np.int64)
    instructions[:_LEVEL_COUNT] = stack.ctypes.data + stack.strides[0] * np.arange(_LEVEL_COUNT)
    scratch_row = allocate_aligned(1, BLOCK_ROWS)[0]
    return InterpreterWorkspace(compile_interpreter().address, stack, instructions, scratch_row)


@jit_inline
def _get_address(array: Array) -> Any:
    return np.int64(array.ctypes.data)


@jit_inline
def get_column_address(columns: Floats, column: int, start: int) -> Any:
    """Return the address of `columns[column, start]`."""
    return _get_address(columns) + column * columns.strides[0] + _WORD_BYTES * start


@jit_inline
def start_program(workspace: InterpreterWorkspace, out: Floats) -> Cursor:
    """Return the cursor for a root token. The stack row of the root's level is `out` itself."""
    workspace.instructions[1], workspace.instructions[_LEVEL_COUNT + 1] = _get_address(out), _LEVEL_COUNT
    return 1, _INSTRUCTIONS_OFFSET


@jit_inline
def emit_instruction(
    workspace: InterpreterWorkspace, cursor: Cursor, code: int, arity: int, source: int
) -> Cursor:
    """Translate one token and return the next cursor. `source` is a variable's or a constant's address."""
    (level, offset), words = cursor, workspace.instructions
    unsigned = np.uint64  # An unsigned index needs no wraparound check.
    destination, pending = words[unsigned(level)], _LEVEL_COUNT + level
    words[unsigned(words[unsigned(pending)])] = select_branchless(code == VARIABLE, source, destination)
    words[unsigned(pending)], words[unsigned(pending + 1)] = offset + 1, offset + 2
    words[unsigned(offset)] = code
    words[unsigned(offset + 1)] = source
    words[unsigned(offset + 3)] = destination
    return level + arity - 1, select_branchless(code == VARIABLE, offset, offset + INSTRUCTION_WIDTH)


@jit_inline
def execute_program(workspace: InterpreterWorkspace, cursor: Cursor, row_count: int) -> None:
    """Execute the instructions before `cursor` on `row_count` rows. A single variable is copied."""
    instructions_address = _get_address(workspace.instructions) + _WORD_BYTES * _INSTRUCTIONS_OFFSET
    call_interpreter(
        workspace.interpreter_address,
        (
            instructions_address,
            max(cursor[1] - _INSTRUCTIONS_OFFSET, INSTRUCTION_WIDTH),
            _get_address(workspace.stack),
            row_count,
        ),
    )


@jit_function
def evaluate_block(
    program: Floats, columns: Floats, start: int, workspace: InterpreterWorkspace, out: Floats
) -> None:
    """Write the values of `program` on the rows from `start` to `out`, of length at most `BLOCK_ROWS`."""
    if len(program) > _MAX_TOKENS:
        raise ValueError("an expression is too large for the interpreter")
    cursor = start_program(workspace, out)
    for index in range(len(program) - 1, -1, -1):
        token = program[np.uint64(index)]
        code = int(token[0])
        column = get_column_address(columns, int(token[np.uint64(code == VARIABLE)]), start)
        source = select_branchless(code == CONSTANT, _get_address(token) + _WORD_BYTES, column)
        cursor = emit_instruction(workspace, cursor, code, ARITY[np.uint64(code)], source)
    execute_program(workspace, cursor, len(out))
