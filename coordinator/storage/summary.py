"""The content of a run's `summary.json` and `predictions.parquet`."""

import json
import platform
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skerry.coordinator.config import RunConfig
from skerry.coordinator.data.dataset import Dataset
from skerry.coordinator.holdout.evaluation import HoldoutEvaluation, to_json_safe
from skerry.coordinator.holdout.repeated_searches import SearchJobResult
from skerry.coordinator.holdout.run_context import SearchJob
from skerry.coordinator.holdout.skill_test import make_untested_result
from skerry.coordinator.holdout.walk_forward import count_recurrence
from skerry.coordinator.metrics.metrics import is_panel
from skerry.coordinator.metrics.portfolio import LongShortBacktest, count_periods_per_year
from skerry.coordinator.metrics.style_factors import compute_style_free_ic, list_style_terms
from skerry.coordinator.model import Model
from skerry.coordinator.search.result import SearchResult
from skerry.engine.arrays import Ints
from skerry.engine.errors import SkerryError
from skerry.engine.file_format import NewerFormatError
from skerry.engine.objectives.registry import OBJECTIVES

_SPLIT_PARTS = ("train", "validation", "test")
FORMAT, VERSION = "skerry-summary", 1
_MAX_PRINTED_SIZE = 300
_PACKAGES = ("skerry", "numpy", "numba", "scipy", "pandas", "pyarrow", "ray")


def summarize_evaluation(evaluation: HoldoutEvaluation) -> dict[str, Any]:
    """Return the model, its verdict, its metrics on each part of the split, and those of the baselines."""
    model, dataset = evaluation.main_fit.model, evaluation.dataset
    rows = {"train": evaluation.main_fit.split.train, "validation": evaluation.main_fit.split.validation}
    return to_json_safe(
        {
            "champion": str(model),
            "formula": model.formula,
            "size": model.size,
            "objective": evaluation.settings.objective.name,
            **evaluation.compute_split_metrics(),
            "verdict": asdict(evaluation.qualify_verdict()),
            "baselines": evaluation.compute_baseline_metrics(),
            "trading": _summarize_trading(evaluation),
            "data": {
                "shape": "panel" if is_panel(dataset) else "series" if dataset.is_series else "table",
                "target": dataset.target,
                "target_unit": dataset.target_unit,
                "rows": len(dataset.targets),
                "features": len(dataset.feature_names),
                "horizon": evaluation.settings.horizon,
                "lookahead": evaluation.settings.lookahead,
                "folds": len(evaluation.folds),
                "spans": {
                    part: _get_period_span(dataset, part_rows)
                    for part, part_rows in (rows | {"test": evaluation.test_rows}).items()
                },
            },
            "notes": dataset.notes,
        }
    )


def summarize_run(
    config: RunConfig,
    search: SearchResult,
    evaluation: HoldoutEvaluation,
    job_results: Mapping[SearchJob, SearchJobResult],
) -> dict[str, Any]:
    """Return the content of `summary.json`."""
    summary: dict[str, Any] = {"format": FORMAT, "version": VERSION} | summarize_evaluation(evaluation)
    if evaluation.folds:
        summary["folds"] = [
            {"fold": job.number, "span": _get_period_span(evaluation.dataset, job.split.test)}
            | _summarize_fold(result)
            for job, result in job_results.items()
            if job.kind == "fold"
        ]
        summary["recurrence"] = count_recurrence([model for model, _ in evaluation.folds])
    elif config.split.folds:
        summary["verdict"] = asdict(make_untested_result("The walk-forward folds have not all finished."))
    if null_metrics := [result.metrics for job, result in job_results.items() if job.kind == "null"]:
        summary["null_runs"] = _summarize_null_runs(null_metrics, summary["test"])
    resolved_config = config.model_dump(mode="json") | search.plan.algorithm.model_dump(mode="json")
    search_summary = to_json_safe(
        {
            "generations": search.generations,
            "evaluations": search.evaluations,
            "seconds": search.seconds,
            "stopped": search.stopped,
            "notes": [*evaluation.dataset.notes, *search.notes],
            "terms": search.model.provenance(),
            "front": _summarize_front(search),
            "config": resolved_config | {"default_islands": search.plan.adaptive},
            "data_hash": evaluation.dataset.digest,
            "versions": {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES},
        }
    )
    return summary | search_summary


def summarize_mining(
    search: SearchResult, evaluation: HoldoutEvaluation, model: Model, factors: list[dict[str, Any]]
) -> dict[str, Any]:
    """Return the keys of `summary.json` that describe the delivered `model` of a mining run."""
    combination, rows = search.factor_combination, evaluation.test_rows
    return to_json_safe(
        {
            "champion": str(model),
            "formula": model.formula,
            "size": model.size,
            "terms": model.provenance(),
            "factors": factors,
            "mining": {
                "combiner": combination.combiner,
                "competitors": [score._asdict() for score in combination.competitors],
                "lookback": model.lookback,
                "training_end": model.schema.training_end,
                "styles": list(list_style_terms(evaluation.dataset)),
                "style_free_ic": compute_style_free_ic(
                    evaluation.dataset, rows, evaluation.predictions[rows]
                ),
            },
        }
    )


