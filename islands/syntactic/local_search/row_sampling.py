"""Row subsamples of a panel, and their conversion to the input of an incremental fit."""

import numpy as np

from skerry.engine.arrays import align_columns, allocate_aligned, as_readonly
from skerry.engine.panel.panel import Panel
from skerry.engine.panel.periods import Periods
from skerry.islands.syntactic.local_search.incremental_fit import FitSample

_MIN_SAMPLED_PERIODS = 8


def sample_rows(panel: Panel, row_count: int, rng: np.random.Generator) -> Panel:
    """Sample about `row_count` rows: whole periods if that gives enough of them, otherwise single rows."""
    if row_count >= panel.row_count:
        return panel
    period_count = len(panel.periods) * row_count // panel.row_count
    if period_count < _MIN_SAMPLED_PERIODS:
        return panel.take_rows(np.sort(rng.choice(panel.row_count, row_count, replace=False)))
    bounds, indices = (
        panel.periods.bounds,
        np.sort(rng.choice(len(panel.periods), period_count, replace=False)),
    )
    return panel.take_rows(np.concatenate([np.arange(bounds[index], bounds[index + 1]) for index in indices]))


def get_row_groups(panel: Panel, by_period: bool) -> Periods:
    """Return the periods of `panel` if `by_period`, otherwise one group of all rows."""
    return panel.periods if by_period else Periods.from_labels(None, panel.row_count)


def build_fit_sample(
    panel: Panel, is_ranking: bool = False, is_zscored: bool = False, is_logarithmic: bool = False
) -> FitSample:
    """Build a sample, demeaned by period if `is_ranking` or `is_zscored`."""
    groups = get_row_groups(panel, is_ranking or is_zscored)
    targets = allocate_aligned(1, panel.row_count)[0, : panel.row_count]
    targets[:] = groups.subtract_means(panel.targets)
    targets /= np.linalg.norm(targets) or 1.0
    columns, group_bounds = align_columns(panel.columns), as_readonly(groups.bounds, np.int64)
    return FitSample(columns, targets, group_bounds, is_zscored, is_logarithmic)
