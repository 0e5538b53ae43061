"""Feature columns and targets, with rows grouped by period."""

from dataclasses import dataclass

import numpy as np

from skerry.engine.arrays import Array, Floats, Ints, as_readonly
from skerry.engine.panel.periods import Periods


@dataclass(frozen=True, eq=False)
class Panel:
    """Finite, read-only `columns` (features, rows) and `targets` (rows)."""

    columns: Floats
    targets: Floats
    periods: Periods

    @classmethod
    def from_arrays(cls, columns: Floats, targets: Floats, labels: Array | None = None) -> Panel:
        return cls(as_readonly(columns), as_readonly(targets), Periods.from_labels(labels, len(targets)))

    @property
    def row_count(self) -> int:
        return len(self.targets)

    def take_rows(self, row_indices: Ints) -> Panel:
        """Return the rows at `row_indices`, in which the rows of each period must be contiguous."""
        labels = (
            np.searchsorted(self.periods.bounds, row_indices, side="right")
            if self.periods.has_labels
            else None
        )
        return Panel.from_arrays(self.columns.take(row_indices, axis=1), self.targets[row_indices], labels)
