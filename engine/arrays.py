"""Array type aliases, and the memory layouts that kernels require."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Array = NDArray[Any]

_CACHE_LINE_FLOATS = 8
_MAX_ALIGNED_COPY_SIZE = 1 << 20


def as_readonly(values: Any, dtype: type = np.float64) -> Array:
    """Return `values` contiguous and read-only, like Arrow's arrays, so kernels compile for one type."""
    view: Array = np.ascontiguousarray(values, dtype=dtype).view()
    view.flags.writeable = False
    return view


def allocate_aligned(row_count: int, width: int) -> Floats:
    """Allocate an uninitialized matrix whose rows start on cache lines, with `width` rounded up to fit."""
    width += -width % _CACHE_LINE_FLOATS
    buffer = np.empty(row_count * width + _CACHE_LINE_FLOATS)
    offset = -buffer.ctypes.data // buffer.itemsize % _CACHE_LINE_FLOATS
    return buffer[offset : offset + row_count * width].reshape(row_count, width)


def align_columns(columns: Floats) -> Floats:
    """Return `columns` (features, rows) read-only; a small matrix is copied to padded, aligned rows."""
    if columns.size > _MAX_ALIGNED_COPY_SIZE:
        return as_readonly(columns)
    aligned = allocate_aligned(*columns.shape)
    aligned[:, : columns.shape[1]] = columns
    return as_readonly(aligned)
