"""Ridge regression on the one-byte ranks of factors, with a price for turnover."""

import numpy as np

from skerry.engine.arrays import Floats, Ints, as_readonly
from skerry.engine.factors.rank_codes import RANK_VARIANCE, Ranks, combine_ranks
from skerry.engine.jit.decorators import jit_kernel, jit_reduction


@jit_reduction
def _sum_products(ranks: Ranks, values: Floats) -> float:
    total = 0.0
    for row in range(len(ranks)):
        total += ranks[row] * values[row]
    return total


@jit_kernel
def _compute_dot(ranks: Ranks, values: Floats) -> float:
    return _sum_products(ranks, values)


class RankRegression:
    """Minimizes `|targets - p|^2 + turnover_penalty * |p - p[earlier_rows]|^2`, where p is the weighted sum.

    Each weight also costs `ridge` times its square, on the scale on which a factor's squared norm is 1.
    """

    def __init__(self, targets: Floats, ridge: float, turnover_penalty: float, earlier_rows: Ints) -> None:
        self._targets, self._turnover_penalty, self._earlier_rows = (
            as_readonly(targets),
            turnover_penalty,
            earlier_rows,
        )
        self._ridge = ridge * RANK_VARIANCE * len(targets)
        self.ranks: list[Ranks] = []
        self._gram, self._target_products = np.empty((0, 0)), np.empty(0)

    def add_term(self, ranks: Ranks) -> None:
        self.ranks.append(ranks := as_readonly(ranks, np.int8))
        penalized = as_readonly(self._penalize_turnover(ranks.astype(np.float64)))
        self._gram = np.pad(self._gram, (0, 1))
        self._gram[-1] = self._gram[:, -1] = [_compute_dot(other, penalized) for other in self.ranks]
        self._target_products = np.append(self._target_products, _compute_dot(ranks, self._targets))

    def remove_term(self, index: int) -> None:
        del self.ranks[index]
        self._gram = np.delete(np.delete(self._gram, index, 0), index, 1)
        self._target_products = np.delete(self._target_products, index)

    def solve_weights(self, excluded_index: int | None = None) -> Floats:
        """Return the weights, of which that of `excluded_index` is held at 0."""
        weights, is_free = np.zeros(len(self.ranks)), np.arange(len(self.ranks)) != excluded_index
        weights[is_free] = np.linalg.solve(
            self._add_ridge(self._gram[is_free][:, is_free]), self._target_products[is_free]
        )
        return weights

    def compute_contributions(self) -> Floats:
        """Return the increase of the loss that removing each term would cause."""
        contributions: Floats = (
            self.solve_weights() ** 2 / np.linalg.inv(self._add_ridge(self._gram)).diagonal()
        )
        return contributions

    def compute_max_correlation(self, index: int, excluded_index: int | None = None) -> float:
        """Return the largest absolute correlation of the term `index` with another but `excluded_index`."""
        norms = np.sqrt(self._gram.diagonal().clip(1))
        is_other = ~np.isin(np.arange(len(norms)), [index, -1 if excluded_index is None else excluded_index])
        return float((abs(self._gram[index]) / norms / norms[index])[is_other].max(initial=0))

    def predict_rows(self, weights: Floats) -> Floats:
        return combine_ranks(weights, self.ranks, len(self._targets))

    def compute_residuals(self, weights: Floats) -> Floats:
        """Return the vector whose dot product with a term is the negated gradient in its weight."""
        return self._targets - self._penalize_turnover(self.predict_rows(weights))

    def _add_ridge(self, gram: Floats) -> Floats:
        return gram + self._ridge * np.eye(len(gram))

    def _penalize_turnover(self, values: Floats) -> Floats:
        if not self._turnover_penalty:
            return values
        changes = values - values[self._earlier_rows]
        return values + self._turnover_penalty * (
            changes - np.bincount(self._earlier_rows, changes, len(values))
        )
