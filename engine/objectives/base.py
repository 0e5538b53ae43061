"""The interface that every objective implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np

from skerry.engine.arrays import Floats
from skerry.engine.panel.panel import Panel
from skerry.engine.panel.periods import Periods

type ObjectiveName = str
"""A key of `registry.OBJECTIVES`."""

DEFAULT_ORDER_WEIGHT = 0.9
EXACT_ERROR_RATIO = 1e-10
"""The ratio of mean squared error to target variance at and below which a fit counts as exact."""
MIN_LOG_ARGUMENT = 1e-300
_RESIDUAL_CLIP_FACTOR = 2


def clip_residuals(residuals: Floats) -> Floats:
    """Clip `residuals` at twice their mean absolute value, which limits the influence of outliers."""
    limit = _RESIDUAL_CLIP_FACTOR * abs(residuals).mean()
    clipped: Floats = residuals.clip(-limit, limit)
    return clipped


class Objective(ABC):
    """A loss function bound to one panel. A lower loss is better, and invalid predictions have infinite loss.

    Class attributes and class methods need no panel. Predictions (candidates, rows) may have padding after
    the last row, so aligned semantics need no copy.
    """

    name: ClassVar[ObjectiveName]
    """The value of `search.objective`."""
    metric_name: ClassVar[str]
    """The name under which campaigns report the result of `to_metric`."""
    metric_label: ClassVar[str]
    """The name of that metric on a plot's axis."""
    is_higher_better: ClassVar[bool] = False
    """Whether the metric rises as the loss falls."""
    is_ranking: ClassVar[bool] = False
    """Whether rows are compared within each period. Fits then subtract the period means."""
    uses_tight_bounds: ClassVar[bool] = True
    """Whether a model's output bounds may be close to its training predictions."""
    error_kind: ClassVar[Literal["squared", "absolute"]] = "squared"
    """The row error of `compute_row_errors`, which semantic islands and baselines use."""
    best_constant: ClassVar[Literal["mean", "median"]] = "mean"
    """The statistic of the targets that minimizes that error."""
    rounding_tolerance: ClassVar[float]
    """The relative increase in loss that rounding a model's constants may cause."""
    min_improvement: ClassVar[float]
    """The relative decrease in loss that resets early stopping."""

    def __init__(self, panel: Panel, order_weight: float = DEFAULT_ORDER_WEIGHT) -> None:
        self.panel, self.order_weight = panel, order_weight

    @cached_property
    def target_std(self) -> float:
        return float(self.panel.targets.std())

    @property
    @abstractmethod
    def exact_loss(self) -> float:
        """The loss at and below which a fit counts as exact."""

    @abstractmethod
    def compute_loss_parts(self, predictions: Floats) -> Floats:
        """Return the values (candidates, parts) whose mean is each candidate's loss."""

    def compute_losses(self, predictions: Floats) -> Floats:
        """Return the loss of each candidate in `predictions` (candidates, rows)."""
        losses: Floats = self.compute_loss_parts(predictions).mean(axis=1)
        return losses

    def compute_sample_losses(self, predictions: Floats) -> Floats:
        """Return the loss of one candidate's `predictions` for each independent sample: a row by default."""
        return self.compute_row_errors(predictions, self.panel.targets)

    @classmethod
    def compute_row_errors(cls, predictions: Floats, targets: Floats) -> Floats:
        """Return the error of each row, as `error_kind` defines it."""
        with np.errstate(over="ignore"):
            return np.abs(predictions - targets) ** (2 if cls.error_kind == "squared" else 1)

    @classmethod
    def compute_working_targets(cls, panel: Panel, predict: Callable[[], Floats | float]) -> Floats:
        """Return the targets on which a least-squares step from the predictions `predict()` lowers the loss.

        By default these are the targets of `panel` with clipped residuals.
        """
        groups = panel.periods if cls.is_ranking else Periods.from_labels(None, panel.row_count)
        residuals = groups.subtract_means(panel.targets - predict())
        return panel.targets - residuals + clip_residuals(residuals)

    @staticmethod
    @abstractmethod
    def compute_deviance(loss: float, row_count: int) -> float:
        """Return -2 times the log likelihood that `loss` implies for `row_count` rows, up to a constant."""

    @staticmethod
    def to_metrics(losses: Floats) -> Floats:
        """Convert `losses` to the metric that is reported to users."""
        return losses

    @classmethod
    def to_metric(cls, loss: float) -> float:
        """Convert one `loss` to the metric that is reported to users."""
        return float(cls.to_metrics(np.asarray(loss)))
