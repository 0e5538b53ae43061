"""ARC fitness: a weighted mean of rank order and accuracy in each period."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from skerry.engine.arrays import Floats, as_readonly
from skerry.engine.errors import SkerryError
from skerry.engine.jit.decorators import jit_kernel
from skerry.engine.objectives.arc.order_score import OrderScorer
from skerry.engine.objectives.base import DEFAULT_ORDER_WEIGHT, EXACT_ERROR_RATIO, MIN_LOG_ARGUMENT, Objective
from skerry.engine.panel.panel import Panel
from skerry.engine.panel.periods import Periods, convert_period_labels, group_rows_by_period

_MIN_UNEXPLAINED_VARIANCE = 1e-12


@dataclass(frozen=True, eq=False)
class ArcFitness:
    """`order`, `mse` and `score` have one value for each period, ascending along the last axis."""

    order: Floats
    mse: Floats
    score: Floats

    @property
    def log_product(self) -> Floats:
        """The logarithm of ARC's F, the product of the scores over the periods."""
        with np.errstate(divide="ignore"):
            total: Floats = np.log(self.score).sum(axis=-1)
        return total

    @property
    def geometric_mean(self) -> Floats:
        mean: Floats = np.exp(self.log_product / self.score.shape[-1])
        return mean


@jit_kernel
def _compute_scores(order: Floats, mse: Floats, target_std: float, order_weight: float, out: Floats) -> None:
    for index in range(len(out)):
        rmse = math.sqrt(mse[index])
        accuracy = target_std / (target_std + rmse) if target_std else 1.0 * (rmse == 0)
        out[index] = order_weight * order[index] + (1 - order_weight) * accuracy


class ArcObjective(Objective):
    """The mean over the periods of the negative logarithm of the ARC score."""

    name = "arc"
    metric_name = "fitness"
    metric_label = "ARC score"
    is_higher_better = True
    is_ranking = True
    uses_tight_bounds = False  # Clipping would tie the highest and the lowest rows.
    rounding_tolerance = 1e-6
    min_improvement = 1e-4

    @property
    def exact_loss(self) -> float:
        return math.sqrt(EXACT_ERROR_RATIO) * (1 - self.order_weight)

    @cached_property
    def _order_scorer(self) -> OrderScorer:
        return OrderScorer(self.panel.targets, self.panel.periods)

    def compute_fitness(self, predictions: Floats) -> ArcFitness:
        """Return the fitness (candidates, periods) of `predictions` (candidates, rows)."""
        order, mse = self._order_scorer.compute_order_and_mse(predictions)
        score = np.empty_like(order)
        _compute_scores(order.ravel(), mse.ravel(), self.target_std, float(self.order_weight), score.ravel())
        return ArcFitness(order, mse, score)

    def compute_loss_parts(self, predictions: Floats) -> Floats:
        """Return one part for each period."""
        fitness = self.compute_fitness(predictions)
        return np.where(fitness.mse < np.inf, -np.log(fitness.score.clip(MIN_LOG_ARGUMENT)), np.inf)

    def compute_sample_losses(self, predictions: Floats) -> Floats:
        """Return the loss of each period."""
        losses: Floats = self.compute_loss_parts(predictions[None])[0]
        return losses

    @staticmethod
    def compute_deviance(loss: float, row_count: int) -> float:
        """Treat a score as `(1 + correlation) / 2`, which leaves `1 - correlation^2` unexplained."""
        correlation = 2 * math.exp(-loss) - 1
        return row_count * math.log(1 + _MIN_UNEXPLAINED_VARIANCE - correlation * abs(correlation))

    @staticmethod
    def to_metrics(losses: Floats) -> Floats:
        """Convert `losses` to geometric means of the period scores."""
        return np.exp(-losses)


def arc_fitness(
    estimates: ArrayLike,
    scores: ArrayLike,
    periods: ArrayLike | None = None,
    order_weight: float = DEFAULT_ORDER_WEIGHT,
) -> ArcFitness:
    """Return the ARC fitness of the predictions `estimates` against the targets `scores` (rows).

    `estimates` has shape (rows) or (candidates, rows). `periods` has a label for each row, in any order.
    """
    try:
        predictions, targets = np.asarray(estimates, np.float64), np.asarray(scores, np.float64)
    except (TypeError, ValueError) as error:
        raise SkerryError(f"estimates and scores must be numbers: {error}") from None
    if predictions.shape[-1:] != targets.shape or predictions.ndim not in (1, 2) or not targets.size:
        shapes = f"{predictions.shape} and {targets.shape}"
        raise SkerryError(f"estimates and scores need the same rows, at least one; got shapes {shapes}")
    if not 0 <= order_weight <= 1:
        raise SkerryError(f"order_weight must be from 0 to 1, not {order_weight}")
    row_count, labels = len(targets), None
    if periods is not None:
        rows, labels = group_rows_by_period(convert_period_labels(periods, row_count))
        if not isinstance(rows, slice):
            predictions, targets = predictions.take(rows, axis=-1), targets[rows]
    if not np.isfinite(targets).all():
        raise SkerryError("scores must be finite; remove the rows with a missing or infinite value")
    panel = Panel(np.empty((0, row_count)), as_readonly(targets), Periods.from_labels(labels, row_count))
    fitness = ArcObjective(panel, order_weight).compute_fitness(np.atleast_2d(predictions))
    if not np.isfinite(fitness.mse).all() and not np.isfinite(predictions).all():
        raise SkerryError("estimates must be finite")
    if predictions.ndim == 2:
        return fitness
    return ArcFitness(fitness.order[0], fitness.mse[0], fitness.score[0])
