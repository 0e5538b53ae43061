"""Product terms, fitted by least squares on the logarithms of their factors.

No partial product explains much of a heavy-tailed target, so local search on the target itself cannot find
such a term incrementally.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from skerry.engine.evaluation.evaluator import evaluate_expressions
from skerry.engine.expressions.expression import Expression, apply_primitive, combine_pairwise, make_constant
from skerry.engine.panel.panel import Panel
from skerry.engine.regressions.fit_context import FitContext
from skerry.engine.regressions.linear import solve_least_squares

_PRIMITIVES_BY_EXPONENT = {
    0.5: ("sqrt",),
    1.0: (),
    1.5: ("sqrt", "cube"),
    2.0: ("square",),
    3.0: ("cube",),
    4.0: ("square", "square"),
}
_EXPONENT_RELATIVE_TOLERANCE, _MIN_EXPONENT = 0.06, 0.05
_OFFSET_PROBABILITIES = (0.3, 0.5, 0.1, 0.1)  # For 0, and the median, minimum and maximum of the targets.
_MAX_SMALL_SAMPLE_ROWS, _SMALL_SAMPLE_QUANTILE, _LARGE_SAMPLE_QUANTILE = 500, 0.25, 0.75
_MIN_SELECTED_ROWS = 9


def select_large_targets(panel: Panel, rng: np.random.Generator) -> Panel | None:
    """Subtract a random offset from the targets, and select the largest, whose logarithms it affects least.

    Returns `None` if too few rows remain.
    """
    offsets = [0.0, np.median(panel.targets), panel.targets.min(), panel.targets.max()]
    targets = panel.targets - rng.choice(offsets, p=_OFFSET_PROBABILITIES)
    quantile = _LARGE_SAMPLE_QUANTILE if panel.row_count > _MAX_SMALL_SAMPLE_ROWS else _SMALL_SAMPLE_QUANTILE
    rows = np.flatnonzero(abs(targets) > np.quantile(abs(targets), quantile))
    return (
        Panel.from_arrays(panel.columns[:, rows], targets[rows]) if len(rows) >= _MIN_SELECTED_ROWS else None
    )


def build_product(
    factors: Sequence[Expression], log_panel: Panel, allowed: frozenset[str]
) -> Expression | None:
    """Multiply `factors` with exponents fitted to the targets of `log_panel`, rounded where possible.

    Returns `None` if the `allowed` primitives cannot express any factor, or a logarithm is not finite.
    """
    if not factors or not {"*", "/"} <= allowed:
        return None
    with np.errstate(all="ignore"):
        log_values = np.log(abs(evaluate_expressions(factors, log_panel.columns)))
    if not np.isfinite(log_values).all():
        return None
    exponents = solve_least_squares(log_values, FitContext(log_panel.targets, log_panel.periods))[0]
    numerators, denominators = list[Expression](), list[Expression]()
    for factor, exponent in zip(factors, exponents, strict=True):
        if power := _build_power(factor, abs(exponent), allowed):
            (denominators if exponent < 0 else numerators).append(power)
    numerator = combine_pairwise("*", numerators) if numerators else None
    if not denominators:
        return numerator
    return apply_primitive("/", numerator or make_constant(1), combine_pairwise("*", denominators))


def _build_power(base: Expression, exponent: float, allowed: frozenset[str]) -> Expression | None:
    nearest = min(_PRIMITIVES_BY_EXPONENT, key=lambda rounded: abs(rounded - exponent))
    names = _PRIMITIVES_BY_EXPONENT[nearest]
    if abs(nearest - exponent) < _EXPONENT_RELATIVE_TOLERANCE * nearest and allowed.issuperset(names):
        return reduce(lambda operand, name: apply_primitive(name, operand), names, base)
    if exponent > _MIN_EXPONENT and "expt" in allowed:
        return apply_primitive("expt", base, make_constant(exponent))
    return None
