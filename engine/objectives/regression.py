"""The regression objectives: mean squared error and mean absolute error."""

import math
from collections.abc import Callable

import numpy as np

from skerry.engine.arrays import Floats, as_readonly
from skerry.engine.jit.decorators import jit_inline, jit_kernel
from skerry.engine.jit.loops import vectorize_width8
from skerry.engine.objectives.base import EXACT_ERROR_RATIO, MIN_LOG_ARGUMENT, Objective
from skerry.engine.panel.panel import Panel


@jit_inline
def compute_row_error(prediction: float, target: float, is_squared: bool) -> float:
    """Return the squared or absolute error. Every `vectorize_width8` loop sums these to the same bits."""
    error = prediction - target
    return error * error if is_squared else abs(error)


@vectorize_width8
def sum_errors(row: int, predictions: Floats, targets: Floats, is_squared: bool) -> float:
    return compute_row_error(predictions[row], targets[row], is_squared)


@jit_inline
def compute_mean_error(error_sum: float, row_count: int) -> float:
    """Return `error_sum / row_count`, or infinity if `error_sum` is not finite."""
    return error_sum / row_count if error_sum < np.inf else np.inf


@jit_kernel
def _compute_mean_errors(predictions: Floats, targets: Floats, is_squared: bool, out: Floats) -> None:
    for candidate in range(len(predictions)):
        error_sum = sum_errors(len(targets), (predictions[candidate], targets, is_squared))
        out[candidate] = compute_mean_error(error_sum, len(targets))


class _MeanErrorObjective(Objective):
    """An objective whose loss is the mean row error, in a single part."""

    @property
    def _exact_error(self) -> float:
        return math.sqrt(EXACT_ERROR_RATIO) * self.target_std

    def compute_loss_parts(self, predictions: Floats) -> Floats:
        errors = np.empty(len(predictions))
        is_squared = self.error_kind == "squared"
        _compute_mean_errors(as_readonly(predictions), self.panel.targets, is_squared, errors)
        return errors[:, None]


class MseObjective(_MeanErrorObjective):
    """Mean squared error."""

    name = "mse"
    metric_name = "mse"
    metric_label = "MSE"
    rounding_tolerance = 2e-4
    min_improvement = 2e-3

    @property
    def exact_loss(self) -> float:
        return self._exact_error * self._exact_error

    @classmethod
    def compute_working_targets(cls, panel: Panel, predict: Callable[[], Floats | float]) -> Floats:
        """Return the targets unchanged: least squares minimizes this loss directly."""
        return panel.targets

    @staticmethod
    def compute_deviance(loss: float, row_count: int) -> float:
        """Return the deviance under normal errors."""
        return row_count * math.log(loss + MIN_LOG_ARGUMENT)


class MaeObjective(_MeanErrorObjective):
    """Mean absolute error."""

    name = "mae"
    metric_name = "mae"
    metric_label = "MAE"
    error_kind = "absolute"
    best_constant = "median"
    rounding_tolerance = 1e-4
    min_improvement = 1e-3

    @property
    def exact_loss(self) -> float:
        return self._exact_error

    @staticmethod
    def compute_deviance(loss: float, row_count: int) -> float:
        """Return the deviance under Laplace errors."""
        return row_count * math.log(loss + MIN_LOG_ARGUMENT) * 2
