"""The rows on which factors are scored and combined, and the history that the islands get."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from skerry.coordinator.data.dataset import Dataset
from skerry.coordinator.data.dataset_factors import build_layout_until
from skerry.coordinator.metrics.metrics import rank_within_periods
from skerry.engine.arrays import Floats, Ints
from skerry.engine.errors import SkerryError
from skerry.engine.factors.grid_layout import GridLayout
from skerry.engine.panel.panel import Panel
from skerry.islands.mining.history import FactorHistory, build_grids, find_earlier_rows

_MIN_SCORED_PERIODS = 300


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """A thinned copy of the ascending `candidate_rows` of `dataset`, whose targets span `horizon` periods.

    Adjacent periods share most of such a target, so two in each horizon carry nearly all the evidence.
    """

    dataset: Dataset
    candidate_rows: Ints
    horizon: int

    @cached_property
    def _periods(self) -> Ints:
        assert self.dataset.periods is not None
        return self.dataset.periods

    @cached_property
    def period_slice(self) -> slice:
        first, last = self._periods[self.candidate_rows[[0, -1]]].tolist()
        stride = max(1, min(self.horizon // 2, (last - first) // _MIN_SCORED_PERIODS))
        return slice(first + (last - first) % stride, last + 1, stride)

    @cached_property
    def rows(self) -> Ints:
        offsets = self._periods[self.candidate_rows] - self.period_slice.start
        rows: Ints = self.candidate_rows[offsets % self.period_slice.step == 0]
        return rows

    @cached_property
    def panel(self) -> Panel:
        """The targets and periods of `rows`, without columns."""
        return Panel.from_arrays(
            np.empty((0, len(self.rows))), self.dataset.targets[self.rows], self._periods[self.rows]
        )

    @cached_property
    def working_targets(self) -> Floats:
        """The targets' ranks within their periods, from -0.5 to 0.5, after any neutralization."""
        periods = self.panel.periods
        if self.dataset.target_ranks is not None:
            return periods.subtract_means(self.dataset.target_ranks[self.rows])
        return periods.subtract_means(
            rank_within_periods(self.panel.targets, periods) / periods.repeat_per_row(periods.sizes)
        )

    @cached_property
    def layout(self) -> GridLayout:
        return build_layout_until(self.dataset, self.rows[-1])

    @cached_property
    def scored_cells(self) -> Ints:
        """Each row's flat index in a grid of the scored periods alone."""
        periods, entities = np.divmod(self.layout.cells[self.rows].astype(np.int64), self.layout.width)
        cells: Ints = (
            periods - self.period_slice.start
        ) // self.period_slice.step * self.layout.width + entities
        return cells

    @property
    def holding_lag(self) -> int:
        return int(max(1, round(self.horizon / self.period_slice.step)))

    @cached_property
    def earlier_rows(self) -> Ints:
        """For each of `rows`, the index of its entity's row one holding time earlier, or its own."""
        return find_earlier_rows(self.scored_cells, self.holding_lag * self.layout.width)

    def build_history(self) -> FactorHistory:
        names, columns = self.dataset.feature_names, self.dataset.columns[:, : len(self.layout.cells)]
        searched = [
            index
            for index, name in enumerate(names)
            if name not in self.dataset.unsearched_features and not np.isnan(columns[index]).all()
        ]
        if not searched:
            raise SkerryError("no series has a value in the training periods")
        return FactorHistory(
            names,
            tuple(searched),
            (self.layout.period_count, self.layout.width),
            pa.array(build_grids(columns, self.layout).ravel()),
            self.period_slice,
            pa.array(self.scored_cells),
            pa.array(self.working_targets),
            self.holding_lag,
        )
