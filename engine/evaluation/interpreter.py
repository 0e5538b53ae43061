"""The interpreter: one compiled function, which every kernel calls through its address.

Numba would otherwise copy it into each caller and optimize it again there. It works on raw addresses, so
an operand is one integer, whether it is a column or a stack row.
"""

from collections.abc import Callable
from functools import cache
from itertools import product, starmap
from typing import Any

from llvmlite import ir
from numba import types

from skerry.engine.expressions.opcodes import CONSTANT
from skerry.engine.expressions.primitives import PRIMITIVES, Primitive, ScalarFunction
from skerry.engine.jit.decorators import compile_cfunc, jit_intrinsic
from skerry.engine.jit.loops import select_branchless, vectorize_rows

BLOCK_ROWS = 512
"""The maximum row count of one call."""
INSTRUCTION_WIDTH = 4
"""The length of an instruction: its code, and the addresses of its two operands and of its result."""

_FUSIBLE_COUNT = 4  # Any two of this many leading primitives have a fused loop.
_FIRST_FUSED_CODE = CONSTANT + 1

Loop = Callable[[Any, Any, Any, Any, int], Any]
"""Takes two operands, the result, a third operand or a scratch row, and the row count."""


def _build_loop(name: str, body: Callable[..., Any], fallback: ScalarFunction | None = None) -> Loop:
    """Vectorize `body`. If it reports a NaN, recompute the NaN rows with `fallback`."""
    body.__qualname__ = f"row_{name}"  # Numba links compiled code by name.
    vectorized = vectorize_rows(body)

    def run_loop(a: Any, b: Any, out: Any, c: Any, row_count: int) -> None:
        vectorized(row_count, (a, b, out, c))

    if fallback is None:
        return run_loop

    def run_loop_with_fallback(a: Any, b: Any, out: Any, saved_a: Any, row_count: int) -> None:
        for row in range(row_count if vectorized(row_count, (a, b, out, saved_a)) else 0):
            if out[row] != out[row]:
                out[row] = fallback(saved_a[row], b[row])

    return run_loop_with_fallback


def _build_primitive_loop(primitive: Primitive) -> Loop:
    scalar = primitive.scalar

    def compute_row(row: int, a: Any, b: Any, out: Any, c: Any) -> None:
        out[row] = scalar(a[row], b[row])

    def try_compute_row(row: int, a: Any, b: Any, out: Any, saved_a: Any) -> Any:
        saved_a[row] = operand = a[row]
        out[row] = value = scalar(operand, b[row])
        return value != value

    return _build_loop(
        scalar.__qualname__, try_compute_row if primitive.fallback else compute_row, primitive.fallback
    )


def _build_fused_loop(first: Primitive, second: Primitive, is_swapped: bool) -> Loop:
    """Build the loop for `second(first(a, b), c)`; `is_swapped` exchanges the operands of `second`."""
    inner, outer = first.scalar, second.scalar

    def compute_row(row: int, a: Any, b: Any, out: Any, c: Any) -> None:
        value = inner(a[row], b[row])
        out[row] = outer(c[row], value) if is_swapped else outer(value, c[row])

    return _build_loop(f"{inner.__qualname__}_{outer.__qualname__}_{is_swapped}", compute_row)


def _copy_rows(a: Any, b: Any, out: Any, c: Any, row_count: int) -> None:
    for row in range(row_count):
        out[row] = a[row]


def _fill_rows(a: Any, b: Any, out: Any, c: Any, row_count: int) -> None:
    value = a[0]
    for row in range(row_count):
        out[row] = value


_FLOAT_POINTER = types.CPointer(types.float64)


@jit_intrinsic
def _dispatch_loop(_: Any, code: Any, a: Any, b: Any, out: Any, c: Any, row_count: Any) -> Any:
    """Jump to the loop for `code`, through a jump table that is generated from `PRIMITIVES`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = [
            builder.inttoptr(address, context.get_value_type(_FLOAT_POINTER)) for address in arguments[1:5]
        ]
        pairs = product(PRIMITIVES[:_FUSIBLE_COUNT], PRIMITIVES[:_FUSIBLE_COUNT], (False, True))
        exit_block = builder.append_basic_block()
        switch = builder.switch(arguments[0], exit_block)
        for case, loop in enumerate(
            [
                *map(_build_primitive_loop, PRIMITIVES),
                _copy_rows,
                _fill_rows,
                *starmap(_build_fused_loop, pairs),
            ]
        ):
            loop.__qualname__ = f"loop_{case}"
            switch.add_case(case, block := builder.append_basic_block())
            with builder.goto_block(block):
                loop_signature = types.none(*[_FLOAT_POINTER] * 4, types.int64)
                context.compile_internal(builder, loop, loop_signature, [*pointers, arguments[5]])
                builder.branch(exit_block)
        builder.position_at_end(exit_block)
        return context.get_dummy_value()

    return types.none(*[types.int64] * 6), generate_code


def _run_instructions(instructions: Any, end: int, scratch: int, row_count: int) -> None:
    """Execute the `instructions` before `end` in reverse order. A result may overwrite its first operand.

    An arithmetic instruction whose result is an operand of the next arithmetic instruction is fused with it.
    That saves an unpredictable jump, a store and a load, and a division hides the other operator's latency.
    """
    offset = end - INSTRUCTION_WIDTH
    while offset >= 0:
        next_offset = max(offset - INSTRUCTION_WIDTH, 0)
        code, next_code, result = instructions[offset], instructions[next_offset], instructions[offset + 3]
        is_swapped = instructions[next_offset + 2] == result
        is_fused = (
            (offset > 0)
            & (max(code, next_code) < _FUSIBLE_COUNT)
            & (is_swapped | (instructions[next_offset + 1] == result))
        )
        code = select_branchless(
            is_fused, _FIRST_FUSED_CODE + 2 * (_FUSIBLE_COUNT * code + next_code) + is_swapped, code
        )
        last_offset = offset - INSTRUCTION_WIDTH * is_fused
        third = select_branchless(is_fused, instructions[next_offset + 2 - is_swapped], scratch)
        _dispatch_loop(
            code,
            instructions[offset + 1],
            instructions[offset + 2],
            instructions[last_offset + 3],
            third,
            row_count,
        )
        offset = last_offset - INSTRUCTION_WIDTH


@cache
def compile_interpreter() -> Any:
    """Compile the interpreter. `call_interpreter` takes the `address` of the result."""
    return compile_cfunc(_run_instructions, types.void(types.CPointer(types.int64), *[types.int64] * 3))


@jit_intrinsic
def call_interpreter(_: Any, address: Any, arguments: Any) -> Any:
    """Call the interpreter at `address` with `arguments`, a tuple of integers."""

    def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        values = [builder.extract_value(operands[1], index) for index in range(len(arguments))]
        function_type = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(operands[0], function_type.as_pointer()), values)
        return context.get_dummy_value()

    return types.none(address, arguments), generate_code
