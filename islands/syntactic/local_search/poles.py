"""Detection of poles between training rows, which cause no training error but large errors on new rows."""

import numpy as np

from skerry.engine.arrays import Floats
from skerry.engine.evaluation.instructions import evaluate_block
from skerry.engine.evaluation.interpreter import BLOCK_ROWS
from skerry.engine.expressions.opcodes import ARITY
from skerry.engine.expressions.primitives import PRIMITIVES
from skerry.engine.jit.decorators import jit_function
from skerry.islands.syntactic.term_buffer import find_subtree_start
from skerry.islands.syntactic.term_mutation import MutationWorkspace

_NO_POLE = (-1, 0, 0)
_POLES = np.array([primitive.pole or _NO_POLE for primitive in PRIMITIVES] + [_NO_POLE] * 2, np.float64)
"""For each token code, including variables and constants: the pole's operand index, location and period."""


@jit_function
def count_poles(workspace: MutationWorkspace, program: Floats) -> int:
    """Count the operators in `program` whose operand spans a pole on the rows of `workspace`."""
    pole_count, values = 0, workspace.interpreter.scratch_row[: min(BLOCK_ROWS, workspace.row_count)]
    for index in range(len(program)):
        code = int(program[index, 0])
        operand_index, location, period = _POLES[code, 0], _POLES[code, 1], _POLES[code, 2]
        if operand_index >= 0:
            stop = index if operand_index == ARITY[code] - 1 else find_subtree_start(program, index - 1)
            operand = program[find_subtree_start(program, stop - 1) : stop]
            evaluate_block(operand, workspace.columns, 0, workspace.interpreter, values)
            location += np.ceil((values[0] - location) / period) * period if period < np.inf else 0.0
            above_count = below_count = 0
            for row in range(len(values)):
                above_count += values[row] > location
                below_count += (location - period < values[row]) & (values[row] < location)
            pole_count += max(above_count, below_count) < len(values)
    return pole_count
