"""Random terms and random edits of terms, with constants drawn from the data.

The private functions write to `workspace.out`. They take the current length `end` and return the new one;
"the last subtree" is the one whose root is `workspace.out[end - 1]`.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from skerry.engine.arrays import Floats, Ints, align_columns
from skerry.engine.evaluation.instructions import InterpreterWorkspace, evaluate_block, get_thread_workspace
from skerry.engine.expressions.opcodes import ARITY, CODES, CONSTANT, VARIABLE
from skerry.engine.expressions.primitives import PRIMITIVES
from skerry.engine.jit.decorators import jit_function, jit_inline, jit_kernel
from skerry.engine.jit.vector_ops import append_tokens
from skerry.islands.hyperparameters import MutationWeights
from skerry.islands.rng import (
    RngState,
    create_rng_state,
    draw_index,
    draw_normal,
    draw_uniform,
    draw_weighted_index,
)
from skerry.islands.syntactic.term_buffer import (
    MAX_TERM_LENGTH,
    TERM_CAPACITY,
    TermBuffer,
    compute_depth,
    find_subtree_start,
)

_ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, _MAX, _MIN, _POWER = (
    CODES[name] for name in ("+", "-", "*", "/", "max", "min", "expt")
)
_IS_SCALE_SENSITIVE = np.array([primitive.is_scaled for primitive in PRIMITIVES])
_OPT_IN_PRIMITIVE_WEIGHT = 0.5
_PROBE_ROWS, _MIN_FALLBACK_DISPERSION = 8, 1e-3
_MAX_NODE_DRAWS, _MAX_EXTENSIONS = 8, 2

# The edits, in the order of the first fields of `MutationWeights`.
_PERTURB, _REPLACE_SUBTREE, _REPLACE_OPERATOR, _INSERT_UNARY, _INSERT_BINARY, _HOIST, _NEW_TERM = range(7)


class PrimitiveSet(NamedTuple):
    """Cumulative weights of the unary and binary primitives by code, a mask of both, and the depth limit."""

    unary_weights: Floats
    binary_weights: Floats
    allowed: Ints
    max_depth: int


def create_primitive_set(names: Sequence[str] | None, max_depth: int) -> PrimitiveSet:
    """Select the primitives in `names`, or by default all that have a positive weight."""
    weights = np.array(
        [
            (p.weight or _OPT_IN_PRIMITIVE_WEIGHT) * (p.name in names) if names else p.weight
            for p in PRIMITIVES
        ]
    )
    unary, binary = (np.cumsum(weights * (ARITY[: len(weights)] == arity)) for arity in (1, 2))
    return PrimitiveSet(unary, binary, (weights > 0).astype(np.int64), max_depth)


class MutationWorkspace(NamedTuple):
    """The inputs and buffers of an edit. `columns` is a sample of `row_count` rows, with padding."""

    primitives: Any  # A `PrimitiveSet`, packed.
    weights: Any  # `MutationWeights` and `cumulative_edit_weights`, packed.
    columns: Floats
    row_count: int
    interpreter: InterpreterWorkspace
    rng: RngState
    out: Floats


def _pack_record(**fields: Any) -> Any:
    """Pack `fields` into a NumPy record. Kernels pass it as one pointer, whereas they copy a tuple."""
    dtype = [(name, np.asarray(value).dtype, np.shape(value)) for name, value in fields.items()]
    return np.array([tuple(fields.values())], dtype).view(np.recarray)[0]


def create_mutation_workspace(
    primitives: PrimitiveSet, weights: MutationWeights, columns: Floats
) -> MutationWorkspace:
    edit_weights = np.cumsum(weights[: _NEW_TERM + 1], dtype=np.float64)
    return MutationWorkspace(
        primitives=_pack_record(**primitives._asdict()),
        weights=_pack_record(**weights._asdict(), cumulative_edit_weights=edit_weights),
        columns=align_columns(columns),
        row_count=columns.shape[1],
        interpreter=get_thread_workspace(),
        rng=create_rng_state(),
        out=np.zeros((TERM_CAPACITY, 2)),
    )


@jit_inline
def _write_token(out: Floats, end: int, code: float, operand: float) -> int:
    out[end, 0], out[end, 1] = code, operand
    return end + 1


@jit_inline
def _apply_constant(workspace: MutationWorkspace, end: int, code: float, value: float) -> int:
    """Apply the binary operator `code`, if it is allowed, to the last subtree and the constant `value`."""
    if not workspace.primitives.allowed[int(code)]:
        return end
    return _write_token(workspace.out, _write_token(workspace.out, end, float(CONSTANT), value), code, 0.0)


@jit_inline
def _probe_subtree(workspace: MutationWorkspace, end: int) -> tuple[float, float]:
    """Return the last subtree's value on a random row, and an estimate of its dispersion."""
    values = workspace.interpreter.scratch_row[: min(_PROBE_ROWS, workspace.row_count)]
    start_row = draw_index(workspace.rng, workspace.row_count - len(values) + 1)
    subtree = workspace.out[find_subtree_start(workspace.out, end - 1) : end]
    evaluate_block(subtree, workspace.columns, start_row, workspace.interpreter, values)
    dispersion = 0.0
    for row in range(1, len(values)):
        dispersion += abs(values[row] - values[row - 1]) / len(values)
    return values[0], dispersion if dispersion > 0 else abs(values[0]) + _MIN_FALLBACK_DISPERSION


