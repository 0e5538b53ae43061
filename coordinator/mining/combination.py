"""From the islands' factors to one model. The validation rows choose its size and its combiner."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skerry.coordinator.cluster.thread_limits import limit_threads
from skerry.coordinator.data.dataset import Dataset
from skerry.coordinator.data.dataset_factors import compute_factor_ranks
from skerry.coordinator.data.split import Split
from skerry.coordinator.metrics.mean_tests import get_min_sample_size
from skerry.coordinator.mining.competition import CombinerScore, Competition
from skerry.coordinator.mining.fitter import NEUTRAL_ORIGIN, CombinerFitter
from skerry.coordinator.mining.scored_rows import ScoredRows
from skerry.coordinator.model import Model
from skerry.engine.expressions.expression import Expression, apply_primitive, make_variable
from skerry.engine.factors.rank_codes import Ranks
from skerry.engine.model.provenance import Origin
from skerry.engine.nodes import WeightedSumNode
from skerry.islands.individual import Individual

DEFAULT_MAX_FACTORS = 100
_MIN_CANDIDATE_COUNT = 256


@dataclass(frozen=True, eq=False)
class FactorCombination:
    """The chosen `terms`, from the strongest, with their origins, and the name of the chosen `combiner`.

    `model` is fitted on the training and the validation rows.
    """

    terms: dict[Expression, Origin]
    combiner: str
    competitors: list[CombinerScore]
    model: Model
    trading_cost: float

    def refit_model(self, scored: ScoredRows, ranks: Ranks) -> Model:
        """Return the same factors and combiner, fitted on `scored`, where `terms` have the `ranks`."""
        with limit_threads():
            fitter = CombinerFitter(scored, self.terms, ranks, self.trading_cost)
            return fitter.build_model(list(range(fitter.mined_count)), self.combiner)


def combine_factors(
    pools: Sequence[Individual], dataset: Dataset, split: Split, max_factors: int | None, trading_cost: float
) -> FactorCombination:
    """Select at most `max_factors` of the factors of `pools`, and combine them."""
    terms = _collect_terms(pools, dataset, max(max_factors or 0, _MIN_CANDIDATE_COUNT))
    scored = ScoredRows(dataset, np.concatenate([split.train, split.validation]), split.horizon)
    with limit_threads():
        fitter = CombinerFitter(
            scored, terms, compute_factor_ranks(list(terms), dataset, scored.rows), trading_cost
        )
        factor_count, combiner, competitors = max_factors or DEFAULT_MAX_FACTORS, "mvl", list[CombinerScore]()
        training_count = int(
            np.searchsorted(
                scored.panel.periods.bounds, np.searchsorted(scored.rows, split.train[-1], "right")
            )
        )
        selection = None
        if fitter.mined_count and len(scored.panel.periods) - training_count >= get_min_sample_size(
            scored.holding_lag
        ):
            selection, combiner, competitors = Competition(fitter, training_count).choose_model(factor_count)
        indices = selection or fitter.select_factors(fitter.equations, factor_count)
        chosen = [list(terms)[index] for index in fitter.add_neutral_indices(indices)]
        model = fitter.build_model(indices, combiner)
    return FactorCombination(
        {term: terms[term] for term in chosen}, combiner, competitors, model, trading_cost
    )


def _collect_terms(pools: Sequence[Individual], dataset: Dataset, max_count: int) -> dict[Expression, Origin]:
    """Return the distinct terms of `pools` by descending weight, made neutral, and then the neutral terms."""
    weighted = [
        (abs(weight), term, origin)
        for pool in pools
        if isinstance(root := pool.graph.root, WeightedSumNode)
        for weight, term, origin in zip(root.weights, pool.graph.terms, pool.origins.terms, strict=True)
    ]
    terms: dict[Expression, Origin] = {}
    for _, term, origin in sorted(weighted, key=lambda item: -item[0]):
        if len(terms) < max_count and term not in dataset.neutral_terms:
            terms.setdefault(term, origin)
    terms |= dict.fromkeys(dataset.neutral_terms, NEUTRAL_ORIGIN)
    for index in dataset.neutral_groups:
        terms = {
            apply_primitive("group_demean", term, make_variable(index)): origin
            for term, origin in terms.items()
        }
    return terms
