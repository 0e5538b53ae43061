"""The tables of a campaign's report, as in tables 2 to 4 of Castelli et al."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from skerry.coordinator.campaign.config import is_error_metric
from skerry.coordinator.campaign.results import CampaignTables
from skerry.coordinator.campaign.statistics import compute_shapiro_p_value, run_friedman_test
from skerry.coordinator.report.page import format_number
from skerry.coordinator.report.tables import FormattedCell, ReportTable

_METRIC_LABELS = {"mae": "MAE", "mse": "MSE", "ic": "IC", "order": "order", "fitness": "ARC fitness"}


def format_metric_title(metric: str) -> str:
    """Return a title such as `Training MAE` for a `metric` such as `train_mae`."""
    part, metric_name = metric.split("_")
    return f"{part.replace('train', 'training').capitalize()} {_METRIC_LABELS[metric_name]}"


def group_by_metric_name(metrics: list[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for metric in metrics:
        groups.setdefault(metric.split("_")[1], []).append(metric)
    return groups


def build_median_tables(results: CampaignTables) -> Iterator[ReportTable]:
    """Yield a table per metric name, with a row per method and columns per dataset."""
    methods = results.manifest.methods
    for metric_name, metrics in group_by_metric_name(results.metrics).items():
        column_keys = list(product((dataset.name for dataset in results.manifest.datasets), metrics))
        columns = [
            _mark_best(
                [results.get_median(dataset, method, metric) for method in methods], is_error_metric(metric)
            )
            for dataset, metric in column_keys
        ]
        yield ReportTable(
            f"medians-{metric_name}",
            f"Median {_METRIC_LABELS[metric_name]} over the seeds. The best of each column is bold.",
            [
                "Method",
                *(
                    f"{dataset}, {format_metric_title(metric).split()[0].lower()}"
                    for dataset, metric in column_keys
                ),
            ],
            list(zip(methods, *columns, strict=True)),
        )


def build_quartile_table(results: CampaignTables) -> ReportTable:
    rows = [
        (
            experiment.dataset,
            experiment.method,
            format_metric_title(metric),
            len(values),
            *np.quantile(values, [0.25, 0.5, 0.75]),
            _format_p_value(compute_shapiro_p_value(values)),
        )
        for experiment in results.manifest.experiments
        for metric in results.metrics
        if len(values := results.get_finite_values(experiment.dataset, experiment.method, metric))
    ]
    header = (
        "Data set",
        "Method",
        "Metric",
        "Seeds",
        "Lower quartile",
        "Median",
        "Upper quartile",
        "Shapiro-Wilk p",
    )
    return ReportTable(
        "quartiles", "Quartiles, and the test of normality.", header, rows, text_column_count=3
    )


def build_cost_table(results: CampaignTables) -> ReportTable:
    costs = "size", "evaluations", "seconds"
    rows = []
    for experiment in results.manifest.experiments:
        size, evaluations, seconds = (
            results.get_median(experiment.dataset, experiment.method, name) for name in costs
        )
        counts = (None if np.isnan(count) else round(count) for count in (size, evaluations))
        rows.append((experiment.dataset, experiment.method, *counts, seconds))
    header = "Data set", "Method", "Size", "Evaluations", "Seconds"
    return ReportTable(
        "costs", "The median model's size and the median run's cost.", header, rows, text_column_count=2
    )


def build_comparison_tables(results: CampaignTables, comparisons: pd.DataFrame) -> Iterator[ReportTable]:
    """Yield a table per comparison family: one pair, one method against several, or all pairs."""
    settings = results.settings
    for family, tests in comparisons.groupby("family"):
        methods_a, methods_b = tests["method_a"].unique(), tests["method_b"].unique()
        if len(methods_a) > 1:
            subject, row_keys, column_key = (
                "Method A against method B",
                ["dataset", "method_a", "method_b"],
                "metric",
            )
        elif len(methods_b) > 1:
            subject, row_keys, column_key = (
                f"{methods_a[0]} against {len(methods_b)} methods",
                ["dataset", "metric"],
                "method_b",
            )
        else:
            subject, row_keys, column_key = f"{methods_a[0]} against {methods_b[0]}", ["dataset"], "metric"
        tests = tests.assign(metric=tests["metric"].map(format_metric_title))
        cells: dict[tuple[str, ...], dict[str, Any]] = {}
        for test in tests.to_dict("records"):
            cells.setdefault(tuple(test[key] for key in row_keys), {})[test[column_key]] = _format_comparison(
                test
            )
        columns = list(tests[column_key].unique())
        headings = {"dataset": "Data set", "metric": "Metric", "method_a": "Method A", "method_b": "Method B"}
        correction_text = f", with {settings.correction.capitalize()}'s correction" * (len(methods_b) > 1)
        yield ReportTable(
            f"tests-{family}",
            f"{subject}: p-values{correction_text}. Those below {settings.alpha:g} are bold, and say whether "
            f"{'A' if len(methods_a) > 1 else methods_a[0]} is better (+) or worse (\N{EN DASH}).",
            [*(headings[key] for key in row_keys), *columns],
            [(*keys, *map(row.get, columns)) for keys, row in cells.items()],
            text_column_count=len(row_keys),
        )


def build_rank_table(results: CampaignTables) -> ReportTable | None:
    """Return Friedman's ranks of the medians, on the datasets where every method has one."""
    manifest, methods, columns = results.manifest, results.manifest.methods, {}
    for metric in results.metrics:
        medians = np.array(
            [
                [results.get_median(dataset.name, method, metric) for method in methods]
                for dataset in manifest.datasets
            ]
        )
        complete = medians[~np.isnan(medians).any(axis=1)]
        if min(complete.shape) > 1:
            ranks, p_value = run_friedman_test(complete if is_error_metric(metric) else -complete)
            columns[format_metric_title(metric)] = [
                *_mark_best(ranks.tolist(), is_lower_better=True),
                _format_p_value(p_value),
            ]
    rows = list(zip([*methods, "Friedman's p"], *columns.values(), strict=True))
    caption = "Each method's mean rank across the data sets, from 1 for the best."
    return ReportTable("ranks", caption, ["Method", *columns], rows) if columns else None


def _mark_best(values: list[float], is_lower_better: bool) -> list[FormattedCell]:
    best = (min if is_lower_better else max)((value for value in values if not np.isnan(value)), default=None)
    return [FormattedCell(value, format_number(value), value == best) for value in values]


def _format_comparison(test: dict[Any, Any]) -> FormattedCell | None:
    mark = {test["method_a"]: " +", test["method_b"]: " \N{EN DASH}"}.get(test["better"], "")
    return None if test["test"] == "none" else _format_p_value(test["p_adjusted"], mark)


def _format_p_value(value: float, mark: str = "") -> FormattedCell:
    text = format_number(value) if np.isnan(value) else "<0.001" if value < 0.001 else f"{value:.3f}"
    return FormattedCell(value, text + mark, bool(mark))
