"""The linear combiner: ridge regression on ranked factors, and their forward selection."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from skerry.coordinator.mining.scored_rows import ScoredRows
from skerry.engine.arrays import Floats
from skerry.engine.factors.rank_codes import RANK_VARIANCE, Ranks

_HALF_LIFE_FRACTION = 0.5  # A period's weight halves with each such fraction of the fitted periods.
_RISK_AVERSION = 15.0  # The price of the variance of a combination's IC over time.
_MAX_CORRELATION = 0.9
_SELECTION_RIDGE, _FIRST_RIDGE, _RIDGE_STEP = 1.0, 0.5, 0.1


@dataclass(frozen=True, eq=False)
class NormalEquations:
    """Of standardized ranks. `gram` includes the prices of turnover and of risk; `covariances` do not."""

    gram: Floats
    target_products: Floats
    covariances: Floats

    @classmethod
    def from_ranks(
        cls, ranks: Ranks, scored: ScoredRows, period_count: int, turnover_penalty: float
    ) -> NormalEquations:
        """Accumulate the first `period_count` periods of `ranks` (factors, rows). Later ones weigh more."""
        gram, changes = np.zeros((2, len(ranks), len(ranks)))
        products, targets = np.empty((period_count, len(ranks))), scored.working_targets.astype(np.float32)
        weights = 0.5 ** (np.arange(period_count)[::-1] / (_HALF_LIFE_FRACTION * period_count))
        for period, rows in enumerate(scored.panel.periods.get_slices()[:period_count]):
            block = ranks[:, rows].astype(np.float32)
            block -= block.mean(axis=1, keepdims=True)
            gram += weights[period] * (block @ block.T)
            products[period] = block @ targets[rows]
            if turnover_penalty:
                block = ranks[:, rows].astype(np.float32) - ranks[:, scored.earlier_rows[rows]]
                changes += weights[period] * (block @ block.T)
        sizes = scored.panel.periods.sizes[:period_count]
        scale = (weights @ sizes) * RANK_VARIANCE
        ics = products / (sizes[:, None] * np.sqrt(RANK_VARIANCE / 12))
        deviations = (ics - np.average(ics, 0, weights * sizes)) * np.sqrt(
            weights * sizes / (weights @ sizes)
        )[:, None]
        penalized = (gram + turnover_penalty * changes) / scale + _RISK_AVERSION * deviations.T @ deviations
        return cls(penalized, weights @ products / scale, gram / scale)

    def solve_weights(self, indices: list[int]) -> Floats:
        """Return the weights of the codes of the factors `indices`, which are in the order of selection.

        The ridge grows along that order: the later a factor was selected, the more of its gain is chance.
        """
        gram = self.gram[np.ix_(indices, indices)] + np.diag(
            _FIRST_RIDGE + _RIDGE_STEP * np.arange(len(indices))
        )
        weights: Floats = np.linalg.solve(gram, self.target_products[indices])
        return weights

    def iterate_selection(self, candidate_count: int) -> Iterator[int]:
        """Yield, of the first `candidate_count` factors, the one that adds most to those yielded before."""
        gram = self.gram[:candidate_count, :candidate_count] + _SELECTION_RIDGE * np.eye(candidate_count)
        products, is_open = self.target_products[:candidate_count].copy(), np.ones(candidate_count, bool)
        norms = np.sqrt(self.covariances.diagonal()[:candidate_count])
        while is_open.any():
            gains = np.where(is_open, products**2 / gram.diagonal().clip(_SELECTION_RIDGE), -1)
            yield (index := int(gains.argmax()))
            is_open &= (
                abs(self.covariances[index, :candidate_count]) < _MAX_CORRELATION * norms * norms[index]
            )
            is_open[index], column = False, gram[:, index] / gram[index, index]
            products -= column * products[index]
            gram = gram - np.outer(column, gram[index])
