"""The bounds of a model's predictions, and the replacement for non-finite predictions."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from skerry.engine.arrays import Floats
from skerry.engine.evaluation.evaluator import evaluate_expressions
from skerry.engine.expressions.expression import (
    Expression,
    apply_primitive,
    combine_pairwise,
    make_constant,
    make_variable,
    to_postfix,
)
from skerry.engine.model.graph import Graph
from skerry.engine.model.singularities import has_pole
from skerry.engine.nodes import WeightedSumNode
from skerry.engine.objectives.base import EXACT_ERROR_RATIO
from skerry.engine.panel.panel import Panel

MIN_MARGIN = 0.05
"""The minimum distance of a bound from the targets, as a fraction of their range."""
MAX_READABLE_SIZE = 30
"""The maximum size of a formula that has no bounds unless it has a pole."""
_FULL_MARGIN_ERROR_RATIO = 0.002  # Up to this ratio of MSE to target variance, the margin is one range.
_ROW_TOLERANCE = 1e-3
_MAGNITUDE_FLOOR_QUANTILE = 0.05
_MIN_ROWS_PER_COEFFICIENT = 2  # With fewer, a low error may be interpolation.
_ROUNDING_ERROR = 1e-15

type Bounds = tuple[Expression, Expression]
"""The lower and the upper bound of the predictions."""


@dataclass(frozen=True)
class OutputBounds:
    """Clips predictions to `bounds`, which every printed form shows. A non-finite one becomes `fallback`.

    With `replaces_infinity`, as in model formats 1 and 2, that replacement precedes the clipping.
    """

    fallback: float
    bounds: Bounds | None = None
    replaces_infinity: bool = False

    @classmethod
    def from_target_range(cls, panel: Panel, margin: float = 1.0) -> OutputBounds:
        """Return constant bounds `margin` ranges outside the range of the targets, rounded outward."""
        low, high = float(panel.targets.min()), float(panel.targets.max())
        if (width := high - low) > 1e-300:
            decimals = 2 - math.floor(math.log10(width))
            step = 10.0**-decimals
            low = round(low - margin * width - step / 2, decimals)
            high = round(high + margin * width + step / 2, decimals)
        return cls(float(panel.targets.mean()), (make_constant(low), make_constant(high)))

    @classmethod
    def fit(
        cls, graph: Graph, panel: Panel, uses_tight_bounds: bool, is_searched: bool = True
    ) -> OutputBounds:
        """Fit bounds if `graph` is inexact on `panel`, and has a pole or is a large search result.

        The margin is one range of the targets. With `uses_tight_bounds` and without periods, whose levels
        drift, it shrinks as the unexplained variance grows, but never clips a training prediction.
        """
        unbounded = cls(float(panel.targets.mean()))
        is_long = (
            is_searched
            and graph.size > MAX_READABLE_SIZE
            and graph.grammar != "pgm"
            and not _is_linear(graph)
        )
        if not (is_long or has_pole(graph)):
            return unbounded
        predictions, variance = graph.evaluate(panel.columns, panel.periods), float(panel.targets.var())
        with np.errstate(all="ignore"):
            error = float(np.mean((predictions - panel.targets) ** 2))
        coefficient_count = sum(node.coefficient_count for node in graph.nodes)
        is_overdetermined = panel.row_count >= _MIN_ROWS_PER_COEFFICIENT * coefficient_count
        if (
            is_overdetermined
            and error <= EXACT_ERROR_RATIO * variance
            and fits_every_row(predictions, panel.targets)
        ):
            return unbounded
        if not uses_tight_bounds or panel.periods.has_labels or not 0 < error < variance:
            return cls.from_target_range(panel)
        low, high = panel.targets.min(), panel.targets.max()
        overshoot = max(0.0, low - predictions.min(), predictions.max() - high) / (high - low)
        return cls.from_target_range(
            panel, min(1.0, float(overshoot) + max(MIN_MARGIN, _FULL_MARGIN_ERROR_RATIO * variance / error))
        )

    def clip_predictions(self, predictions: Floats, columns: Floats) -> Floats:
        """Clip `predictions` (rows) in place. `columns` (features, rows) are the inputs of the bounds."""
        if self.replaces_infinity:
            predictions[~np.isfinite(predictions)] = self.fallback
        if self.bounds:
            lower, upper = evaluate_expressions(self.bounds, columns)
            np.minimum(np.maximum(predictions, lower, out=predictions), upper, out=predictions)
        predictions[~np.isfinite(predictions)] = self.fallback
        return predictions


def _is_linear(graph: Graph) -> bool:
    return all(isinstance(node, WeightedSumNode) for node in graph.nodes) and all(
        term.size == 1 for term in graph.terms
    )


def compute_row_tolerances(targets: Floats) -> Floats:
    """Return the largest error of an exact fit on each row: 0.1% of the target's magnitude.

    Magnitudes are clipped between the 5th percentile of the non-zero ones and the standard deviation.
    """
    magnitudes = np.abs(targets)
    floor = (
        np.quantile(magnitudes[magnitudes > 0], _MAGNITUDE_FLOOR_QUANTILE, method="lower")
        if magnitudes.any()
        else 0.0
    )
    tolerances: Floats = _ROW_TOLERANCE * np.minimum(np.maximum(magnitudes, floor), targets.std())
    return tolerances


def fits_every_row(predictions: Floats, targets: Floats) -> bool:
    """Return whether each prediction is within the tolerance of its row, up to float64 rounding.

    In least squares, the rounding error of the largest target reaches every row through the intercept.
    """
    tolerances = compute_row_tolerances(targets) + _ROUNDING_ERROR * np.abs(targets).max()
    return bool((np.abs(predictions - targets) <= tolerances).all())


def is_within_bounds(predictions: Floats, targets: Floats) -> bool:
    """Return whether no bounds fitted on the training `targets` would change `predictions`."""
    low, high = targets.min(), targets.max()
    margin = MIN_MARGIN * (high - low)
    return bool(low - margin <= predictions.min() and predictions.max() <= high + margin)


def migrate_output_bounds(stored: dict[str, Any]) -> dict[str, Any]:
    """Convert the output bounds `stored` in model format 1 or 2 to expressions with the same values.

    Those bounds lay `margin` ranges outside `scores`, plus `trust` ranges for each training range by which a
    row lay outside the `spans` (column, minimum, maximum).
    """
    if stored.get("scores") is None:
        return {"fallback": stored["fallback"]}
    low, high = map(float, stored["scores"])
    margin, trust = ((high - low) * float(stored.get(key, 1)) for key in ("margin", "trust"))
    if low > high or min(margin, trust) < 0:
        raise ValueError(f"invalid output bounds: scores {low} to {high}, margin {margin}, trust {trust}")
    extensions = []
    for column, minimum, maximum in stored.get("spans", ()):
        if not (type(column) is int and 0 <= column < 10**9 and float(minimum) < float(maximum)):
            raise ValueError(f"invalid output bounds: column {column} has the span {minimum} to {maximum}")
        value, minimum, maximum = make_variable(column), float(minimum), float(maximum)
        below = apply_primitive("-", make_constant(minimum), value)
        above = apply_primitive("-", value, make_constant(maximum))
        distance = apply_primitive("max", apply_primitive("max", below, above), make_constant(0))
        extensions.append(apply_primitive("*", make_constant(trust / (maximum - minimum)), distance))
    bounds = [make_constant(low - margin), make_constant(high + margin)]
    if extensions and trust:
        bounds = [
            apply_primitive(sign, bound, combine_pairwise("+", extensions))
            for sign, bound in zip("-+", bounds, strict=True)
        ]
    return {"fallback": stored["fallback"], "bounds": [*map(to_postfix, bounds)], "replaces_infinity": True}
