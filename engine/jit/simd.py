"""An eight-lane vector type for kernels, for loops that LLVM does not vectorize.

Operators act on each lane. A scalar operand is cast to the vector's element type and broadcast.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from skerry.engine.jit.decorators import jit_intrinsic

LANE_COUNT = 8
_LANE_INDICES = [cgutils.int32_t(lane) for lane in range(LANE_COUNT)]
# Each operator's instruction for floats, and for integers and booleans.
_ARITHMETIC = {
    operator.add: ("fadd", "add"), operator.sub: ("fsub", "sub"), operator.mul: ("fmul", "mul"),
    operator.truediv: ("fdiv", ""), operator.and_: ("", "and_"), operator.or_: ("", "or_"),
}  # fmt: skip
_COMPARISONS = {operator.lt: "<", operator.eq: "==", operator.ne: "!="}


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"lanes of {dtype}")


@register_model(_VectorType)
class _VectorDataModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: _VectorType) -> None:
        super().__init__(
            manager, numba_type, ir.VectorType(manager[numba_type.dtype].get_value_type(), LANE_COUNT)
        )


def _build_vector(builder: Any, values: list[Any]) -> Any:
    vector = ir.VectorType(values[0].type, LANE_COUNT)(None)
    for index, value in zip(_LANE_INDICES, values, strict=True):
        vector = builder.insert_element(vector, value, index)
    return vector


def _find_element_type(operand_types: Any) -> Any:
    return next(
        (numba_type.dtype for numba_type in operand_types if isinstance(numba_type, _VectorType)), None
    )


def _broadcast_operands(context: Any, builder: Any, operand_types: Any, arguments: Any) -> list[Any]:
    element = _find_element_type(operand_types)
    return [
        value
        if isinstance(numba_type, _VectorType)
        else _build_vector(builder, [context.cast(builder, value, numba_type, element)] * LANE_COUNT)
        for numba_type, value in zip(operand_types, arguments, strict=True)
    ]


def _register_operator(function: Callable[[Any, Any], Any]) -> None:
    def infer_type(a: Any, b: Any) -> Any:
        element = _find_element_type((a, b))
        return element and _VectorType(types.boolean if function in _COMPARISONS else element)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = _broadcast_operands(context, builder, signature.args, arguments)
        is_integer = not isinstance(_find_element_type(signature.args), types.Float)
        if function in _ARITHMETIC:
            return getattr(builder, _ARITHMETIC[function][is_integer])(*operands)
        return (builder.icmp_signed if is_integer else builder.fcmp_ordered)(
            _COMPARISONS[function], *operands
        )

    type_callable(function)(lambda _: infer_type)
    for operand_types in (
        (_VectorType, _VectorType),
        (_VectorType, types.Number),
        (types.Number, _VectorType),
    ):
        lower_builtin(function, *operand_types)(generate_code)


for _function in (*_ARITHMETIC, *_COMPARISONS):
    _register_operator(_function)


def _get_element_pointer(context: Any, builder: Any, numba_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(numba_type)(context, builder, array).data, [index])


@jit_intrinsic
def load_vector(_: Any, array: Any, first: Any) -> Any:
    """Load the eight elements of the contiguous `array` from index `first`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = context.get_value_type(signature.return_type).as_pointer()
        return builder.load(
            builder.bitcast(_get_element_pointer(context, builder, array, *arguments), pointer), align=4
        )

    return _VectorType(array.dtype)(array, types.int64), generate_code


@jit_intrinsic
def store_vector(_: Any, array: Any, first: Any, lanes: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _get_element_pointer(context, builder, array, *arguments[:2])
        builder.store(arguments[2], builder.bitcast(address, arguments[2].type.as_pointer()), align=4)
        return context.get_dummy_value()

    return types.none(array, types.int64, _VectorType(array.dtype)), generate_code


@jit_intrinsic
def gather_vector(_: Any, array: Any, indices: Any, first: Any) -> Any:
    """Load the elements of `array` at the eight unsigned `indices` from position `first`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row, values = _get_element_pointer(context, builder, indices, *arguments[1:]), []
        for lane in _LANE_INDICES:
            index = builder.zext(builder.load(builder.gep(row, [lane])), cgutils.intp_t)
            values.append(builder.load(_get_element_pointer(context, builder, array, arguments[0], index)))
        return _build_vector(builder, values)

    return _VectorType(array.dtype)(array, indices, types.int64), generate_code


@jit_intrinsic
def broadcast_scalar(_: Any, number: Any) -> Any:
    """Return a vector with `number` in every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _build_vector(builder, [arguments[0]] * LANE_COUNT)

    return _VectorType(types.unliteral(number))(number), generate_code


@jit_intrinsic
def select_lanes(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(
            arguments[0], *_broadcast_operands(context, builder, signature.args[1:], arguments[1:])
        )

    return _VectorType(_find_element_type((if_true, if_false)))(condition, if_true, if_false), generate_code


@jit_intrinsic
def to_float32_bits(_: Any, lanes: Any) -> Any:
    """Return the bits of each lane rounded to float32, as int32."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rounded = builder.fptrunc(arguments[0], ir.VectorType(ir.FloatType(), LANE_COUNT))
        return builder.bitcast(rounded, context.get_value_type(signature.return_type))

    return _VectorType(types.int32)(lanes), generate_code


@jit_intrinsic
def sqrt_lanes(_: Any, lanes: Any) -> Any:
    """Return the square root of each float64 lane."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(arguments[0].type, [arguments[0].type])
        function = cgutils.get_or_insert_function(
            builder.module, function_type, f"llvm.sqrt.v{LANE_COUNT}f64"
        )
        return builder.call(function, arguments)

    return lanes(lanes), generate_code


@jit_intrinsic
def to_float_lanes(_: Any, lanes: Any) -> Any:
    """Convert integer lanes, whose values must fit in 32 bits, to float64."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        narrow = builder.trunc(arguments[0], ir.VectorType(cgutils.int32_t, LANE_COUNT))
        return builder.sitofp(narrow, context.get_value_type(signature.return_type))

    return _VectorType(types.float64)(lanes), generate_code


@jit_intrinsic
def stream_vector(_: Any, array: Any, first: Any, lanes: Any) -> Any:
    """Store `lanes` non-temporally. `array[first]` must start a cache line, and `fence_stores` follow."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _get_element_pointer(context, builder, array, *arguments[:2])
        store = builder.store(
            arguments[2], builder.bitcast(address, arguments[2].type.as_pointer()), align=64
        )
        store.set_metadata("nontemporal", builder.module.add_metadata([cgutils.int32_t(1)]))
        return context.get_dummy_value()

    return types.none(array, types.int64, _VectorType(array.dtype)), generate_code


@jit_intrinsic
def fence_stores(_: Any) -> Any:
    """Order earlier `stream_vector` stores before all later memory accesses."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.fence("seq_cst")
        return context.get_dummy_value()

    return types.none(), generate_code