@jit_function
def _apply_unary(workspace: MutationWorkspace, end: int) -> int:
    """Apply a random unary operator to the last subtree, optionally shifted and scaled to the data."""
    rng, weights = workspace.rng, workspace.weights
    if workspace.primitives.unary_weights[-1] == 0:
        return end
    code = draw_weighted_index(rng, workspace.primitives.unary_weights)
    is_scale_sensitive = _IS_SCALE_SENSITIVE[code]
    if draw_uniform(rng) < (weights.rescale_probability if is_scale_sensitive else weights.shift_probability):
        value, dispersion = _probe_subtree(workspace, end)
        if not is_scale_sensitive or draw_uniform(rng) < weights.rescaled_shift_probability:
            end = _apply_constant(workspace, end, float(_SUBTRACT), value)
        if is_scale_sensitive:
            factor = math.exp(draw_normal(rng)) / dispersion
            end = _apply_constant(workspace, end, float(_MULTIPLY), factor if draw_index(rng, 2) else -factor)
    return _write_token(workspace.out, end, float(code), 0.0)


@jit_function
def _apply_random_constant(workspace: MutationWorkspace, end: int, code: int) -> int:
    """Apply the binary operator `code` to the last subtree and a constant drawn from its values."""
    out, rng, weights = workspace.out, workspace.rng, workspace.weights
    value, dispersion = _probe_subtree(workspace, end)
    if code == _POWER or code in (_MULTIPLY, _DIVIDE):
        value = weights.exponent_std * draw_normal(rng)
    elif code in (_ADD, _SUBTRACT):
        value += weights.offset_std * dispersion * draw_normal(rng) * draw_index(rng, 2)
        value = -value if code == _ADD else value
    elif draw_uniform(rng) < weights.threshold_noise_probability:
        value += weights.threshold_std * dispersion * draw_normal(rng)
    if code != _DIVIDE:
        return _apply_constant(workspace, end, float(code), value)
    start = find_subtree_start(out, end - 1)  # Write the reciprocal: division by a constant only rescales.
    append_tokens(out, end + 1, out, start, end)
    append_tokens(out, _write_token(out, start, float(CONSTANT), 1.0), out, end + 1, 2 * end + 1 - start)
    return _write_token(out, end + 1, float(code), 0.0)


@jit_function
def _append_operand(workspace: MutationWorkspace, end: int, donors: TermBuffer) -> int:
    """Append a variable, a function of a variable, or a subtree of one of `donors`."""
    rng, weights = workspace.rng, workspace.weights
    if donors.term_count[0] and draw_uniform(rng) < weights.donor_probability:
        donor = draw_index(rng, donors.term_count[0])
        program, root = donors.programs[donor], draw_index(rng, donors.lengths[donor])
        root += program[root, 0] == CONSTANT and root + 1 < donors.lengths[donor]
        return append_tokens(workspace.out, end, program, find_subtree_start(program, root), root + 1)
    end = _write_token(workspace.out, end, float(VARIABLE), float(draw_index(rng, len(workspace.columns))))
    draw, binary_weights = draw_uniform(rng), workspace.primitives.binary_weights
    if draw < weights.unary_operand_probability:
        return _apply_unary(workspace, end)
    if (
        draw < weights.unary_operand_probability + weights.binary_operand_probability
        and binary_weights[-1] > 0
    ):
        code = draw_weighted_index(rng, binary_weights)
        return _apply_random_constant(
            workspace, end, _MAX + draw_index(rng, 2) if code == _MULTIPLY else code
        )
    return end


