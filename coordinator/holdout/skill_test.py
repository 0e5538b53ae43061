"""The skill test: whether predictions for the test rows are significantly better than chance."""

import warnings
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from skerry.coordinator.data.dataset import Dataset
from skerry.coordinator.data.dataset_factors import get_periods
from skerry.coordinator.metrics.mean_tests import (
    MeanTestResult,
    get_min_sample_size,
    run_cosine_test,
    run_t_test,
)
from skerry.coordinator.metrics.metrics import compute_rank_correlations, is_panel
from skerry.coordinator.metrics.naive_baseline import NaiveForecast
from skerry.coordinator.metrics.portfolio import compute_portfolios
from skerry.engine.arrays import Floats, Ints
from skerry.engine.objectives.base import Objective
from skerry.engine.panel.periods import Periods

type Statistic = Literal["ic", "ic_gain", "error_gain"]

SIGNIFICANCE_LEVEL = 0.05
MIN_LEVEL_IC = 0.9
"""The naive forecast's IC from which the target counts as a level, such as a price."""

_ROUNDING_TOLERANCE = 1e-12
_GAIN_CLIP_QUANTILE = 0.95
_SKILL, _NO_SKILL, _UNTESTED = "Evidence of skill", "No evidence of skill", "No verdict"


@dataclass(frozen=True)
class SkillTestResult:
    """The `verdict` of `summary.json`. `mean` is that of `statistic` over `count` periods, groups or rows.

    On a panel, `p_value` is the larger of the statistic's and `spread_p_value`. Without a test it is 1.
    `memory` is the correlation length in periods.
    """

    headline: str
    text: str
    skill: bool = False
    p_value: float = 1.0
    statistic: Statistic | None = None
    count: int = 0
    mean: float | None = None
    standard_error: float | None = None
    degrees_of_freedom: int | None = None
    memory: int | None = None
    spread_p_value: float | None = None
    caveats: tuple[str, ...] = ()

    def add_caveat(self, caveat: str) -> SkillTestResult:
        """Return the result with `caveat`, a predicate such as "loses after costs", in its headline."""
        headline = f"{self.headline} and {caveat}" if self.caveats else f"{self.headline}, but it {caveat}"
        return replace(self, headline=headline, caveats=(*self.caveats, caveat))


class _TestSample(NamedTuple):
    """The `values` of `statistic`, one per `unit`, and on a panel the `spreads` of the second test."""

    statistic: Statistic
    description: str
    unit: str
    values: Floats
    spreads: Floats | None = None


def make_untested_result(reason: str) -> SkillTestResult:
    return SkillTestResult(_UNTESTED, reason)


def run_skill_test(
    dataset: Dataset,
    rows: Ints,
    predictions: Floats,
    naive: NaiveForecast,
    horizon: int,
    objective: type[Objective],
) -> SkillTestResult:
    """Test `predictions` for the ascending test `rows`, whose targets overlap for `horizon` periods."""
    if is_panel(dataset):
        sample = _build_ic_sample(dataset, rows, predictions, naive, horizon)
    else:
        sample = _build_error_sample(dataset, rows, predictions, naive, objective)
    statistic, count = sample.statistic, len(sample.values)
    if count < (min_count := get_min_sample_size(horizon)):
        text = f"Too few test {sample.unit}: {count}, and the skill test needs {min_count}"
        text += f" at horizon {horizon}." if horizon > 1 else "."
        return SkillTestResult(_UNTESTED, text, statistic=statistic, count=count)
    with np.errstate(all="ignore"):
        test = (
            run_cosine_test(sample.values, horizon) if dataset.is_chronological else run_t_test(sample.values)
        )
        spread_test = None if sample.spreads is None else run_cosine_test(sample.spreads, horizon)
    if not test.is_finite:
        result = _explain_overflow(dataset, rows, predictions, naive, objective)
        return replace(result, statistic=statistic, count=count)

    text = f"{sample.description} is {test.mean:.3g} over {count:,} test {sample.unit}, {_format_test(test)}"
    p_value = test.p_value
    if spread_test:
        name = "gain in rank-weighted spread" if statistic == "ic_gain" else "top-minus-bottom spread"
        text += f" The mean {name} is {spread_test.mean:.3g}, {_format_test(spread_test)}"
        p_value = max(p_value, spread_test.p_value)
    if has_skill := p_value < SIGNIFICANCE_LEVEL:
        text += " Chance is an unlikely cause."
    elif test.p_value < SIGNIFICANCE_LEVEL:
        text += " Both must pass: skewed targets can be ranked without any gain in their mean."
    elif test.mean > 0:
        text += " Chance can explain it."
    if test.correlation_length > horizon:
        text += f" The test allows for autocorrelation over about {test.correlation_length} periods."
    headline, spread_p_value = (
        _SKILL if has_skill else _NO_SKILL,
        spread_test.p_value if spread_test else None,
    )
    return SkillTestResult(headline, text, has_skill, p_value, statistic, count, *test, spread_p_value)


def _format_test(test: MeanTestResult) -> str:
    p_text = "p < 0.0001" if test.p_value < 1e-4 else f"p = {test.p_value:.3g}"
    return f"with a standard error of {test.standard_error:.2g} ({p_text}, one-sided)."


