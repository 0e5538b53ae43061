"""The score of a candidate factor: a t-statistic over time of its correlation with the residual."""

import math

import numpy as np

from skerry.engine.arrays import Floats, as_readonly
from skerry.engine.jit.decorators import jit_inline, jit_kernel, jit_reduction


@jit_inline
def _center_rank(rank: float) -> float:
    return rank - 0.5 if rank == rank else 0.0


@jit_reduction
def _sum_period(ranks: Floats, earlier_ranks: Floats, residuals: Floats) -> tuple[float, float, float]:
    """Return the sums of rank times residual, of squared ranks, and of squared changes of rank."""
    product = square = change = 0.0
    for entity in range(len(ranks)):
        rank = _center_rank(ranks[entity])
        difference = rank - _center_rank(earlier_ranks[entity])
        product, square, change = (
            product + rank * residuals[entity],
            square + rank * rank,
            change + difference * difference,
        )
    return product, square, change


@jit_kernel
def _sum_periods(ranks: Floats, residuals: Floats, lag: int, sums: Floats) -> None:
    for period in range(len(ranks)):
        earlier_period = period - lag if period >= lag else period
        sums[0, period], sums[1, period], sums[2, period] = _sum_period(
            ranks[period], ranks[earlier_period], residuals[period]
        )


def score_ranks(ranks: Floats, residuals: Floats, holding_lag: int, turnover_penalty: float) -> float:
    """Return the absolute t-statistic of the grid `ranks` against `residuals`, which are 0 without a row.

    The periods of one holding time count as one observation. Turnover inflates the standard error.
    """
    sums = np.empty((3, len(ranks)))
    _sum_periods(as_readonly(ranks), as_readonly(residuals), holding_lag, sums)
    product, square, change = sums.sum(axis=1).tolist()
    variance = holding_lag * float(sums[0] @ sums[0]) * (1 + turnover_penalty * change / (square or 1))
    return abs(product) / math.sqrt(variance) if variance > 0 else 0.0
