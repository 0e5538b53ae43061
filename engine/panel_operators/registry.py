"""The panel operators. Parsing, evaluation, printing, simplification and export all read this table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from skerry.engine.arrays import Floats
from skerry.engine.panel_operators import cross_section, pointwise, rolling_order, rolling_statistics

MAX_WINDOW = 10_000

type Scope = Literal["lag", "window", "period", "group", "row"]


@dataclass(frozen=True)
class PanelOperator:
    """One operator over grids.

    `scope` is what a result depends on: an earlier cell, the last `window` periods, the period,
    the period's group that the second operand names, or the same cell. `compute(out, [window,] *operands)` is
    the kernel. `numpy` is the exported source over the operands `x`, `y` and `z`: whole grids for a lag or a
    row, one window (d, entities) for a window, and the finite values of one period or group otherwise.
    """

    name: str
    scope: Scope
    compute: Callable[..., None]
    numpy: str
    arity: int = 1
    min_window: int = 1  # Shorter windows have no defined value.
    identity_window: int | None = None  # The window at which the result is the first operand.
    is_commutative: bool = False
    is_idempotent: bool = False
    has_quantile: bool = False  # The last operand is a constant from 0 to 1, written after the window.
    window: int = 0  # Set on the copy that describes one token.

    @property
    def has_window(self) -> bool:
        return self.scope in ("lag", "window")

    @property
    def smallest_window(self) -> int:
        """The smallest window that a formula may contain."""
        return int(self.scope == "window")

    @property
    def window_position(self) -> int:
        """The index of the window among the written arguments."""
        return self.arity - self.has_quantile

    @property
    def lookback(self) -> int:
        """The number of earlier periods of its operands that a result reads."""
        return self.window - (self.scope == "window")

    def needs_rows(self, position: int) -> bool:
        """Return whether a constant operand at `position` must be missing in the cells that have no row."""
        return position < (1 if self.scope == "row" else self.window_position)

    def apply_to_grids(self, out: Floats, *operands: Floats | float) -> None:
        """Write the result on `operands` to the grid `out`."""
        if not self.has_window:
            self.compute(out, *operands)
        elif self.lookback >= len(out) or (self.scope == "window" and self.window < self.min_window):
            out.fill(np.nan)
        else:
            self.compute(out, self.window, *operands)


_statistics = rolling_statistics

# fmt: off
PANEL_OPERATORS = (
    PanelOperator("delay", "lag", pointwise.compute_delay, "shift_periods(x, d)", identity_window=0),
    PanelOperator("delta", "lag", pointwise.compute_delta, "x - shift_periods(x, d)"),
    PanelOperator("ts_sum", "window", _statistics.compute_sum, "x.sum(0)", identity_window=1),
    PanelOperator("ts_product", "window", _statistics.compute_product, "x.prod(0)", identity_window=1),
    PanelOperator("ts_mean", "window", _statistics.compute_mean, "compute_mean(x, np.ones(d))",
                  identity_window=1),
    PanelOperator("ts_min", "window", _statistics.compute_min, "x.min(0)", identity_window=1),
    PanelOperator("ts_max", "window", _statistics.compute_max, "x.max(0)", identity_window=1),
    PanelOperator("ts_median", "window", rolling_order.compute_quantile, "np.quantile(x, 0.5, 0)",
                  identity_window=1),
    PanelOperator("ts_quantile", "window", rolling_order.compute_quantile, "np.quantile(x, y, 0)", arity=2,
                  identity_window=1, has_quantile=True),
    PanelOperator("ts_std", "window", _statistics.compute_std, "np.sqrt(compute_covariance(x, x))",
                  min_window=2),
    PanelOperator("ts_skew", "window", _statistics.compute_skew,
                  "(standardize_values(x) ** 3).sum(0) * d / ((d - 1) * (d - 2))", min_window=3),
    PanelOperator("ts_kurt", "window", _statistics.compute_kurtosis,
                  "((standardize_values(x) ** 4).sum(0) * d * (d + 1) / (d - 1) - 3 * (d - 1) ** 2)"
                  " / ((d - 2) * (d - 3))", min_window=4),
    PanelOperator("ts_cov", "window", _statistics.compute_covariance, "compute_covariance(x, y)", arity=2,
                  min_window=2, is_commutative=True),
    PanelOperator("ts_corr", "window", _statistics.compute_correlation, "compute_correlation(x, y)", arity=2,
                  min_window=2, is_commutative=True),
    PanelOperator("ts_zscore", "window", _statistics.compute_zscore, "standardize_values(x)[-1]",
                  min_window=2),
    PanelOperator("ts_rank", "window", rolling_order.compute_rank,
                  "(np.sign(x[-1] - x).sum(0) + d + 1) / (2 * d)"),
    PanelOperator("ts_argmin", "window", _statistics.compute_argmin, "x.argmin(0) + 1.0"),
    PanelOperator("ts_argmax", "window", _statistics.compute_argmax, "x.argmax(0) + 1.0"),
    PanelOperator("ts_slope", "window", _statistics.compute_slope, "compute_slope(x)", min_window=2),
    PanelOperator("ts_rsquare", "window", _statistics.compute_rsquare,
                  "compute_correlation(x, np.arange(d)[:, None]) ** 2", min_window=2),
    PanelOperator("ts_residual", "window", _statistics.compute_residual,
                  "subtract_mean(x)[-1] - compute_slope(x) * (d - 1) / 2", min_window=2),
    PanelOperator("decay_linear", "window", _statistics.compute_linear_decay,
                  "compute_mean(x, np.arange(1.0, d + 1))", identity_window=1),
    PanelOperator("ts_ema", "window", _statistics.compute_exponential_mean,
                  "compute_mean(x, ((d - 1) / (d + 1)) ** np.arange(d)[::-1])", identity_window=1),
    PanelOperator("rank", "period", cross_section.compute_rank, "compute_ranks(x)", is_idempotent=True),
    PanelOperator("zscore", "period", cross_section.compute_zscore, "standardize_values(x)"),
    PanelOperator("scale", "period", cross_section.compute_scale, "x / np.abs(x).sum()"),
    PanelOperator("group_demean", "group", cross_section.compute_group_demean, "subtract_mean(x)", arity=2),
    PanelOperator("group_rank", "group", cross_section.compute_group_rank, "compute_ranks(x)", arity=2),
    PanelOperator("where", "row", pointwise.compute_where, "np.where(x != 0, y, z) + 0 * x", arity=3),
)
# fmt: on
