"""NumPy source for terms, and the lines and function definitions of an exported module."""

import ast
import inspect
import math
import re
import textwrap
from collections.abc import Callable
from itertools import count
from typing import Any

from skerry.engine.export import panel_runtime
from skerry.engine.expressions.expression import Expression
from skerry.engine.expressions.opcodes import Operator
from skerry.engine.expressions.primitives import Primitive
from skerry.engine.expressions.simplification import evaluate_constant
from skerry.engine.panel_operators.registry import PanelOperator

_LINE_WIDTH = 100
_MAX_OPERAND_LENGTH = 60

type Operand = str | float
"""The source of an array, or a constant."""


def format_operand(operand: Operand) -> str:
    if isinstance(operand, str):
        return operand
    return (
        repr(operand)
        if math.isfinite(operand)
        else repr(operand).replace("inf", "np.inf").replace("nan", "np.nan")
    )


def remove_redundant_brackets(source: str) -> str:
    return ast.unparse(ast.parse(source))


class SourceWriter:
    """Collects the `lines` of a function body, and the source of the `functions` that they call."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.functions: dict[str, str] = {}

    def include_function(self, function: Callable[..., Any]) -> str:
        """Copy `function` to the module, and return its name."""
        if function.__name__ not in self.functions:
            self._define_function(function.__name__, inspect.getsource(function))
        return function.__name__

    def _define_function(self, name: str, source: str) -> None:
        """Add the definition `source`, and those of the functions of `panel_runtime` that it calls."""
        self.functions[name] = source.replace("Callable[..., np.ndarray]", "object")
        for called_name in re.findall(r"(?<![.\w])(\w+)\(", source):
            if inspect.isfunction(function := getattr(panel_runtime, called_name, None)):
                self.include_function(function)

    def write_line(self, line: str) -> None:
        """Add a `line` that holds no text of the user's, wrapped after commas if it is long."""
        unbreakable = line.replace(" ", "\0").replace(",\0", ", ")
        pieces = textwrap.wrap(
            unbreakable, _LINE_WIDTH, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
        )
        self.lines += [piece.replace("\0", " ") for piece in pieces]

    def convert_term(self, term: Expression, variable_prefix: str = "x") -> Operand:
        """Return the source or the constant value of `term`. Long operands are assigned to `u1`, `u2`, ..."""
        numbers = count(1)

        def shorten_operand(operand: Operand) -> str:
            if len(source := format_operand(operand)) <= _MAX_OPERAND_LENGTH:
                return source
            self.write_line(f"{(name := f'u{next(numbers)}')} = {remove_redundant_brackets(source)}")
            return name

        def convert_operator(operator: Operator, operands: list[Operand]) -> Operand:
            if isinstance(operator, PanelOperator):
                arguments = [
                    f"zeros + {source}"
                    if operator.needs_rows(position) and not isinstance(operand, str)
                    else source
                    for position, operand in enumerate(operands)
                    for source in [shorten_operand(operand)]
                ]
                arguments += [str(operator.window)] * operator.has_window
                return f"{self._include_panel_operator(operator)}({', '.join(arguments)})"
            if len(constants := [value for value in operands if not isinstance(value, str)]) == len(operands):
                return evaluate_constant(operator.name, constants)
            template = self._get_template(operator, operands[-1])
            return template.format(**dict(zip("ab", map(shorten_operand, operands), strict=False)))

        return term.fold_tree(lambda index: f"{variable_prefix}{index + 1}", float, convert_operator)

    def _get_template(self, primitive: Primitive, last_operand: Operand) -> str:
        """Return the format string of `primitive`: a call if it repeats an operand, to compute that once."""
        if primitive.name == "/" and not isinstance(last_operand, str) and last_operand != 0:
            return "({a} / {b})"
        if max(primitive.numpy.count("{a}"), primitive.numpy.count("{b}")) == 1:
            return primitive.numpy
        name = primitive.identifier or primitive.name
        call = f"{name}({', '.join(['{a}', '{b}'][: primitive.arity])})"
        if name not in self.functions:
            signature, body = (text.format(a="a", b="b") for text in (call, primitive.numpy))
            self._define_function(name, f"def {signature}:\n    return {remove_redundant_brackets(body)}\n")
        return call

    def _include_panel_operator(self, operator: PanelOperator) -> str:
        if operator.name not in self.functions:
            parameters, grids = (
                ", ".join("xyz"[: operator.arity]),
                ", ".join("xyz"[: operator.window_position]),
            )
            match operator.scope:
                case "window":
                    body = (
                        f"apply_rolling(lambda {grids}: {operator.numpy}, d, {operator.min_window}, {grids})"
                    )
                case "period" | "group":
                    groups = "y" if operator.scope == "group" else "np.zeros(x.shape)"
                    body = f"apply_by_group(lambda x: {operator.numpy}, x, {groups})"
                case _:
                    body = f"mask_infinities({operator.numpy})"
            self._define_function(
                operator.name,
                f"def {operator.name}({parameters}{', d' * operator.has_window}):\n    return {body}\n",
            )
        return operator.name