def _summarize_trading(evaluation: HoldoutEvaluation) -> dict[str, Any] | None:
    """Return the annualized backtest on the test periods, if they are dates and the target has a unit."""
    dataset, settings = evaluation.dataset, evaluation.settings
    labels, has_returns = dataset.period_labels, dataset.target_unit and dataset.entities is not None
    if (
        not (len(evaluation.test_rows) and has_returns and is_panel(dataset))
        or labels is None
        or labels.dtype.kind != "M"
    ):
        return None
    backtest = LongShortBacktest(evaluation.period_table, settings.horizon, dataset.target_unit)
    return backtest.annualize_results(count_periods_per_year(labels), settings.cost_bps)


def read_summary(output_directory: Path) -> dict[str, Any]:
    path = output_directory / "summary.json"
    try:
        summary = json.loads(path.read_bytes())
    except OSError as error:
        raise SkerryError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise SkerryError(f"{path} is not a Skerry summary: {error}") from None
    if (
        not isinstance(summary, dict)
        or summary.get("format") != FORMAT
        or type(summary.get("version")) is not int
    ):
        raise SkerryError(f"{path} is not a Skerry summary: it names no format and version")
    if summary["version"] > VERSION:
        raise NewerFormatError(
            f"{path} has format version {summary['version']}, and this release reads up to {VERSION}; "
            "upgrade Skerry"
        )
    return summary


def build_predictions_table(evaluation: HoldoutEvaluation) -> pd.DataFrame:
    """Return a row for each input row, in input order."""
    dataset, input_rows, split = evaluation.dataset, evaluation.dataset.input_rows, evaluation.main_fit.split
    parts = np.full(len(dataset.targets), len(_SPLIT_PARTS), np.int8)
    for code, rows in enumerate((split.train, split.validation, evaluation.test_rows)):
        parts[rows] = code
    table: dict[str, Any] = {}
    if dataset.periods is not None and dataset.period_labels is not None:
        table["period"] = pd.Index(dataset.period_labels).take(dataset.periods[input_rows])
    if dataset.entities is not None:
        table["entity"] = dataset.entities[input_rows]
    table["split"] = pd.Index([*_SPLIT_PARTS, "gap"]).take(parts[input_rows])
    if evaluation.folds:
        folds = np.zeros(len(parts), np.int32)
        for number, fold in enumerate(evaluation.folds, 1):
            folds[fold.split.test] = number
        table["fold"] = folds[input_rows]
    table |= {"score": dataset.targets[input_rows], "estimate": evaluation.predictions[input_rows]}
    return pd.DataFrame(table, copy=False)


def _get_period_span(dataset: Dataset, rows: Ints) -> list[str] | None:
    """Return the labels of the first and the last period of the ascending `rows`."""
    if dataset.periods is None or dataset.period_labels is None or not len(rows):
        return None
    return pd.Index(dataset.period_labels[dataset.periods[rows[[0, -1]]]]).astype(str).tolist()


def _summarize_fold(result: SearchJobResult) -> dict[str, Any]:
    """Omit the fold's verdict: a test per fold would raise the false positive rate."""
    champion = str(result.model) if result.model.size <= _MAX_PRINTED_SIZE else None
    return {"champion": champion} | {key: value for key, value in result.metrics.items() if key != "verdict"}


def _summarize_null_runs(null_metrics: list[dict[str, Any]], test: dict[str, Any] | None) -> dict[str, Any]:
    """Compare the metrics of the null runs with the run's `test` metrics."""
    return {
        "count": len(null_metrics),
        "claimed_skill": sum(null["verdict"]["skill"] for null in null_metrics),
        "as_good": test and sum(null["test"]["ic"] >= test["ic"] for null in null_metrics),
        "runs": [
            {key: null[key] for key in ("size", *_SPLIT_PARTS)} | {"p_value": null["verdict"]["p_value"]}
            for null in null_metrics
        ],
    }


def _summarize_front(search: SearchResult) -> list[dict[str, Any]]:
    """Return the metrics and formulas of the hall of fame."""
    objective = OBJECTIVES[search.plan.parameters.objective_name]
    return [
        {
            "size": entry.individual.size,
            "train": objective.to_metric(entry.loss),
            "validation": objective.to_metric(entry.selection_loss) if entry.validation_bytes else None,
            "champion": entry is search.champion and not search.plan.is_mining,
            "model": str(search.build_model(entry)) if entry.individual.size <= _MAX_PRINTED_SIZE else None,
        }
        for entry in search.state.hall_of_fame.members
    ]
