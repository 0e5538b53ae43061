"""Pairwise comparisons of methods, with corrections for multiple testing."""

from collections.abc import Iterator
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd

from skerry.coordinator.campaign import statistics
from skerry.coordinator.campaign.config import is_error_metric
from skerry.coordinator.campaign.results import CampaignTables
from skerry.coordinator.campaign.statistics import RankTestResult
from skerry.coordinator.campaign.store import DatasetMetadata
from skerry.coordinator.metrics.multiple_testing import adjust_bonferroni, adjust_holm
from skerry.engine.arrays import Floats

MAX_ALL_PAIRS_METHODS = 20
"""With more methods and no `report.comparisons`, only the first method is compared with the others."""

_COLUMNS = (
    *("dataset", "metric", "method_a", "method_b", "p_value", "p_adjusted", "effect_size", "better"),
    *("test", "median_a", "median_b", "runs_a", "runs_b", "p_holm", "p_bonferroni", "family"),
)
_CORRECTIONS = {"holm": adjust_holm, "bonferroni": adjust_bonferroni}
_NO_TEST = RankTestResult("none", 1.0, 0)


def run_rank_test(a: Floats, b: Floats, is_paired: bool) -> RankTestResult:
    """Compare the samples `a` and `b`, which have one value per seed, and NaN for a failed run."""
    if is_paired:
        differences = (a - b)[~np.isnan(a - b)]
        return statistics.run_signed_rank_test(differences) if len(differences) else _NO_TEST
    a, b = a[~np.isnan(a)], b[~np.isnan(b)]
    if np.ptp(a) == np.ptp(b) == 0:  # Repetitions of two constants are not independent observations.
        return _NO_TEST
    if np.ptp(b) == 0 and len(b) > 1:
        return statistics.run_signed_rank_test(a - b[0])
    if np.ptp(a) == 0 and len(a) > 1:
        return statistics.run_signed_rank_test(a[0] - b)
    return statistics.run_rank_sum_test(a, b)


def compare_methods(results: CampaignTables) -> pd.DataFrame:
    """Return the table of `comparisons.csv`. `better` is set only where the difference is significant."""
    rows = [
        row | {"family": family_number}
        for family_number, (pairs, metrics) in enumerate(_iterate_families(results), 1)
        for dataset, metric in product(results.manifest.datasets, metrics)
        for row in _compare_pairs(results, dataset, metric, pairs)
    ]
    return pd.DataFrame(rows, columns=_COLUMNS)


def _iterate_families(results: CampaignTables) -> Iterator[tuple[list[tuple[str, str]], list[str]]]:
    """Yield the method pairs and the metrics of each family of comparisons."""
    methods = results.manifest.methods
    for family in results.settings.comparisons:
        others = dict.fromkeys(name for name in family.against or methods if name != family.method)
        yield [(family.method, other) for other in others], list(family.metrics or results.metrics)
    if results.settings.comparisons:
        return
    if len(methods) <= MAX_ALL_PAIRS_METHODS:
        yield list(combinations(methods, 2)), results.metrics
    else:
        yield list(product(methods[:1], methods[1:])), results.metrics


def _compare_pairs(
    results: CampaignTables, dataset: DatasetMetadata, metric: str, pairs: list[tuple[str, str]]
) -> Iterator[dict[str, Any]]:
    """Yield a row for each of `pairs` that has results. Their p-values are corrected together."""
    methods = {method for pair in pairs for method in pair}
    samples = {method: results.get_sample(dataset.name, method, metric) for method in methods}
    finite_values = {method: results.get_finite_values(dataset.name, method, metric) for method in methods}
    pairs = [(a, b) for a, b in pairs if len(finite_values[a]) and len(finite_values[b])]
    tests = [run_rank_test(samples[a], samples[b], dataset.shuffled) for a, b in pairs]
    is_tested = np.array([test.name != "none" for test in tests], bool)
    adjusted = {name: np.array([test.p_value for test in tests]) for name in _CORRECTIONS}
    for name, adjust_p_values in _CORRECTIONS.items():
        adjusted[name][is_tested] = adjust_p_values(adjusted[name][is_tested])
    for index, ((a, b), test) in enumerate(zip(pairs, tests, strict=True)):
        p_adjusted = adjusted[results.settings.correction][index]
        better_method = a if (test.direction < 0) == is_error_metric(metric) else b
        yield {
            "dataset": dataset.name,
            "metric": metric,
            "method_a": a,
            "method_b": b,
            "p_value": test.p_value,
            "p_adjusted": p_adjusted,
            "effect_size": statistics.compute_vargha_delaney(finite_values[a], finite_values[b]),
            "better": better_method if p_adjusted < results.settings.alpha else None,
            "test": test.name,
            "median_a": np.median(finite_values[a]),
            "median_b": np.median(finite_values[b]),
            "runs_a": len(finite_values[a]),
            "runs_b": len(finite_values[b]),
        } | {f"p_{name}": p_values[index] for name, p_values in adjusted.items()}
