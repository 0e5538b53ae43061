"""The naive baseline: forecast rules without a model, and their selection for a run and for a campaign."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, starmap
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from skerry.coordinator.data.dataset import Dataset
from skerry.coordinator.data.split import Split
from skerry.engine.arrays import Floats, Ints
from skerry.engine.errors import SkerryError, suggest_name
from skerry.engine.objectives.base import Objective

# The target is a level, such as a price, if a rule's error is below this multiple of a constant's error.
_LEVEL_TEST_ERROR_RATIO = 0.1
_LEVEL_TRAINING_MAE_RATIO = 0.5
_MAX_RETURN_MEAN_TO_STD = 0.5

_PROXY_SAMPLE_SIZE = 5000
_PROXY_CANDIDATE_COUNT = 8
_PROXY_MIN_DISTINCT_TARGETS = 20
_PROXY_MIN_REPEAT_FRACTION = 0.5


@dataclass(frozen=True)
class NaiveRule:
    """A forecast without a model. `value` is the constant, the feature's name, or the lag in periods."""

    kind: Literal["constant", "mean", "median", "feature", "previous", "drift"]
    value: float | str = 0.0

    def __str__(self) -> str:
        return {
            "constant": f"the constant {self.value}".removesuffix(".0") if self.value else "zero",
            "mean": "the training mean",
            "median": "the training median",
            "feature": f"the column {self.value!r} as it is",
            "previous": "the last known value",
            "drift": "the last known value plus its mean change",
        }[self.kind]

    def get_identity(self) -> dict[str, float | str]:
        """Return this rule's part of a run key. The keys and the kinds are part of the storage format."""
        return {"kind": self.kind, "value": self.value}

    def predict(
        self, dataset: Dataset, train_rows: Ints, rows: Ints | None = None, fallback: Floats | None = None
    ) -> Floats:
        """Fit on `train_rows` and predict `rows` (default: all).

        A missing feature value or previous target is replaced by `fallback` (default: the training mean).
        """
        rows = np.arange(len(dataset.targets)) if rows is None else rows
        train_targets, drift = dataset.targets[train_rows], 0.0
        match self.kind:
            case "constant":
                return np.full(len(rows), float(self.value))
            case "mean":
                return np.full(len(rows), train_targets.mean())
            case "median":
                return np.full(len(rows), np.median(train_targets))
            case "feature":
                values = dataset.columns[dataset.feature_names.index(str(self.value))]
            case "previous" | "drift":
                values = _lag_targets(dataset, int(self.value))
        if self.kind == "drift":
            drift = np.nansum(train_targets - values[train_rows]) / len(train_rows)
        return _fill_missing(values[rows], train_targets.mean() if fallback is None else fallback) + drift


class NaiveForecast(NamedTuple):
    """A rule and its predictions for the test rows."""

    rule: NaiveRule
    predictions: Floats


def select_naive_forecast(
    dataset: Dataset, splits: Sequence[Split], lag: int, objective: type[Objective]
) -> NaiveForecast:
    """Return the forecast with the lowest error on the test rows of `splits`: the baseline of a verdict."""
    test_rows = np.concatenate([split.test for split in splits])
    test_targets = dataset.targets[test_rows]
    split_starts = np.cumsum([len(split.test) for split in splits[:-1]], dtype=np.int64)

    def apply_rule(rule: NaiveRule, fallback: NaiveForecast | None = None) -> NaiveForecast:
        fallbacks = np.split(fallback.predictions, split_starts) if fallback else [None] * len(splits)
        predictions = [
            rule.predict(dataset, split.train, split.test, values)
            for split, values in zip(splits, fallbacks, strict=True)
        ]
        return NaiveForecast(rule, np.concatenate(predictions))

    def compute_error(forecast: NaiveForecast) -> float:
        return float(objective.compute_row_errors(forecast.predictions, test_targets).mean())

    constant = apply_rule(NaiveRule(objective.best_constant))
    forecasts, is_level = [constant], False
    if dataset.periods is not None:
        forecasts.append(apply_rule(NaiveRule("constant")))
    if _has_target_history(dataset):
        forecasts.append(previous := apply_rule(NaiveRule("previous", lag), constant))
        is_level = compute_error(previous) < _LEVEL_TEST_ERROR_RATIO * compute_error(constant)
    if dataset.is_series:
        forecasts.append(apply_rule(NaiveRule("drift", lag), constant))
    if (feature_index := _find_proxy_feature(dataset, test_rows, is_level, objective)) is not None:
        rule = NaiveRule("feature", dataset.feature_names[feature_index])
        forecasts.append(apply_rule(rule, min(forecasts, key=compute_error)))
    return min(forecasts, key=compute_error)


