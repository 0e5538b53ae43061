"""The raw series that factor islands search, as periods x entities grids."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from skerry.engine.arrays import Floats, Ints
from skerry.engine.factors.grid_layout import GridLayout


class FactorHistory(NamedTuple):
    """The series up to the last training period, in Arrow arrays that every worker maps.

    Factors are scored on the rows of `Problem.panel`, which are the training rows of `scored_periods`.
    `scored_cells` has each such row's flat index in a grid of those periods, and `working_targets` its
    target for least squares. `holding_lag` is the number of scored periods for which a position is held.
    """

    column_names: tuple[str, ...]
    searched_columns: tuple[int, ...]
    shape: tuple[int, int]
    values: pa.Array
    scored_periods: slice
    scored_cells: pa.Array
    working_targets: pa.Array
    holding_lag: int

    @property
    def grids(self) -> Floats:
        """The series (columns, periods, entities)."""
        grids: Floats = self.values.to_numpy().reshape(-1, *self.shape)
        return grids

    @property
    def scored_shape(self) -> tuple[int, int]:
        return len(range(self.shape[0])[self.scored_periods]), self.shape[1]

    def scatter_scored_rows(self, values: Floats, fill_value: float = 0.0) -> Floats:
        """Return the grid of the scored periods, with `values` in the cells of the scored rows."""
        grid = np.full(self.scored_shape, fill_value, values.dtype)
        grid.ravel()[self.scored_cells.to_numpy()] = values
        return grid


def build_grids(columns: Floats, layout: GridLayout) -> Floats:
    """Return `columns` (columns, rows) as flat grids (columns, cells)."""
    grids = np.empty((len(columns), layout.cell_count))
    for values, grid in zip(columns, grids, strict=True):
        layout.scatter_rows(values, grid)
    return grids


def find_earlier_rows(cells: Ints, lag_cells: int) -> Ints:
    """Return for each of `cells` the index of the one `lag_cells` earlier, or its own if there is none."""
    own_rows = np.arange(len(cells))
    rows_by_cell = np.full(cells.max() + 1 + lag_cells, -1)
    rows_by_cell[cells + lag_cells] = own_rows
    earlier_rows = rows_by_cell[cells]
    return np.where(earlier_rows < 0, own_rows, earlier_rows)
