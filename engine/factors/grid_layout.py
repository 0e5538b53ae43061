"""The mapping between a table's rows and the cells of a (periods, entities) grid."""

from dataclasses import dataclass

import numpy as np

from skerry.engine.arrays import Array, Floats, Ints, as_readonly
from skerry.engine.errors import SkerryError
from skerry.engine.jit.decorators import jit_kernel
from skerry.engine.jit.loops import prefetch_address
from skerry.engine.jit.simd import LANE_COUNT

MAX_GRID_CELLS = 100_000_000
_PREFETCH_CELLS = LANE_COUNT


@jit_kernel
def _scatter_values(values: Floats, cells: Array, grid: Floats) -> None:
    for row in range(len(cells)):
        grid[cells[row]] = values[row] + (values[row] - values[row])


@jit_kernel
def _gather_values(grid: Floats, cells: Array, values: Floats) -> None:
    for row in range(len(cells)):
        prefetch_address(np.int64(grid.ctypes.data) + 8 * (np.int64(cells[row]) + _PREFETCH_CELLS))
        value = grid[cells[row]]
        values[row] = value if abs(value) < np.inf else np.nan


@dataclass(frozen=True, eq=False)
class GridLayout:
    """`cells` holds each row's flat index in a grid of `period_count` x `width` cells."""

    cells: Array
    period_count: int
    width: int

    @classmethod
    def from_indices(cls, periods: Ints, entities: Ints | None) -> GridLayout:
        """Return the layout for each row's period and entity index, both from 0, with no pair repeated.

        Without `entities`, a row's grid column is its position in its period, which suits all operators but
        those with a window.
        """
        if entities is None:
            order, sizes = np.argsort(periods, kind="stable"), np.bincount(periods)
            entities = np.empty_like(order)
            entities[order] = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        period_count, entity_count = int(periods.max(initial=0)) + 1, int(entities.max(initial=0)) + 1
        # An odd number of cache lines in each row spreads a grid column over all cache sets.
        width = LANE_COUNT * (-(-entity_count // LANE_COUNT) | 1)
        if period_count * width > MAX_GRID_CELLS:
            raise SkerryError(
                f"{period_count:,} periods x {entity_count:,} entities "
                f"exceed the limit of {MAX_GRID_CELLS:,} cells"
            )
        return cls(as_readonly(periods * width + entities, np.uint32), period_count, width)

    @property
    def cell_count(self) -> int:
        return self.period_count * self.width

    def scatter_rows(self, values: Floats, grid: Floats) -> None:
        """Write `values` (rows) to the flat `grid`, with NaN for infinities and for cells without a row."""
        if values.shape != self.cells.shape:
            raise ValueError(
                f"values has the shape {values.shape}, but the layout has {len(self.cells)} rows"
            )
        grid.fill(np.nan)
        _scatter_values(as_readonly(values), self.cells, grid)

    def gather_rows(self, grid: Floats, values: Floats) -> None:
        """Write each row's cell of the flat `grid` to `values` (rows), with NaN for infinities."""
        _gather_values(grid, self.cells, values)