def resolve_naive_rule(
    setting: float | str | None, dataset: Dataset, train_rows: Ints, lag: int
) -> NaiveRule:
    """Return the rule that a campaign's `naive` key names, or for None the one selected on `train_rows`."""
    rules = {"mean": NaiveRule("mean")}
    if _has_target_history(dataset):
        rules["previous"] = NaiveRule("previous", lag)
    rules |= {name: NaiveRule("feature", name) for name in dataset.feature_names}
    if setting is None:
        if dataset.periods is None:
            return NaiveRule("mean")
        return _select_on_training_rows(list(rules.values()), dataset, train_rows)
    if not isinstance(setting, str):
        return NaiveRule("constant", setting)
    if setting not in rules:
        raise SkerryError(
            f'naive must be a number, a feature, "mean" or, with periods and entities, "previous", '
            f"not {setting!r}; {suggest_name(setting, rules)}"
        )
    return rules[setting]


def _select_on_training_rows(rules: list[NaiveRule], dataset: Dataset, train_rows: Ints) -> NaiveRule:
    """Return the best of `rules` for a level, zero for a return, and otherwise the training mean."""
    targets = dataset.targets[train_rows]
    errors = {rule: abs(rule.predict(dataset, train_rows, train_rows) - targets).mean() for rule in rules}
    best_rule = min(errors, key=errors.__getitem__)
    if errors[best_rule] < _LEVEL_TRAINING_MAE_RATIO * abs(targets - np.median(targets)).mean():
        return best_rule
    is_return = targets.min() < 0 and abs(targets.mean()) < _MAX_RETURN_MEAN_TO_STD * targets.std()
    return NaiveRule("constant" if is_return else "mean")


def _fill_missing(values: Floats, fallback: Floats | float) -> Floats:
    return np.where(np.isnan(values), fallback, values)


def _has_target_history(dataset: Dataset) -> bool:
    return dataset.is_series or (dataset.periods is not None and dataset.entities is not None)


def _lag_targets(dataset: Dataset, lag: int) -> Floats:
    """Return, for each row, its entity's latest target that is at least `lag` periods old, or NaN."""
    if dataset.is_series:
        return pd.Series(dataset.targets).ffill().shift(lag).to_numpy()
    assert dataset.periods is not None
    assert dataset.entities is not None
    entity_codes, entity_labels = pd.factorize(dataset.entities)
    period_starts = np.searchsorted(dataset.periods, np.arange(dataset.periods[-1] + 2)).tolist()
    period_slices = list(starmap(slice, pairwise(period_starts)))
    latest_by_entity, lagged = np.full(len(entity_labels), np.nan), np.full(len(entity_codes), np.nan)
    for source, destination in zip(period_slices, period_slices[lag:], strict=False):
        codes = entity_codes[source]
        latest_by_entity[codes] = _fill_missing(dataset.targets[source], latest_by_entity[codes])
        lagged[destination] = latest_by_entity[entity_codes[destination]]
    return lagged


def _find_proxy_feature(
    dataset: Dataset, rows: Ints, is_level: bool, objective: type[Objective]
) -> int | None:
    """Return the index of a feature that approximates the target on `rows`, such as the current price.

    If `is_level`, it is the nearest feature. Otherwise it must repeat target values of other rows.
    """
    sample_rows = rows[:: -(-len(rows) // _PROXY_SAMPLE_SIZE)]
    targets, distances = dataset.targets[sample_rows], np.full(len(dataset.feature_names), np.inf)
    for index, column in enumerate(dataset.columns):
        if (is_present := ~np.isnan(values := column[sample_rows])).any():
            distances[index] = objective.compute_row_errors(values[is_present], targets[is_present]).mean()
    if is_level:
        return int(distances.argmin())
    constant_error = objective.compute_row_errors(np.full(len(targets), targets.mean()), targets).mean()
    if distances.min() >= constant_error:
        return None
    distinct_targets = np.unique(dataset.targets)
    if len(distinct_targets) < _PROXY_MIN_DISTINCT_TARGETS:
        return None
    for index in np.argsort(distances)[:_PROXY_CANDIDATE_COUNT].tolist():
        values = dataset.columns[index, sample_rows]
        nearest = distinct_targets.take(np.searchsorted(distinct_targets, values), mode="clip")
        if ((nearest == values) & (values != targets)).mean() > _PROXY_MIN_REPEAT_FRACTION:
            return int(index)
    return None
