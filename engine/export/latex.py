"""A model's plain formula in LaTeX."""

import re

import sympy

from skerry.engine.errors import SkerryError
from skerry.engine.export.symbolic import to_sympy
from skerry.engine.model.model import Model

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def to_latex(model: Model, digits: int) -> str:
    if not 1 <= digits <= 17:
        raise SkerryError(f"digits must be from 1 to 17, not {digits}")
    formula = to_sympy(model, plain=True, digits=digits, allows_other_rows=True)
    with sympy.evaluate(False):  # The printer probes exponents with numbers, which Min and Max may refuse.
        formula = formula.replace(sympy.Min, sympy.Function(r"\min")).replace(
            sympy.Max, sympy.Function(r"\max")
        )
    names = {symbol: _format_name(symbol.name) for symbol in formula.free_symbols}
    return str(sympy.latex(formula, symbol_names=names, mul_symbol="dot"))


def _format_name(name: str) -> str:
    if subscripted := re.fullmatch(r"([A-Za-z])([0-9]*)", name):
        return f"{subscripted[1]}_{{{subscripted[2]}}}" if subscripted[2] else name
    printable = "".join(character if character.isprintable() else " " for character in name)
    return rf"\text{{{printable.translate(_ESCAPES)}}}"
