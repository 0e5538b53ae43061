"""Size, volatility and reversal: the well-known factors that explain much of a mined IC."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from skerry.coordinator.data.column_names import match_column
from skerry.coordinator.data.dataset import Dataset
from skerry.coordinator.data.dataset_factors import compute_factor_ranks, get_periods
from skerry.coordinator.data.neutralization import neutralize_values
from skerry.coordinator.data.prices.bar_panel import PRICE_FIELDS
from skerry.coordinator.metrics.metrics import compute_rank_correlations, rank_within_periods
from skerry.engine.arrays import Floats, Ints
from skerry.engine.expressions.expression import Expression, apply_primitive, make_variable
from skerry.engine.language.dialects import NATIVE
from skerry.engine.language.parser import UnknownColumnError, index_columns, parse_factor

# For each style, the first formula whose columns exist counts. Size is the traded value.
_STYLE_FORMULAS = {
    "size": ("ts_mean(amount, 20)", "ts_mean(close*volume, 20)"),
    "volatility": ("ts_std(close/delay(close, 1), 20)",),
    "reversal over 5 periods": ("close/delay(close, 5)",),
    "reversal over 20 periods": ("close/delay(close, 20)",),
}


def list_style_terms(dataset: Dataset) -> dict[str, Expression]:
    """Return the ranked style factors that the columns of `dataset` allow."""
    names, terms = dataset.feature_names, dict[str, Expression]()
    indices = index_columns(names, ignores_case=True)
    for style, formulas in _STYLE_FORMULAS.items():
        for formula in formulas:
            with suppress(UnknownColumnError):
                terms.setdefault(style, parse_factor(f"rank({formula})", names, indices, NATIVE))
    return terms


def build_style_dataset(dataset: Dataset) -> Dataset:
    """Return `dataset` with the ranks of the styles and of its other series, in place of its raw prices."""
    skipped = {
        *(match_column(name, dataset.feature_names) for name in PRICE_FIELDS),
        *dataset.unsearched_features,
    }
    terms = list_style_terms(dataset) | {
        name: apply_primitive("rank", make_variable(index))
        for index, name in enumerate(dataset.feature_names)
        if name not in skipped
    }
    ranks = compute_factor_ranks(list(terms.values()), dataset, np.arange(len(dataset.targets)))
    return replace(dataset, feature_names=tuple(terms), columns=ranks.astype(np.float64))


def compute_style_free_ic(dataset: Dataset, rows: Ints, predictions: Floats) -> float | None:
    """Return the mean IC on `rows` of what the styles leave of the ranked `predictions`, if any."""
    if not len(rows) or not (terms := list_style_terms(dataset)):
        return None
    periods, exposures = get_periods(dataset, rows), compute_factor_ranks(list(terms.values()), dataset, rows)
    residuals = neutralize_values(rank_within_periods(predictions, periods)[None], periods.bounds, exposures)[
        0
    ]
    ics = compute_rank_correlations(residuals, dataset.targets[rows], periods)
    return None if np.isnan(ics).all() else float(np.nanmean(ics))
