"""An LRU cache of term values."""

from collections import OrderedDict
from collections.abc import Sequence

import numpy as np

from skerry.engine.arrays import Floats
from skerry.engine.evaluation.evaluator import evaluate_expressions
from skerry.engine.expressions.expression import Expression

CACHE_BYTES = 1 << 25
_MIN_ENTRIES = 8
_MAX_ENTRIES = 2048


class TermCache:
    """Caches the values of terms on `columns` (features, rows). Its contents never affect a result."""

    def __init__(self, columns: Floats) -> None:
        self._columns = columns
        self._capacity = min(
            _MAX_ENTRIES, max(_MIN_ENTRIES, CACHE_BYTES // (columns.itemsize * columns.shape[1]))
        )
        self._values: OrderedDict[Expression, Floats] = OrderedDict()

    def put(self, term: Expression, values: Floats) -> None:
        self._values[term] = values
        if len(self._values) > self._capacity:
            self._values.popitem(last=False)

    def get(self, term: Expression) -> Floats:
        if term in self._values:
            self._values.move_to_end(term)
        else:
            self.put(term, evaluate_expressions([term], self._columns)[0])
        return self._values[term]

    def get_matrix(self, terms: Sequence[Expression]) -> Floats:
        """Return a new matrix (terms, rows) of the values of `terms`."""
        out = np.empty((len(terms), self._columns.shape[1]))
        for row, term in zip(out, terms, strict=True):
            row[:] = self.get(term)
        return out
