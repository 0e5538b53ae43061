"""The physical unit of a factor, and the rules that reject a factor as dimensioned or redundant.

A split divides an entity's earlier prices and multiplies its volumes, so their adjusted levels reveal later
splits. A factor is valid only if it does not change under that scaling.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from skerry.engine.expressions.expression import Expression, split_root
from skerry.engine.expressions.opcodes import CONSTANT

PRICE_NAMES = ("open", "high", "low", "close", "vwap")
_CACHE_SIZE = 1 << 15


class Unit(NamedTuple):
    """The exponents of price and volume, and whether the values are never negative."""

    price: int = 0
    volume: int = 0
    is_positive: bool = False

    @property
    def exponents(self) -> tuple[int, int]:
        return self.price, self.volume

    @property
    def is_comparable(self) -> bool:
        """Whether entities can be ranked by it: it is dimensionless, or a power of the traded value."""
        return self.price == self.volume


_COLUMN_UNITS = dict.fromkeys(PRICE_NAMES, Unit(1, 0, True)) | {
    "volume": Unit(0, 1, True),
    "amount": Unit(1, 1, True),
}
_LOCATIONS = {"delay", "ts_mean", "ts_min", "ts_max", "ts_median", "decay_linear", "ts_ema"}
_DIFFERENCES = {"delta", "ts_slope", "ts_residual"}
_ORDER_STATISTICS = {"ts_rank", "ts_argmin", "ts_argmax"}
_MONOTONIC = {"log", "rank"}


def list_column_units(column_names: Sequence[str]) -> tuple[Unit, ...]:
    """Return the unit of each column. Columns other than the price fields count as dimensionless."""
    return tuple(_COLUMN_UNITS.get(name.casefold(), Unit()) for name in column_names)


def get_root_name(expression: Expression) -> str | None:
    operator = split_root(expression)[0]
    return operator.name if operator else None


@lru_cache(maxsize=_CACHE_SIZE)
def infer_unit(expression: Expression, column_units: tuple[Unit, ...]) -> Unit | None:
    """Return the unit of `expression`, or None if a part has operands of the wrong unit or has no effect."""
    operator, operands = split_root(expression)
    if operator is None:
        code, value = next(expression.iterate_tokens())
        return None if code == CONSTANT else column_units[int(value)]
    name, unit, inner_name = operator.name, infer_unit(operands[0], column_units), get_root_name(operands[0])
    if unit is None:
        return None
    if len(operands) == 1:
        return None if _is_redundant(name, inner_name, unit) else _infer_unary_unit(name, unit)
    if name in ("max", "min") and operands[1].program[-1, 0] == CONSTANT:  # The positive or negative part.
        is_redundant = unit.is_positive or inner_name == "min"
        return None if is_redundant else unit._replace(is_positive=name == "max")
    other = infer_unit(operands[1], column_units)
    return None if other is None or operands[0] == operands[1] else _infer_binary_unit(name, unit, other)


def _is_redundant(name: str, inner_name: str | None, unit: Unit) -> bool:
    """Return whether the operator `name`, or its operand's operator `inner_name`, can be left out."""
    if name == "abs":
        return unit.is_positive or inner_name == "sign"
    if name == "sign":
        return unit.is_positive or inner_name in ("sign", "min")
    if name == "rank":
        return inner_name in _MONOTONIC or (inner_name == "square")
    if name in _ORDER_STATISTICS:
        return inner_name == "log"
    return name == inner_name and name in ("delay", "ts_min", "ts_max", "square", "log")


def _infer_unary_unit(name: str, unit: Unit) -> Unit | None:
    if name in _LOCATIONS:
        return unit
    if name in _DIFFERENCES or name in ("abs", "ts_std"):
        return unit._replace(is_positive=name not in _DIFFERENCES)
    if name == "square":
        return Unit(2 * unit.price, 2 * unit.volume, True)
    if name == "log":
        return Unit() if unit == Unit(0, 0, True) else None
    if name == "rank" and not unit.is_comparable:
        return None
    return Unit(is_positive=name in (*_ORDER_STATISTICS, "rank", "ts_rsquare"))


def _infer_binary_unit(name: str, left: Unit, right: Unit) -> Unit | None:
    are_positive = left.is_positive and right.is_positive
    if name == "ts_corr":
        return Unit()
    if name in ("*", "/", "ts_cov"):
        sign = -1 if name == "/" else 1
        price, volume = left.price + sign * right.price, left.volume + sign * right.volume
        return Unit(price, volume, are_positive and name != "ts_cov")
    if left.exponents != right.exponents:
        return None
    return left._replace(is_positive=are_positive and name != "-")
