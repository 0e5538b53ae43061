"""PGM: the mean target in each cell of a grid over the terms' percentiles."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from skerry.engine.arrays import Floats, Ints, as_readonly
from skerry.engine.evaluation.interpreter import BLOCK_ROWS
from skerry.engine.expressions.expression import Expression
from skerry.engine.jit.decorators import jit_function, jit_kernel
from skerry.engine.nodes import Node
from skerry.engine.panel.periods import Periods
from skerry.engine.regressions.fit_context import FitContext

_MAX_BINS = {1: 100, 2: 10, 3: 5, 4: 3}  # Per term, by the grid's term count.
_ROWS_PER_CELL = 8
_PRIOR_ROWS = 2  # A cell's mean is shrunk as if it also held this many rows of the overall mean.
_EMPTY_BIN_EDGE = sys.float_info.max
INFINITY_SUBSTITUTE = 1e308
"""The replacement for an input of positive infinity. NaN is replaced by 0."""


@dataclass(frozen=True)
class Grid:
    """A grid over the next `terms` inputs, with `bins` for each. The first term's bin varies slowest."""

    terms: int
    bins: int
    cells: tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class GridNode(Node):
    """The mean of its grids. A row's percentile is `(rank - 0.5) / rows`, where ties share their mean rank.

    `edges` has, for each input, the lowest training value of each bin but the first. It is empty if the fit
    had periods.
    """

    kind: Literal["pgm"] = "pgm"
    grids: tuple[Grid, ...]
    edges: tuple[tuple[float, ...], ...] = ()

    def __post_init__(self) -> None:
        self._check_has_inputs()
        for grid in self.grids:
            if not 0 < grid.bins <= _MAX_BINS.get(grid.terms, 0):
                raise ValueError(f"pgm node: a grid over {grid.terms} terms cannot have {grid.bins} bins")
            self._check_length("cells", len(grid.cells), grid.bins**grid.terms)
        self._check_length("inputs", len(self.inputs), len(self.bin_counts))
        self._check_length("edges", len(self.edges), 0, len(self.inputs))
        for index, (edges, bin_count) in enumerate(zip(self.edges, self.bin_counts, strict=False)):
            self._check_length(f"edges[{index}]", len(edges), bin_count - 1)
            if list(edges) != sorted(edges):
                raise ValueError(f"pgm node: edges[{index}] is not in ascending order")

    @property
    def bin_counts(self) -> list[int]:
        return [grid.bins for grid in self.grids for _ in range(grid.terms)]

    @property
    def coefficient_count(self) -> int:
        return sum(len(grid.cells) for grid in self.grids)

    @property
    def needs_periods(self) -> bool:
        return not self.edges

    def combine_inputs(self, values: Floats, periods: Periods) -> Floats:
        if not np.isfinite(values).all():
            values = np.nan_to_num(values, posinf=INFINITY_SUBSTITUTE)
        total, first = np.zeros(values.shape[1]), 0
        for grid in self.grids:
            grid_terms = slice(first, first := first + grid.terms)
            if self.needs_periods:
                cells = _compute_cell_indices(
                    values[grid_terms], _compute_edges(values[grid_terms], periods, grid.bins), periods
                )
            else:
                cells = _compute_cell_indices(
                    values[grid_terms],
                    np.array(self.edges[grid_terms])[:, None],
                    Periods.from_labels(None, len(total)),
                )
            total += np.array(grid.cells).take(cells)
        return total / len(self.grids)


@jit_function
def _find_edge(sorted_values: Floats, bin_index: int, bin_count: int) -> float:
    """Return the lowest of `sorted_values` whose percentile is at least `bin_index / bin_count`."""
    row_count = len(sorted_values)
    first = stop = min(-((bin_count - 2 * bin_index * row_count) // (2 * bin_count)), row_count - 1)
    value = sorted_values[first]
    while first > 0 and sorted_values[first - 1] == value:
        first -= 1
    while stop < row_count and sorted_values[stop] == value:
        stop += 1
    if (first + stop) * bin_count >= 2 * bin_index * row_count:
        return float(value)
    return float(sorted_values[stop]) if stop < row_count else _EMPTY_BIN_EDGE


@jit_kernel
def _fill_edges(sorted_values: Floats, bounds: Ints, edges: Floats) -> None:
    for term in range(len(sorted_values)):
        for period in range(len(bounds) - 1):
            for bin_index in range(1, edges.shape[2] + 1):
                period_values = sorted_values[term, bounds[period] : bounds[period + 1]]
                edges[term, period, bin_index - 1] = _find_edge(period_values, bin_index, edges.shape[2] + 1)


@jit_kernel
def _fill_cell_indices(values: Floats, edges: Floats, bounds: Ints, cells: Ints) -> None:
    for period in range(len(bounds) - 1):
        for start in range(bounds[period], bounds[period + 1], BLOCK_ROWS):
            block_cells = cells[start : min(start + BLOCK_ROWS, bounds[period + 1])]
            for term in range(len(values)):
                block = values[term, start:]
                for row in range(len(block_cells)):
                    block_cells[row] *= edges.shape[2] + 1
                for edge in edges[term, period]:
                    for row in range(len(block_cells)):
                        block_cells[row] += block[row] >= edge


def _compute_edges(values: Floats, periods: Periods, bin_count: int) -> Floats:
    """Return the bin edges (terms, periods, bin_count - 1) of `values` (terms, rows)."""
    sorted_values, edges = values.copy(), np.empty((len(values), len(periods), bin_count - 1))
    for rows in periods.get_slices():
        sorted_values[:, rows].sort()
    _fill_edges(sorted_values, as_readonly(periods.bounds, np.int64), edges)
    return edges


def _compute_cell_indices(values: Floats, edges: Floats, periods: Periods) -> Ints:
    cells = np.zeros(values.shape[1], np.int64)
    _fill_cell_indices(as_readonly(values), edges, as_readonly(periods.bounds, np.int64), cells)
    return cells


def fit_pgm(terms: Sequence[Expression], values: Floats, context: FitContext) -> GridNode:
    grids, stored_edges = [], []
    groups = np.array_split(values, -(-len(terms) // max(_MAX_BINS)))
    for grid_values in groups:
        max_cell_count = values.shape[1] / _ROWS_PER_CELL
        bin_count = min(
            _MAX_BINS[len(grid_values)], max(2, int(max_cell_count ** (1 / len(grid_values)) + 1e-9))
        )
        edges = _compute_edges(grid_values, context.periods, bin_count)
        cells = _compute_cell_indices(grid_values, edges, context.periods)
        cell_count = bin_count ** len(grid_values)
        means = np.bincount(cells, context.centered_targets, cell_count) / (
            np.bincount(cells, None, cell_count) + _PRIOR_ROWS
        )
        grids.append(Grid(len(grid_values), bin_count, tuple((context.target_mean + means).tolist())))
        stored_edges += (
            [] if context.periods.has_labels else [tuple(term_edges) for term_edges in edges[:, 0].tolist()]
        )
    return GridNode(inputs=tuple(terms), grids=tuple(grids), edges=tuple(stored_edges))
