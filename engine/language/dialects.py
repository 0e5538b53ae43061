"""The spellings of the native language, of Kakushadze's 101 alphas, and of qlib."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from skerry.engine.errors import SkerryError, suggest_name
from skerry.engine.expressions.primitives import PRIMITIVES
from skerry.engine.panel_operators.registry import PANEL_OPERATORS

FUNCTION_NAMES = [primitive.name for primitive in PRIMITIVES if primitive.precedence is None]
_NATIVE_FUNCTIONS = {
    name: name for name in (*FUNCTION_NAMES, *(operator.name for operator in PANEL_OPERATORS))
}
_NATIVE_INFIX = {
    primitive.name: primitive.name for primitive in PRIMITIVES if primitive.precedence is not None
}
_STRICT_INFIX = _NATIVE_INFIX | {"/": "strict_divide", "^": "strict_power", "**": "strict_power"}
_STRICT_INFIX |= {"||": "or", "|": "or", "&&": "and", "&": "and", "?": "where"}
_STRICT_FUNCTIONS = _NATIVE_FUNCTIONS | {"log": "strict_log"}


@dataclass(frozen=True)
class Dialect:
    """A translation to the native operators.

    `functions` and `infix` map a spelling to postfix text, whose first operator takes the written arguments.
    `rolling_functions` replace `functions` where the second argument is a number. `derived_inputs` maps the
    pattern of a name to the native formula that it means if no column has that name.
    """

    name: str
    functions: Mapping[str, str]
    infix: Mapping[str, str]
    rolling_functions: Mapping[str, str] = field(default_factory=dict)
    derived_inputs: Mapping[str, str] = field(default_factory=dict)
    column_prefix: str = ""
    ignores_case: bool = False
    floors_windows: bool = False

    def expand_derived_input(self, name: str) -> str | None:
        """Return the native formula for the input `name`, if the dialect derives it."""
        matches = (
            (re.fullmatch(pattern, name.lower()), text) for pattern, text in self.derived_inputs.items()
        )
        return next((match.expand(text) for match, text in matches if match), None)


NATIVE = Dialect("native", _NATIVE_FUNCTIONS, _NATIVE_INFIX)

# fmt: off
_ALPHA101 = Dialect(
    "alpha101",
    _STRICT_FUNCTIONS | {
        "sum": "ts_sum", "product": "ts_product", "stddev": "ts_std", "correlation": "ts_corr",
        "covariance": "ts_cov", "signedpower": "signed_power", "indneutralize": "group_demean",
    },
    _STRICT_INFIX,
    rolling_functions={"min": "ts_min", "max": "ts_max"},
    derived_inputs={
        "returns": "strict_divide(close, delay(close, 1)) - 1",
        r"adv([0-9]{1,9})": r"ts_mean(close*volume, \1)",
    },
    column_prefix="indclass.",
    ignores_case=True,
    floors_windows=True,
)
_QLIB = Dialect(
    "qlib",
    _STRICT_FUNCTIONS | {
        "Abs": "abs", "Sign": "sign", "Log": "strict_log", "Power": "strict_power", "Add": "+", "Sub": "-",
        "Mul": "*", "Div": "strict_divide", "Greater": "max", "Less": "min", "Gt": ">", "Ge": ">=", "Lt": "<",
        "Le": "<=", "Eq": "==", "Ne": "!=", "And": "and", "Or": "or", "Not": "abs 0 ==", "If": "where",
        "Ref": "delay", "Delta": "delta", "Sum": "ts_sum", "Mean": "ts_mean", "Std": "ts_std",
        "Var": "ts_std square", "Skew": "ts_skew", "Kurt": "ts_kurt", "Min": "ts_min", "Max": "ts_max",
        "IdxMin": "ts_argmin", "IdxMax": "ts_argmax", "Med": "ts_median", "Quantile": "ts_quantile",
        "Rank": "ts_rank", "Slope": "ts_slope", "Rsquare": "ts_rsquare", "Resi": "ts_residual",
        "WMA": "decay_linear", "EMA": "ts_ema", "Corr": "ts_corr", "Cov": "ts_cov",
    },
    _STRICT_INFIX,
    column_prefix="$",
)
# fmt: on

DIALECTS = {dialect.name: dialect for dialect in (NATIVE, _ALPHA101, _QLIB)}


def get_dialect(name: str | None) -> Dialect:
    """Return the dialect `name`. None means the native language."""
    if (key := "native" if name is None else str(name).lower()) not in DIALECTS:
        raise SkerryError(f"unknown dialect {name!r}; {suggest_name(key, DIALECTS)}")
    return DIALECTS[key]