@jit_function
def _apply_binary(workspace: MutationWorkspace, end: int, donors: TermBuffer) -> int:
    """Apply a random binary operator to the last subtree and a constant or a new operand."""
    out, rng, weights = workspace.out, workspace.rng, workspace.weights
    if workspace.primitives.binary_weights[-1] == 0:
        return end
    code, start = (
        draw_weighted_index(rng, workspace.primitives.binary_weights),
        find_subtree_start(out, end - 1),
    )
    is_product = code in (_MULTIPLY, _DIVIDE)
    probability = weights.constant_factor_probability if is_product else weights.constant_operand_probability
    if code == _POWER or draw_uniform(rng) < probability:
        return _apply_random_constant(workspace, end, code)
    middle, end = end, _append_operand(workspace, end, donors)
    if not is_product and draw_uniform(rng) < weights.scale_matching_probability:
        left_value, left_dispersion = _probe_subtree(workspace, middle)
        right_value, right_dispersion = _probe_subtree(workspace, end)
        factor = left_dispersion / right_dispersion * math.exp(draw_normal(rng) + weights.log_scale_offset)
        factor = left_value / right_value if code in (_MAX, _MIN) else factor
        end = _apply_constant(workspace, end, float(_MULTIPLY), factor)
    if code == _DIVIDE and draw_uniform(rng) < weights.inversion_probability:
        append_tokens(out, start, out, middle, append_tokens(out, end, out, start, middle))
    return _write_token(out, end, float(code), 0.0)


@jit_function
def _perturb_constant(rng: RngState, value: float, decades: float) -> float:
    return value * (1 + draw_normal(rng) * 10 ** (-decades * draw_uniform(rng)))


@jit_inline
def _edit_subtree(workspace: MutationWorkspace, program: Floats, edit: int, donors: TermBuffer) -> int:
    """Write `program` with `edit` applied at a random node; replace the subtree if it is not applicable."""
    out, rng, weights, primitives = workspace.out, workspace.rng, workspace.weights, workspace.primitives
    root = draw_index(rng, len(program))
    if edit in (_INSERT_UNARY, _INSERT_BINARY) and draw_uniform(rng) < weights.root_insertion_probability:
        root = len(program) - 1
    for _ in range(_MAX_NODE_DRAWS):
        code = int(program[root, 0])
        if (code == CONSTANT) == (edit == _PERTURB) and (
            ARITY[code] or edit not in (_REPLACE_OPERATOR, _HOIST)
        ):
            break
        root = draw_index(rng, len(program))
    start, code = find_subtree_start(program, root), int(program[root, 0])
    end = append_tokens(out, 0, program, 0, root + 1)
    if code == CONSTANT and edit == _PERTURB:
        out[root, 1] = _perturb_constant(rng, program[root, 1], weights.perturbation_decades)
    elif ARITY[code] and edit == _REPLACE_OPERATOR:
        code_weights = primitives.unary_weights if ARITY[code] == 1 else primitives.binary_weights
        out[root, 0] = draw_weighted_index(rng, code_weights) if code_weights[-1] else code
    elif ARITY[code] and edit == _HOIST:
        middle = find_subtree_start(program, root - 1)
        use_left = middle > start and (program[middle, 0] == CONSTANT or draw_index(rng, 2))
        end = append_tokens(out, start, program, start if use_left else middle, middle if use_left else root)
    elif edit == _INSERT_UNARY:
        end = _apply_unary(workspace, end)
    elif edit == _INSERT_BINARY:
        end = _apply_binary(workspace, end, donors)
    else:
        end = _append_operand(workspace, start, donors)
    return append_tokens(out, end, program, root + 1, len(program))


@jit_kernel
def propose_edit(
    workspace: MutationWorkspace, terms: TermBuffer, parent_slot: int, donors: TermBuffer
) -> int:
    """Write an edit of the term in `parent_slot`, or a new term (always for -1), to `workspace.out`.

    Returns its length, or 0 if it is too long or too deep. If the parent exceeds the depth limit, as a
    migrant's term can, the parent's depth is the limit.
    """
    rng, stack, max_depth = workspace.rng, workspace.interpreter.scratch_row, workspace.primitives.max_depth
    edit = draw_weighted_index(rng, workspace.weights.cumulative_edit_weights)
    if parent_slot < 0 or edit == _NEW_TERM:
        end = _append_operand(workspace, 0, donors)
        for _ in range(_MAX_EXTENSIONS):
            if end <= MAX_TERM_LENGTH and draw_uniform(rng) < workspace.weights.extension_probability:
                end = _apply_binary(workspace, end, donors)
    else:
        program = terms.programs[parent_slot, : terms.lengths[parent_slot]]
        max_depth = max(max_depth, compute_depth(program, stack))
        end = _edit_subtree(workspace, program, edit, donors)
    return end if end <= MAX_TERM_LENGTH and compute_depth(workspace.out[:end], stack) <= max_depth else 0
