"""Fits of the linear and the non-linear combiners, and their conversion to a model."""

from itertools import islice

import numpy as np

from skerry.coordinator.mining.linear import NormalEquations
from skerry.coordinator.mining.nonlinear import NONLINEAR_COMBINERS
from skerry.coordinator.mining.scored_rows import ScoredRows
from skerry.coordinator.model import Model
from skerry.coordinator.training_data import TrainingData
from skerry.engine.arrays import Floats
from skerry.engine.expressions.expression import Expression
from skerry.engine.factors.rank_codes import RANK_SCALE, Ranks, combine_ranks, get_neutral_value
from skerry.engine.model.graph import Graph
from skerry.engine.model.provenance import Origin, Provenance
from skerry.engine.nodes import WeightedSumNode
from skerry.engine.regressions import AnyNode
from skerry.islands.mining.workspace import compute_turnover_penalty

_MAX_NONLINEAR_FACTORS = 24
_MIN_SCALE = 0.01  # Relative to the target's deviation. A negative scale would reverse the ranking.
NEUTRAL_ORIGIN = Origin(-1, "factor", 0, "neutralize")


class CombinerFitter:
    """Fits combiners on the `scored` rows. The last `terms` are those that the model must be neutral to."""

    def __init__(
        self, scored: ScoredRows, terms: dict[Expression, Origin], ranks: Ranks, trading_cost: float
    ) -> None:
        self.scored, self._origins, self._terms, self._ranks = scored, terms, list(terms), ranks
        self.mined_count = sum(origin != NEUTRAL_ORIGIN for origin in terms.values())
        self.turnover_penalty = compute_turnover_penalty(trading_cost, scored.panel.targets)
        self.equations = self.build_equations(len(scored.panel.periods))

    def build_equations(self, period_count: int) -> NormalEquations:
        return NormalEquations.from_ranks(self._ranks, self.scored, period_count, self.turnover_penalty)

    def select_factors(self, equations: NormalEquations, max_count: int) -> list[int]:
        return list(islice(equations.iterate_selection(self.mined_count), max_count))

    def add_neutral_indices(self, indices: list[int]) -> list[int]:
        return [*indices, *range(self.mined_count, len(self._terms))]

    def fit_linear(self, equations: NormalEquations, indices: list[int]) -> tuple[Floats, Floats]:
        """Return the weights of the factors `indices` and of the neutral terms, and the sum on all rows.

        The neutral terms cancel the sum's covariance with them.
        """
        weights, all_indices = (
            equations.solve_weights(indices),
            self.add_neutral_indices(indices),
        )
        if neutral := all_indices[len(indices) :]:
            covariances = equations.covariances[neutral]
            weights = np.append(
                weights, -np.linalg.lstsq(covariances[:, neutral], covariances[:, indices] @ weights)[0]
            )
        return weights, combine_ranks(
            weights, [self._ranks[index] for index in all_indices], self._ranks.shape[1]
        )

    def fit_nonlinear(
        self, combiner: str, indices: list[int], linear: Floats, row_count: int
    ) -> tuple[AnyNode, Floats]:
        """Fit `combiner` to what a multiple of `linear` leaves of the first `row_count` targets."""
        targets, fitted = (
            self.scored.working_targets[:row_count],
            self.scored.panel.periods.subtract_means(linear)[:row_count],
        )
        slope = float(fitted @ targets) / (float(fitted @ fitted) or 1) or 1
        terms = [self._terms[index] for index in indices]
        return NONLINEAR_COMBINERS[combiner](
            terms, self._ranks[indices[:_MAX_NONLINEAR_FACTORS]], targets / slope - fitted
        )

    def compute_target_scale(self, predictions: Floats, row_count: int) -> float:
        """Return the positive factor that gives `predictions` the unit of the target, by least squares."""
        centered, targets = (
            self.scored.panel.periods.subtract_means(predictions)[:row_count],
            self.scored.panel.targets[:row_count],
        )
        return max(
            float(centered @ targets) / (float(centered @ centered) or 1),
            _MIN_SCALE * float(targets.std()),
            1e-300,
        )

    def build_model(self, indices: list[int], combiner: str) -> Model:
        scored = self.scored
        training_data, mean = (
            TrainingData(scored.dataset, scored.candidate_rows),
            float(scored.panel.targets.mean()),
        )
        if not indices:
            return training_data.build_model(Graph.from_constant(mean))
        weights, predictions = self.fit_linear(self.equations, indices)
        terms, nodes = [self._terms[index] for index in self.add_neutral_indices(indices)], list[AnyNode]()
        if combiner in NONLINEAR_COMBINERS:
            node, values = self.fit_nonlinear(combiner, indices, predictions, len(predictions))
            nodes, predictions = [node], predictions + values
        scale = self.compute_target_scale(predictions, len(predictions))
        weights = weights * RANK_SCALE * scale
        root = WeightedSumNode(
            kind="sum" if nodes else "mvl",
            inputs=(*terms, *range(len(nodes))),
            weights=(*weights.tolist(), *[scale] * len(nodes)),
            intercept=mean - float(weights @ [*map(get_neutral_value, terms)]),
        )
        graph = Graph((*nodes, root))
        birth = Origin(
            -1, combiner, max(origin.generation for origin in self._origins.values()), "combination"
        )
        return training_data.build_model(
            graph, Provenance(birth, (), tuple(self._origins[term] for term in graph.terms))
        )
