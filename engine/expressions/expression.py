"""Expressions as flat postfix programs."""

import math
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, pairwise, starmap
from typing import Any

import numpy as np

from skerry.engine.arrays import Floats, Ints
from skerry.engine.errors import SkerryError
from skerry.engine.expressions.opcodes import ARITY, CODES, CONSTANT, VARIABLE, Operator, get_operator
from skerry.engine.expressions.primitives import PRIMITIVES
from skerry.engine.panel_operators.registry import MAX_WINDOW, PanelOperator

MAX_SIZE = 50_000
"""The maximum number of tokens in one expression."""
MAX_NESTING = 200
"""The maximum height of the operand stack, which nested brackets increase."""
SIZE_LIMIT_MESSAGE = f"an expression is larger than the limit of {MAX_SIZE:,}"
NESTING_LIMIT_MESSAGE = f"an expression nests deeper than the limit of {MAX_NESTING} levels"

type Token = tuple[int, float]
"""A code and its operand: a column index, a constant, a window length, or 0."""

TOKEN = struct.Struct("=dd")
_STACK_EFFECTS = (1 - ARITY).tolist()
_MIN_FACTOR_CODE = next(code for code, primitive in enumerate(PRIMITIVES) if primitive.is_partial)


class Expression(bytes):
    """An immutable postfix program, with two float64 values for each token."""

    __slots__ = ()

    @property
    def size(self) -> int:
        """The number of operators, variables and constants."""
        return len(self) // TOKEN.size

    @property
    def program(self) -> Floats:
        """The tokens, as a read-only view of shape (size, 2)."""
        return np.frombuffer(self).reshape(-1, 2)

    def iterate_tokens(self) -> Iterator[Token]:
        return ((int(code), operand) for code, operand in TOKEN.iter_unpack(self))

    def fold_tree[Folded](
        self,
        on_variable: Callable[[int], Folded],
        on_constant: Callable[[float], Folded],
        on_operator: Callable[[Operator, list[Folded]], Folded],
    ) -> Folded:
        """Reduce the tree bottom-up with one callback for each kind of token, without recursion."""
        stack: list[Folded] = []
        for code, operand in self.iterate_tokens():
            if code == VARIABLE:
                stack.append(on_variable(int(operand)))
            elif code == CONSTANT:
                stack.append(on_constant(operand))
            else:
                operator = PRIMITIVES[code] if code < VARIABLE else get_operator(code, operand)
                stack[-operator.arity :] = [on_operator(operator, stack[-operator.arity :])]
        return stack[0]

    @property
    def depth(self) -> int:
        """The height of the tree. A terminal has depth 0."""
        return self.fold_tree(lambda _: 0, lambda _: 0, lambda _, depths: 1 + max(depths))

    @property
    def is_factor(self) -> bool:
        """Whether it contains a panel operator or a partial primitive, and so needs the factor evaluator."""
        codes = self.program[:, 0]
        return bool(((codes >= _MIN_FACTOR_CODE) & (codes != VARIABLE) & (codes != CONSTANT)).any())

    @property
    def panel_operators(self) -> list[PanelOperator]:
        operators = (get_operator(*token) for token in self.iterate_tokens() if token[0] > CONSTANT)
        return [operator for operator in operators if isinstance(operator, PanelOperator)]

    @property
    def lookback(self) -> int:
        """The number of earlier periods that a value depends on."""

        def add_lookback(operator: Operator, lookbacks: list[int]) -> int:
            return max(lookbacks) + (operator.lookback if isinstance(operator, PanelOperator) else 0)

        return self.fold_tree(lambda _: 0, lambda _: 0, add_lookback)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        """Store an expression as its postfix text."""
        from pydantic_core import core_schema

        validator = core_schema.no_info_after_validator_function(from_postfix, core_schema.str_schema())
        serializer = core_schema.plain_serializer_function_ser_schema(to_postfix)
        return core_schema.json_or_python_schema(
            validator, core_schema.is_instance_schema(cls), serialization=serializer
        )


def build_expression(tokens: Sequence[Token]) -> Expression:
    """Return the expression of `tokens`, after the checks that the evaluator's kernels omit."""
    if len(tokens) > MAX_SIZE:
        raise SkerryError(SIZE_LIMIT_MESSAGE)
    stack_heights = list(accumulate(_STACK_EFFECTS[code] for code, _ in tokens))
    if not stack_heights or min(stack_heights) < 1 or stack_heights[-1] != 1:
        raise SkerryError("an expression's operators and operands do not match")
    if max(stack_heights) > MAX_NESTING:
        raise SkerryError(NESTING_LIMIT_MESSAGE)
    for index, (code, window) in enumerate(tokens):
        if code > CONSTANT and isinstance(operator := get_operator(code), PanelOperator):
            check_parameters(operator, window, tokens[index - 1])
    return Expression(b"".join(starmap(TOKEN.pack, tokens)))


