"""Elementary functions without branches or calls, so that loops over them compile to SIMD.

Each is within a few units in the last place of the C library's, at about a tenth of the cost. Outside the
range of its polynomial a function returns NaN, and the evaluator falls back to the C library.
"""

import math
from typing import Any

import numpy as np
from numba.core import types

from skerry.engine.jit.decorators import jit_inline, jit_intrinsic

# Chebyshev fits, highest power first: (expm1(r) - r) / r^2 for |r| <= ln(2)/2; (sin(r)/r - 1) / r^2 in
# r^2 for |r| <= pi/2; (2 atanh(s)/s - 2) / s^2 in s^2 for |s| <= 0.1716. Then Pade approximants for
# tanh(r/2)/r and tan(r)/r.
# fmt: off
_EXPM1 = (2.5100472505694996e-08, 2.7620201591031547e-07, 2.7557268276905696e-06, 2.4801521057868204e-05,
          0.00019841269863171557, 0.0013888888917367081, 0.008333333333330039, 0.041666666666623824,
          0.16666666666666669, 0.5000000000000001)
_SIN = (2.7312868913092307e-15, -7.643957622560617e-13, 1.6058976915095007e-10, -2.505210761086116e-08,
        2.7557319219115013e-06, -0.00019841269841254795, 0.008333333333333316, -0.16666666666666666)
_LOG = (0.14616878919029822, 0.15331686868638428, 0.1818289017031397, 0.22222211120449298,
        0.2857142862606338, 0.3999999999989931, 0.666666666666667)
# fmt: on
_TANH_NUMERATOR, _TANH_DENOMINATOR = (42.0, 10080.0, 332640.0), (1.0, 840.0, 75600.0, 665280.0)
_TAN_NUMERATOR = (1.0, -990.0, 135135.0, -4729725.0, 34459425.0)
_TAN_DENOMINATOR = (45.0, -13860.0, 945945.0, -16216200.0, 34459425.0)

_PI = (3.141592653589793, 1.2246467991473532e-16)  # Each constant is the sum of its pair.
_LN2 = (0.6931471805599453, 2.3190468138462996e-17)
_ROUNDING_SHIFT = 1.5 * 2.0**52  # Adding it rounds to an integer, and leaves that integer in the low bits.
_EXPONENT_SHIFT = _ROUNDING_SHIFT + 1023  # The same, with the bias of a float's exponent.
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_MAX_ANGLE = 1e12
TANH_SATURATION_POINT = 40.0
"""The argument at and above which `tanh_of_half` is exactly 1."""


@jit_intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    signature = types.float64(types.float64, types.float64, types.float64)
    return signature, lambda context, builder, signature, operands: builder.fma(*operands)


@jit_inline
def to_bits(x: float) -> Any:
    return np.float64(x).view(np.int64)


@jit_inline
def from_bits(bits: Any) -> Any:
    return np.int64(bits).view(np.float64)


@jit_inline
def _evaluate_polynomial(x: float, coefficients: tuple[float, ...]) -> float:
    total = coefficients[0]
    for index in range(1, len(coefficients)):
        total = fma(total, x, coefficients[index])
    return total


@jit_inline
def _subtract_multiple(x: float, multiple: float, constant: tuple[float, float]) -> Any:
    """Return `x - multiple * sum(constant)` without cancellation error."""
    return fma(-multiple, constant[1], fma(-multiple, constant[0], x))


@jit_inline
def _power_of_two(rounded: float) -> Any:
    """Return 2^k, where `rounded` is `k + _EXPONENT_SHIFT`."""
    return from_bits(to_bits(rounded) << 52)


@jit_inline
def exp(x: float) -> float:
    rounded = fma(x, 1 / _LN2[0], _EXPONENT_SHIFT)
    remainder, power = _subtract_multiple(x, rounded - _EXPONENT_SHIFT, _LN2), _power_of_two(rounded)
    out_of_range = math.inf if x > 710 else 0.0 if x < -746 else math.nan
    fraction = fma(remainder * remainder, _evaluate_polynomial(remainder, _EXPM1), remainder)
    return fma(power, fraction, power) if abs(x) <= 708 else out_of_range


