"""The model that a mining run delivers, and the table of its factors."""

from typing import Any, NamedTuple

import numpy as np

from skerry.coordinator.data.dataset import Dataset
from skerry.coordinator.data.dataset_factors import compute_factor_ranks
from skerry.coordinator.data.split import Split
from skerry.coordinator.metrics.metrics import average_known
from skerry.coordinator.mining.combination import FactorCombination
from skerry.coordinator.mining.scored_rows import ScoredRows
from skerry.coordinator.model import Model
from skerry.engine.expressions.expression import split_root
from skerry.engine.expressions.opcodes import CODES
from skerry.engine.factors.rank_codes import RANK_SCALE, combine_ranks
from skerry.engine.language.formatter import format_expression
from skerry.engine.nodes import WeightedSumNode
from skerry.engine.panel.period_statistics import correlate_ranks

_TAIL_CODE = 0.3 * RANK_SCALE  # Codes beyond this are in the top or the bottom fifth.


class Delivery(NamedTuple):
    """`model` is fitted on every row with a target. `factors` has a record for each of its terms."""

    model: Model
    factors: list[dict[str, Any]]


def build_delivery(combination: FactorCombination, dataset: Dataset, split: Split) -> Delivery:
    """Refit `combination`, which was found on `split`, up to the latest target, and measure its factors."""
    if not combination.terms:
        return Delivery(combination.model, [])
    rows = np.flatnonzero(~np.isnan(dataset.targets))
    scored = ScoredRows(dataset, rows[rows >= split.train[0]], split.horizon)
    ranks = compute_factor_ranks(list(combination.terms), dataset, scored.rows)
    model = combination.refit_model(scored, ranks) if len(split.test) else combination.model
    root = model.graph.root
    assert isinstance(root, WeightedSumNode)
    weights, periods = np.array(root.weights[: len(ranks)]), scored.panel.periods
    linear = periods.subtract_means(combine_ranks(weights, list(ranks), len(scored.rows)))
    first_rows, has_earlier = (
        scored.rows[periods.bounds[:-1]],
        scored.earlier_rows != np.arange(len(scored.rows)),
    )
    is_test = first_rows >= split.test[0] if len(split.test) else np.zeros(len(periods), bool)
    records = []
    for number, (term, weight, codes) in enumerate(
        zip(combination.terms, weights.tolist(), ranks, strict=True), 1
    ):
        values = codes.astype(np.float64)
        ics = correlate_ranks(values, scored.working_targets, periods.bounds)
        positions = (codes > _TAIL_CODE).astype(np.int8) - (codes < -_TAIL_CODE)
        traded, held = (
            int(abs(part[has_earlier]).sum())
            for part in (positions - positions[scored.earlier_rows], positions)
        )
        factor = split_root(term)[1][0] if term.program[-1, 0] == CODES["rank"] else term
        records.append(
            {
                "name": f"f{number}",
                "formula": format_expression(factor, dataset.feature_names),
                "weight": weight,
                "contribution": weight * float(values @ linear) / (float(linear @ linear) or 1),
                "ic": average_known(ics[~is_test]),
                "test_ic": average_known(ics[is_test]),
                "turnover": traded / (2 * held) if held else None,
                "lookback": term.lookback,
                "size": factor.size,
            }
        )
    return Delivery(model, records)
