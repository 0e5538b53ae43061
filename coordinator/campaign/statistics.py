"""Rank tests, effect sizes and corrections. All tests are two-sided, and all p-values are defined."""

import warnings
from typing import Literal, NamedTuple

import numpy as np
from scipy import stats

from skerry.engine.arrays import Floats


class RankTestResult(NamedTuple):
    """`direction` is positive if the first sample tends to be larger, and negative if smaller."""

    name: Literal["rank-sum", "signed-rank", "none"]
    p_value: float
    direction: float


def run_rank_sum_test(a: Floats, b: Floats) -> RankTestResult:
    """Run Wilcoxon's test for the independent samples `a` and `b`, corrected for ties."""
    is_all_tied = np.ptp(np.concatenate([a, b])) == 0
    p_value = 1.0 if is_all_tied else float(stats.mannwhitneyu(a, b).pvalue)
    return RankTestResult("rank-sum", p_value, compute_vargha_delaney(a, b) - 0.5)


def run_signed_rank_test(differences: Floats) -> RankTestResult:
    """Run Wilcoxon's test on the `differences` of pairs, or of a sample and a constant. Zeros are dropped."""
    nonzero = differences[differences != 0]
    direction = float(np.sign(nonzero) @ stats.rankdata(abs(nonzero)))
    p_value = float(stats.wilcoxon(differences).pvalue) if direction else 1.0
    return RankTestResult("signed-rank", p_value, direction)


def compute_vargha_delaney(a: Floats, b: Floats) -> float:
    """Return the probability that a value of `a` exceeds one of `b`, with ties counted as half."""
    ranks = stats.rankdata(np.concatenate([a, b]))[: len(a)]
    return float((ranks.mean() - (len(a) + 1) / 2) / len(b))


def compute_shapiro_p_value(sample: Floats) -> float:
    """Return the Shapiro-Wilk p-value of `sample`, or NaN if it is constant or has fewer than 3 values."""
    if len(sample) < 3 or np.ptp(sample) == 0:
        return np.nan
    # SciPy warns that the p-value is approximate above 5,000 values.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return float(stats.shapiro((sample - np.median(sample)) / np.ptp(sample)).pvalue)


def run_friedman_test(losses: Floats) -> tuple[Floats, float]:
    """Return the mean ranks (1 is the lowest loss) and the p-value for `losses`, (datasets, methods)."""
    ranks = stats.rankdata(losses, axis=1)
    has_distinct_ranks = np.ptp(ranks, axis=1) > 0
    if not has_distinct_ranks.any():
        return ranks[0], 1.0
    if ranks.shape[1] == 2:  # For two methods it is the sign test.
        p_value = stats.binomtest(int((ranks[:, 0] == 1).sum()), int(has_distinct_ranks.sum())).pvalue
    else:
        p_value = stats.friedmanchisquare(*ranks.T).pvalue
    return ranks.mean(axis=0), float(p_value)