@jit_inline
def tanh_of_half(x: float) -> float:
    """Return tanh(x/2) by the addition formula, from tanh(k ln(2)/2) = (2^k - 1)/(2^k + 1)."""
    magnitude = TANH_SATURATION_POINT if abs(x) > TANH_SATURATION_POINT else abs(x)
    rounded = fma(magnitude, 1 / _LN2[0], _EXPONENT_SHIFT - 1)
    remainder, half_power = fma(rounded - (_EXPONENT_SHIFT - 1), -_LN2[0], magnitude), _power_of_two(rounded)
    numerator = remainder * _evaluate_polynomial(remainder * remainder, _TANH_NUMERATOR)
    denominator = _evaluate_polynomial(remainder * remainder, _TANH_DENOMINATOR)
    half, total = half_power - 0.5, numerator + denominator
    return math.copysign(fma(half, total, numerator) / fma(half, total, denominator), x)


@jit_inline
def log(x: float) -> float:
    """Return the logarithm of a positive, normal, finite `x`, and otherwise NaN."""
    shifted_bits = np.uint64(to_bits(x) - _SQRT_HALF_BITS + to_bits(1.0))
    # AVX2 can neither shift 64 bits with a sign nor convert them to a float.
    exponent = from_bits(np.int64(shifted_bits >> np.uint64(52)) + to_bits(_ROUNDING_SHIFT)) - _EXPONENT_SHIFT
    remainder = from_bits((np.int64(shifted_bits) & (1 << 52) - 1) + _SQRT_HALF_BITS) - 1
    ratio = remainder / (remainder + 2)
    mantissa_log = fma(
        ratio, fma(ratio * ratio, _evaluate_polynomial(ratio * ratio, _LOG), -remainder), remainder
    )
    return _subtract_multiple(mantissa_log, -exponent, _LN2) if (x > 1e-307) & (x < math.inf) else math.nan


@jit_inline
def _shifted_sin(x: float, offset: float) -> float:
    """Return `sin(x + offset * pi)`."""
    rounded = fma(x, 1 / _PI[0], offset) + _ROUNDING_SHIFT
    remainder = _subtract_multiple(x, rounded - _ROUNDING_SHIFT - offset, _PI)
    value = fma(
        remainder * remainder * remainder, _evaluate_polynomial(remainder * remainder, _SIN), remainder
    )
    value = math.copysign(1.0, value) if abs(value) > 1 - 3e-16 else value
    return from_bits(to_bits(value) ^ (to_bits(rounded) << 63)) if abs(x) < _MAX_ANGLE else math.nan


@jit_inline
def sin(x: float) -> float:
    return _shifted_sin(x, 0.0)


@jit_inline
def cos(x: float) -> float:
    return _shifted_sin(x, 0.5)


@jit_inline
def tan(x: float) -> float:
    rounded = fma(x, 2 / _PI[0], _ROUNDING_SHIFT)
    remainder = _subtract_multiple(x, (rounded - _ROUNDING_SHIFT) / 2, _PI)
    numerator = remainder * _evaluate_polynomial(remainder * remainder, _TAN_NUMERATOR)
    denominator = _evaluate_polynomial(remainder * remainder, _TAN_DENOMINATOR)
    is_odd = to_bits(rounded) & 1
    return (
        (-denominator if is_odd else numerator) / (numerator if is_odd else denominator)
        if abs(x) < _MAX_ANGLE
        else math.nan
    )


@jit_inline
def fmod(a: float, b: float) -> float:
    """Return the exact remainder of `a / b`, with the sign of `a`."""
    quotient = np.trunc(abs(a / b))
    remainder = fma(-quotient, abs(b), abs(a))
    return math.copysign(remainder, a) if (quotient < 2.0**52) & (remainder >= 0) else math.nan


@jit_inline
def power(base: float, exponent: float) -> float:
    """Raise a positive `base` to `exponent`. An integer `exponent` yields NaN: the C library is exact."""
    return exp(exponent * log(base)) if exponent != np.trunc(exponent) else math.nan
