"""Hold-out evaluation of one model, or of the models of walk-forward folds."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skerry.coordinator.config import RunConfig
from skerry.coordinator.data.dataset import Dataset
from skerry.coordinator.data.dataset_factors import get_periods
from skerry.coordinator.data.prices.bar_panel import BAR_PREPARATION
from skerry.coordinator.data.split import Split, measure_lookahead, resolve_horizon
from skerry.coordinator.holdout.skill_test import (
    MIN_LEVEL_IC,
    SkillTestResult,
    make_untested_result,
    run_skill_test,
)
from skerry.coordinator.metrics.linear_baseline import predict_linear_baseline
from skerry.coordinator.metrics.metrics import compute_metrics, compute_rank_correlations, is_panel
from skerry.coordinator.metrics.naive_baseline import NaiveForecast, select_naive_forecast
from skerry.coordinator.metrics.portfolio import LongShortBacktest, compute_portfolios
from skerry.coordinator.metrics.style_factors import build_style_dataset
from skerry.coordinator.training_data import predict_dataset
from skerry.engine.arrays import Floats, Ints
from skerry.engine.model.model import Model
from skerry.engine.objectives.base import Objective, ObjectiveName
from skerry.engine.objectives.registry import OBJECTIVES

_RELATIVE_TOLERANCE = 1e-9


class FittedSplit(NamedTuple):
    model: Model
    split: Split


class EvaluationSettings(NamedTuple):
    objective: type[Objective]
    horizon: int
    lookahead: int  # The number of periods until a target is known.
    order_weight: float
    cost_bps: float


def build_evaluation_settings(
    config: RunConfig, dataset: Dataset, objective_name: ObjectiveName, train_rows: Ints
) -> EvaluationSettings:
    """Collect the settings of the verdict. Overlapping targets in `train_rows` need a stated horizon."""
    return EvaluationSettings(
        OBJECTIVES[objective_name],
        resolve_horizon(dataset, config.split),
        measure_lookahead(dataset, config.split, train_rows),
        config.search.order_weight,
        config.report.cost_bps,
    )


def to_json_safe(value: dict[str, Any]) -> dict[str, Any]:
    """Return `value` as strict JSON data, with None for each non-finite number."""
    converted: dict[str, Any] = json.loads(json.dumps(value), parse_constant=lambda _: None)
    return converted


@dataclass(frozen=True, eq=False)
class HoldoutEvaluation:
    """Evaluates each of `folds` on its test rows or, without folds, `main_fit` on its test rows."""

    dataset: Dataset
    settings: EvaluationSettings
    main_fit: FittedSplit
    folds: Sequence[FittedSplit] = ()

    @cached_property
    def tested_fits(self) -> Sequence[FittedSplit]:
        return self.folds or [self.main_fit]

    @cached_property
    def test_rows(self) -> Ints:
        return np.concatenate([split.test for _, split in self.tested_fits])

    @cached_property
    def _main_predictions(self) -> Floats:
        return predict_dataset(self.main_fit.model, self.dataset)

    @cached_property
    def predictions(self) -> Floats:
        """The prediction for every row: a fold's on its test rows, and otherwise the main model's."""
        predictions = self._main_predictions.copy() if self.folds else self._main_predictions
        for model, split in self.folds:
            predictions[split.test] = _predict_rows(model, self.dataset, split.test)
        return predictions

    @cached_property
    def naive_forecast(self) -> NaiveForecast:
        splits = [split for _, split in self.tested_fits]
        return select_naive_forecast(self.dataset, splits, self.settings.lookahead, self.settings.objective)

    @cached_property
    def linear_predictions(self) -> Floats:
        """The linear baseline's predictions for the test rows."""
        demean, has_prices = self.settings.objective.is_ranking, BAR_PREPARATION in self.dataset.preparation
        dataset = build_style_dataset(self.dataset) if has_prices else self.dataset
        neutral_values = [0.0] * len(dataset.feature_names)
        return np.concatenate(
            [
                predict_linear_baseline(
                    dataset,
                    neutral_values if has_prices else model.imputation_values,
                    split.train,
                    split.test,
                    demean,
                )
                for model, split in self.tested_fits
            ]
        )

    @cached_property
    def verdict(self) -> SkillTestResult:
        dataset, rows, settings = self.dataset, self.test_rows, self.settings
        if not len(rows):
            return make_untested_result("There are no test rows to evaluate the formula on.")
        if dataset.serial_column:
            return make_untested_result(
                f"Rows that are adjacent in {dataset.serial_column!r} have correlated targets, so randomly "
                "chosen test rows are no independent evidence. Set period to that column."
            )
        if (groups := dataset.groups) and not dataset.split_groups:
            cause = "the stored run was split by row" if dataset.splits_by_row else "they are too few"
            return make_untested_result(
                f"The table has {groups.count:,} {groups.description}. The test rows share them with the "
                f"training rows, because {cause}, so they are no independent evidence."
            )
        return run_skill_test(
            dataset, rows, self.predictions[rows], self.naive_forecast, settings.lookahead, settings.objective
        )

    def qualify_verdict(self) -> SkillTestResult:
        """Return `verdict` with the caveats of a claim of skill: trading costs and the linear baseline."""
        verdict, dataset, rows = self.verdict, self.dataset, self.test_rows
        if not verdict.skill:
            return verdict
        if is_panel(dataset):
            table = self.period_table
            loses_to_linear = table["linear_ic"].mean() > table["ic"].mean() + _RELATIVE_TOLERANCE
            naive_ic = self.compute_baseline_metrics()["naive"]["ic"]
            if verdict.statistic == "ic" and naive_ic < MIN_LEVEL_IC:
                verdict = self._apply_costs(verdict, table)
        else:
            targets = dataset.targets[rows]
            perturbed_targets = targets + _RELATIVE_TOLERANCE * abs(targets).max()
            model_error, linear_error, rounding_error = (
                self.settings.objective.compute_row_errors(predictions, targets).mean()
                for predictions in (self.predictions[rows], self.linear_predictions, perturbed_targets)
            )
            loses_to_linear = model_error > linear_error * (1 + _RELATIVE_TOLERANCE) + rounding_error
        return verdict.add_caveat("loses to the linear baseline") if loses_to_linear else verdict

    def _apply_costs(self, verdict: SkillTestResult, period_table: pd.DataFrame) -> SkillTestResult:
        backtest = LongShortBacktest(period_table, self.settings.horizon, self.dataset.target_unit)
        if not backtest.has_costs:
            missing_key = "target_unit" if backtest.target_unit is None else "entity"
            text = f"{verdict.text} Trading costs are not counted: {missing_key} is not set."
            return replace(verdict, text=text)
        cost_bps = self.settings.cost_bps
        net_spread = backtest.compute_net_spreads(cost_bps).mean()
        text = f"{verdict.text} After costs of {cost_bps:g} bp, the mean spread is {net_spread:.3g}."
        verdict = replace(verdict, text=text)
        return verdict if net_spread > 0 else verdict.add_caveat("loses after costs")

    def compute_split_metrics(self) -> dict[str, Any]:
        """Return the verdict, and the metrics on the training, validation and test rows."""
        split = self.main_fit.split
        return {
            "verdict": asdict(self.verdict),
            "train": self._compute_metrics(self._main_predictions, split.train),
            "validation": self._compute_metrics(self._main_predictions, split.validation),
            "test": self._compute_metrics(self.predictions, self.test_rows),
        }

    def compute_baseline_metrics(self) -> dict[str, Any]:
        """Return the metrics of the naive and linear baselines on the test rows."""
        if not len(self.test_rows):
            return {}
        metrics, all_predictions = {}, np.empty(len(self.dataset.targets))
        baselines = {"naive": self.naive_forecast.predictions, "linear": self.linear_predictions}
        for name, predictions in baselines.items():
            all_predictions[self.test_rows] = predictions
            metrics[name] = self._compute_metrics(all_predictions, self.test_rows)
        metrics["naive"]["rule"] = str(self.naive_forecast.rule)
        if BAR_PREPARATION in self.dataset.preparation:
            metrics["linear"]["inputs"] = "the ranks of size, volatility, reversal and any added series"
        return metrics

    @cached_property
    def period_table(self) -> pd.DataFrame:
        """A row per test period. A series or a table without periods has one, without a label."""
        dataset, rows = self.dataset, self.test_rows
        if not len(rows):
            return pd.DataFrame({"rows": rows})
        predictions, targets = self.predictions[rows], dataset.targets[rows]
        periods = get_periods(dataset, rows)
        columns: dict[str, Any] = {}
        if is_panel(dataset) and dataset.periods is not None and dataset.period_labels is not None:
            columns["period"] = dataset.period_labels[np.unique(dataset.periods[rows])]
        columns["rows"] = periods.sizes
        columns["ic"] = compute_rank_correlations(predictions, targets, periods)
        columns["linear_ic"] = compute_rank_correlations(self.linear_predictions, targets, periods)
        return pd.DataFrame(columns | compute_portfolios(dataset, rows, predictions, self.settings.horizon))

    def _compute_metrics(self, predictions: Floats, rows: Ints) -> Any:
        return compute_metrics(self.dataset, predictions, rows, self.settings.order_weight)


def _predict_rows(model: Model, dataset: Dataset, rows: Ints) -> Floats:
    """Predict the ascending `rows`, evaluating a row-wise `model` only on the periods that they span."""
    if model.needs_history:
        return predict_dataset(model, dataset)[rows]
    assert dataset.periods is not None
    start, stop = np.searchsorted(dataset.periods, dataset.periods[rows[[0, -1]]] + [0, 1])
    arrays = {name: getattr(dataset, name)[..., start:stop] for name in ("columns", "targets", "periods")}
    predictions: Floats = predict_dataset(model, replace(dataset, **arrays))[rows - start]
    return predictions
