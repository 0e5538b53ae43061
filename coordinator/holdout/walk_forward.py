"""Walk-forward evaluation: the splits, and the terms and features that recur across folds."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from skerry.coordinator.data.dataset import Dataset
from skerry.coordinator.data.settings import SplitSettings
from skerry.coordinator.data.split import Split, split_rows, split_walk_forward
from skerry.engine.expressions.expression import Expression
from skerry.engine.expressions.opcodes import CONSTANT
from skerry.engine.language.formatter import format_expression
from skerry.engine.model.model import Model

_MAX_RECURRING_ITEMS = 50


def build_splits(dataset: Dataset, settings: SplitSettings, seed: int) -> tuple[Split, list[Split]]:
    """Return the split of the main model, and the split of each fold."""
    if not settings.folds:
        return split_rows(dataset, settings, seed), []
    folds = split_walk_forward(dataset, settings)
    return _build_final_split(dataset, settings, folds), folds


def _build_final_split(dataset: Dataset, settings: SplitSettings, folds: Sequence[Split]) -> Split:
    """Return the split after the last of `folds`. It uses the latest targets and has no test rows."""
    assert dataset.periods is not None
    start, end = dataset.periods[folds[0].test[0]], dataset.periods[folds[-1].test[-1]] + 1
    first_period = end - start if settings.window == "rolling" else 0
    overrides = {
        "test": 0,
        "test_from": None,
        "validation": float(settings.validation * (end - first_period) / end),
    }
    split = split_rows(dataset, settings.model_copy(update=overrides), seed=0)
    return replace(split, train=split.train[dataset.periods[split.train] >= first_period])


def count_recurrence(models: Sequence[Model]) -> dict[str, list[dict[str, Any]]]:
    """List the folds that use each term (ignoring constants) and each feature, by frequency."""
    terms_by_key = {_get_structure_key(term): term for model in models for term in model.graph.terms}
    terms = _list_folds_by_item(map(_get_structure_key, model.graph.terms) for model in models)
    features = _list_folds_by_item(model.used_column_indices for model in models)
    names = models[0].column_names
    return {
        "terms": [
            {"name": format_expression(terms_by_key[key], names), "folds": folds} for key, folds in terms
        ],
        "features": [{"name": names[column], "folds": folds} for column, folds in features],
    }


def _get_structure_key(term: Expression) -> bytes:
    """Return the tokens of `term` without the values of its constants."""
    return np.where(term.program[:, :1] == CONSTANT, CONSTANT, term.program).tobytes()


def _list_folds_by_item(folds: Iterable[Iterable[Hashable]]) -> list[tuple[Any, list[int]]]:
    folds_by_item = defaultdict(list)
    for fold_number, items in enumerate(folds, 1):
        for item in dict.fromkeys(items):
            folds_by_item[item].append(fold_number)
    return sorted(folds_by_item.items(), key=lambda pair: -len(pair[1]))[:_MAX_RECURRING_ITEMS]
