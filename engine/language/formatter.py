"""Expressions and statements as text in the native language."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from skerry.engine.expressions.expression import Expression
from skerry.engine.expressions.opcodes import Operator
from skerry.engine.expressions.primitives import (
    ATOM_LEVEL,
    COMPARISON_LEVEL,
    NEGATION_LEVEL,
    OR_LEVEL,
    SUM_LEVEL,
)
from skerry.engine.language.dialects import FUNCTION_NAMES
from skerry.engine.language.syntax import NAME_PATTERN
from skerry.engine.panel_operators.registry import PanelOperator
from skerry.engine.regressions.registry import GRAMMARS, GRAMMARS_BY_KEYWORD

_RESERVED_WORDS = frozenset((*GRAMMARS_BY_KEYWORD, *FUNCTION_NAMES, "and", "or"))

type _NestedText = str | list[_NestedText]  # Joined once, so that formatting takes linear time.


class _Fragment(NamedTuple):
    text: _NestedText
    precedence: int = ATOM_LEVEL

    def bracket_below(self, min_precedence: int) -> _NestedText:
        return self.text if self.precedence >= min_precedence else ["(", self.text, ")"]


def quote_name(name: str) -> str:
    """Return the column `name`, in double quotes unless it is a plain identifier."""
    is_plain = re.fullmatch(NAME_PATTERN, name) and name not in _RESERVED_WORDS
    return name if is_plain else json.dumps(name, ensure_ascii=not name.isprintable())


def format_number(value: float) -> str:
    """Return the shortest text that parses to exactly `value`."""
    return repr(float(value)).removesuffix(".0")


def _format_operator(operator: Operator, operands: list[_Fragment]) -> _Fragment:
    if isinstance(operator, PanelOperator) or operator.precedence is None:
        arguments = [operand.text for operand in operands]
        if isinstance(operator, PanelOperator) and operator.has_window:
            arguments.insert(operator.window_position, str(operator.window))
        return _Fragment([f"{operator.name}(", arguments[0], *([", ", text] for text in arguments[1:]), ")"])
    level = operator.precedence
    if operator.arity == 1:
        return _Fragment(["-", operands[0].bracket_below(ATOM_LEVEL)], level)
    symbol = f" {operator.name} " if level <= SUM_LEVEL else operator.name
    left = operands[0].bracket_below(level + (level == COMPARISON_LEVEL))  # Comparisons do not associate.
    return _Fragment([left, symbol, operands[1].bracket_below(level + 1)], level)


def format_expression(expression: Expression, names: Sequence[str], min_precedence: int = OR_LEVEL) -> str:
    """Return the text of `expression`, in brackets if its root binds less tightly than `min_precedence`."""
    root = expression.fold_tree(
        lambda column_index: _Fragment(quote_name(names[column_index])),
        # A number has the precedence of a negation, so `-(2)` keeps its brackets and its tokens.
        lambda value: _Fragment(format_number(value), NEGATION_LEVEL),
        _format_operator,
    )
    words, pending = [], [root.bracket_below(min_precedence)]
    while pending:
        if isinstance(text := pending.pop(), str):
            words.append(text)
        else:
            pending += reversed(text)
    return "".join(words)


def format_statement(grammar: str, terms: Sequence[str]) -> str:
    """Return the statement of `grammar` over the formatted `terms`."""
    keyword = GRAMMARS[grammar].keyword
    return f"{keyword} {terms[0]};" if GRAMMARS[grammar].is_single_term else f"{keyword}({', '.join(terms)});"