def check_parameters(operator: PanelOperator, window: float, last_operand_token: Token) -> None:
    """Raise an error if `window`, or the quantile in `last_operand_token`, is invalid for `operator`."""
    name, min_window, max_window = operator.name, operator.smallest_window, MAX_WINDOW * operator.has_window
    if window < 0:
        raise SkerryError(f"the window of {name} is {window:g}, and a negative window would read the future")
    if not min_window <= window <= max_window or window != int(window):
        raise SkerryError(
            f"the window of {name} must be an integer from {min_window} to {max_window:,}, not {window:g}"
        )
    if operator.has_quantile and not (last_operand_token[0] == CONSTANT and 0 <= last_operand_token[1] <= 1):
        raise SkerryError(f"the quantile of {name} must be a number from 0 to 1")


@lru_cache(maxsize=1 << 14)
def to_postfix(expression: Expression) -> str:
    """Return text such as `$0 ts_mean:5 2.5 *`, independent of opcodes. `$0` is the first column."""
    return " ".join(starmap(_format_token, expression.iterate_tokens()))


def _format_token(code: int, operand: float) -> str:
    if code == VARIABLE:
        return f"${int(operand)}"
    if code == CONSTANT:
        return repr(operand)
    return get_operator(code).name + (f":{int(operand)}" if code > CONSTANT and operand else "")


def from_postfix(text: str) -> Expression:
    """Parse and validate the output of `to_postfix`."""
    if len(words := text.split(maxsplit=MAX_SIZE)) > MAX_SIZE:
        raise SkerryError(SIZE_LIMIT_MESSAGE)
    return build_expression([parse_token(word) for word in words])


@lru_cache(maxsize=1 << 10)
def parse_token(word: str) -> Token:
    """Return the token for one `word` of postfix text."""
    if word in CODES:
        return CODES[word], 0
    if re.fullmatch(r"\$[0-9]{1,9}", word):
        return VARIABLE, int(word[1:])
    if (windowed := re.fullmatch(r"(\w+):([0-9]{1,9})", word)) and CODES.get(windowed[1], 0) > CONSTANT:
        return CODES[windowed[1]], int(windowed[2])
    with suppress(ValueError):
        if math.isfinite(value := float(word)):
            return CONSTANT, value
    raise SkerryError(f"{word[:30]!r} is not an operator, a column or a number")


def make_variable(column_index: int) -> Expression:
    return Expression(TOKEN.pack(VARIABLE, column_index))


def make_constant(value: float) -> Expression:
    return Expression(TOKEN.pack(CONSTANT, value))


def apply_primitive(name: str, *operands: Expression, window: int = 0) -> Expression:
    """Return the operator `name` applied to `operands`, without validation."""
    return Expression(b"".join(operands) + TOKEN.pack(CODES[name], window))


@lru_cache(maxsize=1 << 15)
def split_root(expression: Expression) -> tuple[Operator | None, tuple[Expression, ...]]:
    """Return the last operator of `expression` and its operands, or None and no operands for a terminal."""
    *operand_tokens, root = expression.iterate_tokens()
    if not operand_tokens:
        return None, ()
    heights = accumulate(_STACK_EFFECTS[code] for code, _ in operand_tokens)
    stops = {height: stop * TOKEN.size for stop, height in enumerate(heights, 1)}  # The last at each height.
    operator = get_operator(*root)
    bounds = [0, *(stops[height] for height in range(1, operator.arity + 1))]
    return operator, tuple(Expression(expression[start:stop]) for start, stop in pairwise(bounds))


def pack_expressions(expressions: Sequence[Expression]) -> tuple[Floats, Ints]:
    """Return the concatenated tokens (total size, 2) and each expression's start offset (count + 1)."""
    offsets = np.cumsum([0, *map(len, expressions)]) // TOKEN.size
    return Expression(b"".join(expressions)).program, offsets


def unpack_expressions(programs: Floats, lengths: Ints) -> list[Expression]:
    """Return the expressions of `lengths` that a kernel wrote to `programs` (count, capacity, 2)."""
    return [
        Expression(program[:length].data) for program, length in zip(programs, lengths.tolist(), strict=False)
    ]


def get_column_indices(expressions: Sequence[Expression]) -> list[int]:
    """Return the indices of the columns that `expressions` read, ascending."""
    tokens = Expression(b"".join(expressions)).program
    return sorted(set(tokens[tokens[:, 0] == VARIABLE, 1].astype(int).tolist()))


def combine_pairwise(name: str, operands: list[Expression]) -> Expression:
    """Return the binary operator `name` over one or more `operands`, as a balanced tree."""
    while len(operands) > 1:
        operands = [*operands[2:], apply_primitive(name, *operands[:2])]
    return operands[0]
