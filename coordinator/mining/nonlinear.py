"""The non-linear combiners. Each fits one statement to what the linear combination leaves."""

from collections.abc import Callable, Sequence

import numpy as np

from skerry.engine.arrays import Floats, Ints, as_readonly
from skerry.engine.expressions.expression import Expression
from skerry.engine.factors.rank_codes import RANK_SCALE, Ranks, get_neutral_value
from skerry.engine.jit.decorators import jit_kernel
from skerry.engine.panel.periods import Periods
from skerry.engine.regressions import AnyNode
from skerry.engine.regressions.fit_context import FitContext
from skerry.engine.regressions.grid import Grid, GridNode
from skerry.engine.regressions.svm import fit_svm

_EDGES = np.array([-0.45, -0.3, -0.1, 0.1, 0.3, 0.45])  # Narrow tails: the extreme ranks differ most.
_BIN_COUNT = len(_EDGES) + 1
_GRID_COUNT, _PAIRS_PER_GRID = 24, 12
_LEARNING_RATE, _PRIOR_ROWS = 0.35, 2000
_SVM_FACTOR_COUNT, _MAX_SVM_ROWS, _SVM_SHRINKAGE = 3, 20_000, 0.5

type Combiner = Callable[[Sequence[Expression], Ranks, Floats], tuple[AnyNode, Floats]]
"""Takes the terms from the strongest, their ranks, and the residuals of the first rows. Returns the node and
its values on all rows."""


@jit_kernel
def _fill_histogram(first: Ranks, second: Ranks, residuals: Floats, histogram: Floats) -> None:
    histogram[:] = 0.0
    for row in range(len(residuals)):
        cell = np.uint64(first[row] * _BIN_COUNT + second[row])
        histogram[cell, 0] += residuals[row]
        histogram[cell, 1] += 1.0


def fit_boosted_grids(terms: Sequence[Expression], ranks: Ranks, residuals: Floats) -> tuple[AnyNode, Floats]:
    """Fit a PGM by boosting: each grid is over the pair of factors, of a few drawn, that explains most."""
    bin_of_code = np.searchsorted(_EDGES, np.arange(256).astype(np.int8) / RANK_SCALE, "right").astype(
        np.int8
    )
    bins, rng = as_readonly(bin_of_code[ranks.view(np.uint8)], np.int8), np.random.default_rng(0)
    histograms, total = np.empty((_PAIRS_PER_GRID, _BIN_COUNT**2, 2)), np.zeros(ranks.shape[1])
    grids, inputs = [], list[Expression]()
    for _ in range(_GRID_COUNT):
        pairs: Ints = (len(bins) * rng.random((_PAIRS_PER_GRID, 2)) ** 2).astype(np.int64)
        remainder = as_readonly(residuals - total[: len(residuals)])
        for (first, second), histogram in zip(pairs, histograms, strict=True):
            _fill_histogram(bins[first], bins[second], remainder, histogram)
        means = histograms[..., 0] / (histograms[..., 1] + _PRIOR_ROWS)
        best = int((means * histograms[..., 0]).sum(axis=1).argmax())
        (first, second), cells = pairs[best], _LEARNING_RATE * means[best]
        total += cells[bins[first] * _BIN_COUNT + bins[second]]
        grids.append(
            Grid(2, _BIN_COUNT, tuple((cells * _GRID_COUNT).tolist()))
        )  # The node averages its grids.
        inputs += terms[first], terms[second]
    edges = tuple(tuple((_EDGES + get_neutral_value(term)).tolist()) for term in inputs)
    return GridNode(inputs=tuple(inputs), grids=tuple(grids), edges=edges), total


def fit_cubic_svm(terms: Sequence[Expression], ranks: Ranks, residuals: Floats) -> tuple[AnyNode, Floats]:
    """Fit an SVM on the strongest factors."""
    terms = terms[:_SVM_FACTOR_COUNT]
    values = ranks[: len(terms)] / RANK_SCALE + np.array([*map(get_neutral_value, terms)])[:, None]
    periods = Periods.from_labels(None, len(residuals))
    context = FitContext(_SVM_SHRINKAGE * residuals, periods, svm_epsilon=1.0, max_svm_rows=_MAX_SVM_ROWS)
    node = fit_svm(terms, values[:, : len(residuals)], context)
    return node, node.combine_inputs(values, periods)


NONLINEAR_COMBINERS: dict[str, Combiner] = {"pgm": fit_boosted_grids, "svm": fit_cubic_svm}
