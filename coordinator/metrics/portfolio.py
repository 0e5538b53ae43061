"""Quantile portfolios of predictions: returns, turnover, and the long-short backtest after costs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from skerry.coordinator.data.dataset import Dataset
from skerry.coordinator.data.dataset_factors import get_periods
from skerry.coordinator.data.settings import TargetUnit
from skerry.coordinator.metrics.metrics import rank_within_periods
from skerry.engine.arrays import Array, Floats, Ints
from skerry.engine.panel.period_statistics import compute_quantile_portfolios

_DAYS_PER_YEAR = 365.25
_BASIS_POINT = {"fraction": 1e-4, "percent": 1e-2}
_UNITS_TRADED_PER_TURNOVER = 4  # One unit is sold and one is bought, on the long and on the short side.


def compute_portfolios(dataset: Dataset, rows: Ints, predictions: Floats, horizon: int) -> dict[str, Floats]:
    """Return, per period of `rows`, each quantile's mean target, the top-minus-bottom spread and turnover.

    Rows with tied `predictions`, and a row on a quantile boundary, are split between quantiles.
    """
    periods = get_periods(dataset, rows)
    ranks = rank_within_periods(predictions, periods)
    means, positions = compute_quantile_portfolios(ranks, dataset.targets[rows], periods.bounds)
    columns = {f"quantile_{number}": values for number, values in enumerate(means.T, 1)}
    columns["spread"] = means[:, -1] - means[:, 0]
    if periods.has_labels and dataset.periods is not None and dataset.entities is not None:
        columns["turnover"] = _compute_turnover(
            positions, dataset.periods[rows], dataset.entities[rows], horizon
        )
    return columns


def _compute_turnover(positions: Floats, periods: Ints, entities: Ints, horizon: int) -> Floats:
    """Return, per period, the fraction of the positions of `horizon` periods earlier that is replaced."""
    codes, labels = pd.factorize(entities, sort=True)
    current = pd.Series(positions, periods * len(labels) + codes)[positions != 0]
    previous = current.set_axis(current.index + horizon * len(labels))
    trades = current.sub(previous, fill_value=0).abs()
    traded_units: Floats = np.bincount(trades.index // len(labels), trades, periods[-1] + 1)
    return traded_units[np.unique(periods)] / _UNITS_TRADED_PER_TURNOVER


def count_periods_per_year(dates: Array) -> float:
    """Return the observed number of the ascending `dates` in a year, whatever the calendar."""
    return float((len(dates) - 1) * _DAYS_PER_YEAR / ((dates[-1] - dates[0]) / np.timedelta64(1, "D")))


def compute_trade_cost(cost_bps: float, target_unit: TargetUnit) -> float:
    """Return the cost, in `target_unit`, of buying or selling one unit."""
    return cost_bps * _BASIS_POINT[target_unit]


def compute_turnover_cost(cost_bps: float, target_unit: TargetUnit) -> float:
    """Return the cost, in `target_unit`, of replacing both portfolios completely."""
    return _UNITS_TRADED_PER_TURNOVER * compute_trade_cost(cost_bps, target_unit)


@dataclass(frozen=True, eq=False)
class LongShortBacktest:
    """One unit long in the top quantile and one short in the bottom one, held for `horizon` periods.

    `periods` has the columns of `compute_portfolios`. `horizon` portfolios overlap and share the capital.
    """

    periods: pd.DataFrame
    horizon: int
    target_unit: TargetUnit | None

    @property
    def has_turnover(self) -> bool:
        return "turnover" in self.periods

    @property
    def has_costs(self) -> bool:
        return self.has_turnover and self.target_unit is not None

    @property
    def break_even_bps(self) -> float | None:
        total_spread, total_cost_per_bp = self.periods["spread"].sum(), self._compute_costs(1).sum()
        return float(total_spread / total_cost_per_bp) if total_spread > 0 and total_cost_per_bp > 0 else None

    def compute_net_spreads(self, cost_bps: float) -> pd.Series[float]:
        return self.periods["spread"] - self._compute_costs(cost_bps)

    def compute_cumulative_returns(self, cost_bps: float) -> pd.Series[float]:
        """Return the running sum of the net spreads per unit of capital, without compounding."""
        return self.compute_net_spreads(cost_bps).cumsum() / self.horizon

    def annualize_results(self, periods_per_year: float, cost_bps: float) -> dict[str, Any]:
        """Return the yearly spread, Sharpe ratio and maximum drawdown, before and after `cost_bps`."""
        results: dict[str, Any] = {
            "unit": self.target_unit,
            "periods_per_year": periods_per_year,
            "cost_bps": cost_bps,
            "turnover": float(self.periods["turnover"].mean()),
        }
        for name, cost in (("gross", 0.0), ("net", cost_bps)):
            spreads, cumulative = self.compute_net_spreads(cost), self.compute_cumulative_returns(cost)
            holdings_per_year, deviation = periods_per_year / self.horizon, float(spreads.std())
            results[name] = {
                "annual_spread": float(spreads.mean()) * holdings_per_year,
                "sharpe": float(spreads.mean()) / deviation * holdings_per_year**0.5 if deviation else None,
                "max_drawdown": float((cumulative.cummax().clip(0) - cumulative).max()),
            }
        return results

    def _compute_costs(self, cost_bps: float) -> pd.Series[float]:
        if self.target_unit is None or not self.has_turnover:
            return 0 * self.periods["spread"]
        return self.periods["turnover"] * compute_turnover_cost(cost_bps, self.target_unit)
