"""The values of factors on a dataset. Windows cross splits, and rows without a target."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from skerry.coordinator.data.dataset import Dataset
from skerry.engine.arrays import Floats, Ints
from skerry.engine.expressions.expression import Expression
from skerry.engine.factors.evaluator import evaluate_factors, iterate_factor_grids
from skerry.engine.factors.grid_layout import GridLayout
from skerry.engine.factors.rank_codes import Ranks, get_neutral_value, quantize_ranks
from skerry.engine.factors.requirements import build_history_layout
from skerry.engine.panel.periods import Periods


def get_periods(dataset: Dataset, rows: Ints) -> Periods:
    """Return the periods of ascending `rows`. A series or a table without periods is one period."""
    labels = None if dataset.periods is None or dataset.is_series else dataset.periods[rows]
    return Periods.from_labels(labels, len(rows))


def evaluate_dataset_factors(factors: Sequence[Expression], dataset: Dataset) -> Floats:
    """Return the values (factors, rows) on all rows of `dataset`."""
    layout = build_history_layout(factors, len(dataset.targets), dataset.periods, dataset.entity_indices)
    return evaluate_factors(factors, dataset.columns, layout)


def build_layout_until(dataset: Dataset, last_row: int) -> GridLayout:
    """Return the layout of the periods up to that of `last_row`. No later row has any effect on it."""
    assert dataset.periods is not None
    assert dataset.entity_indices is not None
    stop = np.searchsorted(dataset.periods, dataset.periods[last_row], "right")
    return GridLayout.from_indices(
        dataset.periods[:stop], pd.factorize(dataset.entity_indices[:stop], sort=True)[0]
    )


def compute_factor_ranks(terms: Sequence[Expression], dataset: Dataset, rows: Ints) -> Ranks:
    """Return the one-byte codes (terms, rows) of `terms`, which are ranks, on the ascending `rows`."""
    layout, ranks = build_layout_until(dataset, rows[-1]), np.empty((len(terms), len(rows)), np.int8)
    cells, columns = layout.cells[rows].astype(np.int64), dataset.columns[:, : len(layout.cells)]
    for index, grid in iterate_factor_grids(terms, columns, layout) if terms else ():
        ranks[index] = quantize_ranks(grid, cells, get_neutral_value(terms[index]))
    return ranks
