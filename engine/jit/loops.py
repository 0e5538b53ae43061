"""LLVM hints that Numba does not expose: loop vectorization, branchless selection and prefetching."""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from skerry.engine.jit.decorators import jit_inline, jit_intrinsic

_INT32 = ir.IntType(32)


@jit_intrinsic
def select_branchless(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Return `if_true if condition else if_false` without a branch, for an unpredictable `condition`."""

    def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        selection = builder.select(*operands)
        selection.set_metadata("unpredictable", builder.module.add_metadata([]))
        return selection

    result_type = types.float64 if if_true == types.float64 else types.int64
    return result_type(types.boolean, result_type, result_type), generate_code


@jit_intrinsic
def prefetch_address(_: Any, address: Any) -> Any:
    """Prefetch `address` into the CPU cache. It need not be valid."""

    def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(operands[0], cgutils.voidptr_t), *map(_INT32, (0, 3, 1))])
        return context.get_dummy_value()

    return types.none(types.int64), generate_code


def vectorize_rows(body: Callable[..., Any]) -> Callable[..., Any]:
    """Convert `body(row, *arguments)` to `loop(row_count, arguments)`, which sums the returned values.

    No row may depend on another: the loop has no aliasing checks, and vectorizes even if it overwrites its
    input. It interleaves four vectors, which hides the latency of a long formula.
    """
    return _build_loop(body, {"interleave.count": _INT32(4)})


def vectorize_width4(body: Callable[..., Any]) -> Callable[..., Any]:
    """Like `vectorize_rows`, for four rows that form one vector."""
    return _build_loop(
        body, {"vectorize.width": _INT32(4), "interleave.count": _INT32(1), "unroll.count": _INT32(1)}
    )


def vectorize_width8(body: Callable[..., Any]) -> Callable[..., Any]:
    """Like `vectorize_rows`, with one summation order for any `body`: eight lanes, then the remainder."""
    return _build_loop(
        body, {"vectorize.width": _INT32(8), "interleave.count": _INT32(1), "unroll.count": _INT32(1)}
    )


def _build_loop(body: Callable[..., Any], hints: dict[str, Any]) -> Callable[..., Any]:
    jit_inline(body)

    def resolve_types(typing_context: Any, row_count: Any, arguments: Any) -> Any:
        function = typing_context.resolve_value_type(body)
        body_signature = typing_context.resolve_function_type(function, (types.uint64, *arguments), {})
        result_type = types.float64 if body_signature.return_type == types.float64 else types.int32

        def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
            values = cgutils.unpack_tuple(builder, operands[1])
            total = cgutils.alloca_once_value(builder, context.get_constant(result_type, 0))
            add = partial(builder.fadd, flags=["reassoc"]) if result_type == types.float64 else builder.add
            with cgutils.for_range(builder, operands[0]) as loop:
                first_block = builder.block
                result = context.get_function(function, body_signature)(builder, [loop.index, *values])
                if body_signature.return_type != types.none:
                    result = context.cast(builder, result, body_signature.return_type, result_type)
                    builder.store(add(builder.load(total), result), total)
                last_block = builder.block
            _add_loop_metadata(first_block, last_block.terminator, hints)
            return builder.load(total)

        return result_type(types.int64, arguments), generate_code

    return jit_intrinsic(resolve_types)


class _DistinctMetadata(ir.MDValue):  # type: ignore[misc]
    """A metadata node that equals no other."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def descr(self, buf: list[str]) -> None:
        buf.append("distinct ")
        super().descr(buf)


def _add_loop_metadata(body: Any, latch: Any, hints: dict[str, Any]) -> None:
    """Attach `hints` to the back edge `latch`, and mark the calls in the block `body` as independent."""
    module = body.module
    accesses, loop = (_DistinctMetadata(module, [], name=str(len(module.metadata))) for _ in range(2))
    hints = {"parallel_accesses": accesses} | hints
    loop.operands = (loop, *(module.add_metadata([f"llvm.loop.{key}", hint]) for key, hint in hints.items()))
    latch.set_metadata("llvm.loop", loop)
    for instruction in body.instructions:
        if instruction.opname == "call":
            instruction.set_metadata("llvm.access.group", accesses)
