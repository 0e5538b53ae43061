"""Period boundaries, and reductions within each period."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, starmap

import numpy as np
from numpy.typing import ArrayLike

from skerry.engine.arrays import Array, Floats, Ints, as_readonly
from skerry.engine.errors import SkerryError


@dataclass(frozen=True, eq=False)
class Periods:
    """Period `i` has the rows `bounds[i]` to `bounds[i + 1]`. Without labels, all rows are one period."""

    bounds: Ints
    has_labels: bool = True

    @classmethod
    def from_labels(cls, labels: Array | None, row_count: int) -> Periods:
        """Find the periods of `row_count` rows that are already grouped by their `labels`."""
        if labels is None:
            return cls(as_readonly([0, row_count], np.int64), has_labels=False)
        changes = np.flatnonzero(labels[1:] != labels[:-1]) + 1
        return cls(as_readonly(np.concatenate([[0], changes, [row_count]]), np.int64))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.bounds)

    def compute_means(self, values: Floats) -> Floats:
        """Return the mean of `values` in each period, along the last axis."""
        means: Floats = np.add.reduceat(values, self.bounds[:-1], axis=-1) / self.sizes
        return means

    def repeat_per_row(self, per_period: Array) -> Array:
        """Repeat each value of `per_period` for its rows. A single period's value is left to broadcast."""
        return per_period if len(self) == 1 else np.repeat(per_period, self.sizes, axis=-1)

    def subtract_means(self, values: Floats) -> Floats:
        """Subtract each period's mean from `values`. A period of equal values yields exact zeros."""
        shifted: Floats = values - self.repeat_per_row(values[..., self.bounds[:-1]])
        shifted -= self.repeat_per_row(self.compute_means(shifted))
        return shifted

    def slice_rows(self, start: int, stop: int) -> Periods:
        """Return the periods of the rows from `start` to `stop`."""
        first, last = np.searchsorted(self.bounds, [start + 1, stop])
        return Periods(np.concatenate([[start], self.bounds[first:last], [stop]]) - start, self.has_labels)

    def get_slices(self) -> list[slice]:
        return list(starmap(slice, pairwise(self.bounds.tolist())))


def group_rows_by_period(labels: Array) -> tuple[Ints | slice, Ints]:
    """Return the row order that sorts `labels` stably, and each row's period index in that order."""
    try:
        if (labels[1:] >= labels[:-1]).all():
            return slice(None), np.concatenate([[0], np.cumsum(labels[1:] != labels[:-1])])
        period_indices = np.unique(labels, return_inverse=True)[1]
    except TypeError:
        raise SkerryError("periods must be all numbers, all dates or all text, with none missing") from None
    # NumPy sorts small integers by radix.
    order = np.argsort(period_indices.astype(np.min_scalar_type(period_indices.max())), kind="stable")
    return order, period_indices[order]


def convert_period_labels(periods: ArrayLike, row_count: int) -> Array:
    """Validate the argument `periods`, and return it as an array of `row_count` labels."""
    labels = np.asarray(periods)
    if labels.shape not in ((row_count,), (row_count, 1)):
        raise SkerryError(f"there are {row_count} rows, but periods has the shape {labels.shape}")
    try:
        kind = labels.dtype.kind
        has_missing = kind not in "iu" and ((labels != labels).any() or (kind == "O" and None in labels))
    except TypeError:  # `pandas.NA` has no truth value.
        has_missing = True
    if has_missing:
        raise SkerryError("some rows have no period: periods contains a missing value")
    return labels.reshape(row_count)