def _explain_overflow(
    dataset: Dataset, rows: Ints, predictions: Floats, naive: NaiveForecast, objective: type[Objective]
) -> SkillTestResult:
    """Return the result for errors beyond the floating-point range. It names the row with the largest."""
    targets = dataset.targets[rows]
    with np.errstate(over="ignore"):
        errors, naive_errors = abs(predictions - targets), abs(naive.predictions - targets)
    is_formula_worse = errors.max() > naive_errors.max()
    index = (errors if is_formula_worse else naive_errors).argmax()
    row_number = np.flatnonzero(dataset.input_rows == rows[index])[0] + 1
    text = (
        f"The {objective.error_kind} errors on the test rows overflow, so no p-value can be computed. On row "
        f"{row_number:,} of the table, the target is {targets[index]:.3g}, the formula predicts "
        f"{predictions[index]:.3g} and the naive forecast {naive.predictions[index]:.3g}. Check that row for "
        "values far outside the training range."
    )
    return SkillTestResult(_NO_SKILL if is_formula_worse else _UNTESTED, text)


def _build_ic_sample(
    dataset: Dataset, rows: Ints, predictions: Floats, naive: NaiveForecast, horizon: int
) -> _TestSample:
    """Return the IC of each period with distinct targets, less the naive forecast's on a panel of levels."""
    targets, periods = dataset.targets[rows], get_periods(dataset, rows)
    ics = compute_rank_correlations(predictions, targets, periods)
    has_ic = ~np.isnan(ics)
    ics, naive_ics = ics[has_ic], compute_rank_correlations(naive.predictions, targets, periods)[has_ic]
    description = "The mean IC"
    if len(naive_ics) and naive_ics.mean() >= MIN_LEVEL_IC:
        context = (
            f"The target hardly changes its order, so the naive forecast ({naive.rule}) has an IC of "
            f"{naive_ics.mean():.3f}."
        )
        if _is_ranked_like_feature(naive, dataset, rows, periods):
            gains = _compute_spread_gains(predictions, naive.predictions, targets, periods)[has_ic]
            description = f"{context} The mean gain in IC over it"
            return _TestSample("ic_gain", description, "periods", ics - naive_ics, gains)
        description = f"{context} The formula's mean IC"
    spreads = compute_portfolios(dataset, rows, predictions, horizon)["spread"][has_ic]
    return _TestSample("ic", description, "periods", ics, spreads)


def _build_error_sample(
    dataset: Dataset, rows: Ints, predictions: Floats, naive: NaiveForecast, objective: type[Objective]
) -> _TestSample:
    """Return the error gain over `naive` for each of `rows`, or its mean for each group of dependent rows."""
    gains = _compute_error_gains(predictions, naive.predictions, dataset.targets[rows], objective)
    description = f"The mean gain in {objective.error_kind} error over the naive forecast ({naive.rule})"
    if groups := dataset.groups:
        group_means = pd.Series(gains).groupby(groups.indices[rows]).mean(skipna=False)
        return _TestSample("error_gain", description, groups.description, np.asarray(group_means, np.float64))
    return _TestSample("error_gain", description, "rows" if dataset.periods is None else "periods", gains)


def _compute_spread_gains(
    predictions: Floats, naive_predictions: Floats, targets: Floats, periods: Periods
) -> Floats:
    """Return each period's mean of `targets` weighted by the ranks of `predictions`, less the naive one.

    Levels rarely cross a quantile's boundary, so the top-minus-bottom spread would ignore most gains.
    """
    labels = np.repeat(np.arange(len(periods)), periods.sizes)
    by_period = pd.DataFrame(np.c_[predictions, naive_predictions]).groupby(labels)
    ranks, naive_ranks = by_period.rank(pct=True).to_numpy().T
    return periods.compute_means((ranks - naive_ranks) * targets)


def _is_ranked_like_feature(naive: NaiveForecast, dataset: Dataset, rows: Ints, periods: Periods) -> bool:
    """Return whether a feature, such as the current price, orders the largest period as `naive` does."""
    largest_period = periods.get_slices()[periods.sizes.argmax()]
    feature_ranks = pd.DataFrame(dataset.columns[:, rows[largest_period]].T).rank()
    naive_ranks = pd.Series(naive.predictions[largest_period]).rank()
    with warnings.catch_warnings(action="ignore"):  # Constant features have no correlation.
        return bool(abs(feature_ranks.corrwith(naive_ranks)).max() >= MIN_LEVEL_IC)


def _compute_error_gains(
    predictions: Floats, naive_predictions: Floats, targets: Floats, objective: type[Objective]
) -> Floats:
    """Return each row's error of `naive_predictions` less that of `predictions`.

    One extreme gain, as at a pole of the target, would dominate the variance and hide an exact model. Gains
    are therefore clipped at the larger of the largest loss and the `_GAIN_CLIP_QUANTILE` of the magnitudes.
    """
    with np.errstate(all="ignore"):
        naive_errors = objective.compute_row_errors(naive_predictions, targets)
        gains = naive_errors - objective.compute_row_errors(predictions, targets)
        gains[abs(predictions - naive_predictions) <= _ROUNDING_TOLERANCE * abs(targets).max()] = 0
        return np.minimum(gains, max(-gains.min(), np.quantile(abs(gains), _GAIN_CLIP_QUANTILE)))
