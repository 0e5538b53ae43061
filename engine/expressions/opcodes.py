"""Token codes: the primitives, then the two terminals, then the panel operators. Stored files use names."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from skerry.engine.expressions.primitives import PRIMITIVES, Primitive
from skerry.engine.panel_operators.registry import PANEL_OPERATORS, PanelOperator

type Operator = Primitive | PanelOperator

VARIABLE = len(PRIMITIVES)
CONSTANT = VARIABLE + 1
_OPERATORS: dict[int, Operator] = {
    **dict(enumerate(PRIMITIVES)),
    **dict(enumerate(PANEL_OPERATORS, CONSTANT + 1)),
}

CODES = {operator.name: code for code, operator in _OPERATORS.items()}
ARITY = np.array([_OPERATORS[code].arity if code in _OPERATORS else 0 for code in range(len(_OPERATORS) + 2)])


@lru_cache(maxsize=1 << 10)
def get_operator(code: int, window: float = 0) -> Operator:
    """Return the operator of a token. `window` is the token's operand, which only panel operators use."""
    operator = _OPERATORS[code]
    return replace(operator, window=int(window)) if isinstance(operator, PanelOperator) else operator
