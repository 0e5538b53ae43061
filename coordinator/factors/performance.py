"""The performance of one factor against forward returns, and the correlations among factors."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from skerry.coordinator.metrics.mean_tests import get_min_sample_size, run_cosine_test
from skerry.coordinator.metrics.metrics import average_known
from skerry.coordinator.metrics.portfolio import compute_turnover_cost
from skerry.engine.arrays import Floats, allocate_aligned
from skerry.engine.factors.grid_layout import GridLayout
from skerry.engine.panel.period_statistics import compute_quantile_portfolios, correlate_ranks
from skerry.engine.panel_operators.cross_section import compute_rank

_MAX_SAMPLE_CELLS, _MAX_TOTAL_SAMPLE_CELLS = 200_000, 50_000_000  # For each factor, and for all.


class FactorPerformance(NamedTuple):
    """`metrics` is a row of the factor table. `series` has `ic`, `spread` and `turnover` for every period."""

    metrics: dict[str, Any]
    series: dict[str, Floats]


class FactorAnalyzer:
    """Measures factors on the grids of `layout`. `returns` maps each horizon to the rows' forward returns."""

    def __init__(
        self,
        layout: GridLayout,
        returns: Mapping[int, Floats],
        horizon: int,
        periods_per_year: float,
        cost_bps: float,
        factor_count: int,
    ) -> None:
        self._shape, self._horizon = (layout.period_count, layout.width), horizon
        self._bounds = np.arange(layout.period_count + 1) * layout.width
        self._annual_scale, self._cost = (
            periods_per_year / horizon,
            compute_turnover_cost(cost_bps, "fraction"),
        )
        self._targets, grid = allocate_aligned(2, layout.cell_count)
        layout.scatter_rows(returns[horizon], self._targets)
        self._target_ranks = {}
        for decay_horizon, values in returns.items():
            layout.scatter_rows(values, grid)
            self._target_ranks[decay_horizon] = self._rank_periods(grid)
        self._target_count = np.count_nonzero(~np.isnan(self._targets))
        sample_cells = min(_MAX_SAMPLE_CELLS, _MAX_TOTAL_SAMPLE_CELLS // factor_count)
        # Periods are sampled from the latest with a target, where the fewest factors still lack history.
        last_period = np.flatnonzero(~np.isnan(self._targets))[-1] // layout.width
        self._sample_periods = np.arange(last_period, -1, -max(1, layout.cell_count // sample_cells))
        self._samples = np.empty((factor_count, len(self._sample_periods) * layout.width), np.float32)

    def _rank_periods(self, values: Floats) -> Floats:
        ranks = np.empty(self._shape)
        compute_rank(ranks, values.reshape(self._shape), is_normalized=False)
        return ranks.ravel()

    def measure_factor(self, index: int, grid: Floats) -> FactorPerformance:
        """Measure the factor `index`, given as a flat `grid`, on cells with a value and a target."""
        with np.errstate(invalid="ignore"):
            ranks = self._rank_periods(grid + 0 * self._targets)
        ic = correlate_ranks(ranks, self._rank_periods(self._targets + 0 * ranks), self._bounds)
        quantile_means, positions = compute_quantile_portfolios(ranks, self._targets, self._bounds)
        is_measured, horizon, positions = ~np.isnan(ic), self._horizon, positions.reshape(self._shape)
        traded = (
            np.abs(positions[:horizon]).sum(axis=1),
            np.abs(positions[horizon:] - positions[:-horizon]).sum(axis=1),
        )
        series = {
            "ic": ic,
            "spread": quantile_means[:, -1] - quantile_means[:, 0],
            "turnover": np.concatenate(traded) / 4,
        }
        series = {name: np.where(is_measured, values, np.nan) for name, values in series.items()}
        self._store_sample(index, ranks)
        metrics = {
            "periods": int(is_measured.sum()),
            "coverage": np.count_nonzero(~np.isnan(ranks)) / self._target_count,
        }
        ic, spread, turnover = (values[is_measured] for values in series.values())
        decay = {
            f"ic_{decay_horizon}": average_known(
                ic if decay_horizon == horizon else correlate_ranks(ranks, target_ranks, self._bounds)
            )
            for decay_horizon, target_ranks in self._target_ranks.items()
        }
        deviation = float(ic.std(ddof=1)) if len(ic) > 1 else 0.0
        return FactorPerformance(
            {
                "ic": average_known(ic),
                "ic_ratio": average_known(ic) / deviation if deviation else np.nan,
                "p_value": _compute_p_value(ic, spread, horizon),
                "annual_spread": average_known(spread) * self._annual_scale,
                "annual_net_spread": average_known(spread - self._cost * turnover) * self._annual_scale,
                "turnover": average_known(turnover),
                **metrics,
                **decay,
                **{
                    f"quantile_{number}": average_known(means)
                    for number, means in enumerate(quantile_means[is_measured].T, 1)
                },
            },
            series,
        )

    def _store_sample(self, index: int, ranks: Floats) -> None:
        sample = ranks.reshape(self._shape)[self._sample_periods]
        counts = np.count_nonzero(~np.isnan(sample), axis=1, keepdims=True)
        self._samples[index] = (sample / (counts + 1) - 0.5).ravel()

    def compute_correlations(self) -> Floats:
        """Return the correlations (factors, factors) of within-period ranks on common sampled cells."""
        is_known, centered = (~np.isnan(self._samples)).astype(np.float32), np.nan_to_num(self._samples)
        squared_norms = (centered * centered) @ is_known.T
        with np.errstate(invalid="ignore", divide="ignore"):
            correlations = centered @ centered.T / np.sqrt(squared_norms * squared_norms.T)
        return np.asarray(correlations.astype(np.float64).clip(-1, 1).round(4))


def _compute_p_value(ic: Floats, spread: Floats, horizon: int) -> float:
    """Return the two-sided p-value that the mean IC and the mean spread both have the sign of the mean IC."""
    if len(ic) < get_min_sample_size(horizon):
        return 1.0
    direction = np.sign(ic.mean())
    return min(1.0, 2 * max(run_cosine_test(direction * series, horizon).p_value for series in (ic, spread)))
