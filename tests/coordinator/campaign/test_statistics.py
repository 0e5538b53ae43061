"""The statistics against worked examples and SciPy."""

import numpy as np
import pytest
from scipy import stats

from skerry.coordinator.campaign import statistics
from skerry.coordinator.campaign.comparisons import run_rank_test
from skerry.coordinator.metrics import multiple_testing

# Hollander and Wolfe's permeability data, and their depression scores at two visits.
TERM = np.array([0.80, 0.83, 1.89, 1.04, 1.45, 1.38, 1.91, 1.64, 0.73, 1.46])
EARLY = np.array([1.15, 0.88, 0.90, 0.74, 1.21])
FIRST = np.array([1.83, 0.50, 1.62, 2.48, 1.68, 1.88, 1.55, 3.06, 1.30])
SECOND = np.array([0.878, 0.647, 0.598, 2.05, 1.06, 1.29, 1.06, 3.14, 1.29])


def test_rank_tests_match_worked_examples():
    assert statistics.run_rank_sum_test(TERM, EARLY).p_value == pytest.approx(2 * 382 / 3003)
    assert statistics.compute_vargha_delaney(TERM, EARLY) == pytest.approx(35 / 50)
    assert statistics.run_signed_rank_test(FIRST - SECOND) == ("signed-rank", pytest.approx(20 / 512), 40 - 5)


def test_shapiro_wilk_matches_published_example_at_any_scale():
    weights = np.array([148.0, 154, 158, 160, 161, 162, 166, 170, 182, 195, 236])
    assert statistics.compute_shapiro_p_value(weights) == pytest.approx(0.0067, abs=1e-4)
    assert statistics.compute_shapiro_p_value(1e-30 * weights) == pytest.approx(stats.shapiro(weights).pvalue)
    assert np.isnan(
        [statistics.compute_shapiro_p_value(np.ones(9)), statistics.compute_shapiro_p_value(weights[:2])]
    ).all()


def test_corrections_match_worked_example():
    p_values = np.array([0.01, 0.04, 0.03, 0.005, 0.6])
    assert multiple_testing.adjust_holm(p_values) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.6])
    assert multiple_testing.adjust_bonferroni(p_values) == pytest.approx([0.05, 0.2, 0.15, 0.025, 1])


def test_friedman_test_matches_worked_example():
    ranks, p_value = statistics.run_friedman_test(np.array([[1.0, 5, 9], [2, 3, 4], [0, 8, 7], [1, 2, 3]]))
    assert ranks.tolist() == [1, 2.25, 2.75]
    assert p_value == pytest.approx(np.exp(-6.5 / 2))  # 12 / (4 * 3 * 4) * (16 + 81 + 121) - 3 * 4 * 4
    assert statistics.run_friedman_test(np.array([[1.0, 2]] * 6 + [[3, 3]]))[1] == pytest.approx(2 / 2**6)
    assert statistics.run_friedman_test(np.ones((4, 3)))[1] == 1


@pytest.mark.parametrize("size", [4, 30, 80])
def test_tied_samples_agree_with_scipy(size):
    a, b = np.random.default_rng(size).integers(0, 6, (2, size)).astype(float)
    expected = stats.mannwhitneyu(a, b)
    assert statistics.run_rank_sum_test(a, b).p_value == expected.pvalue
    assert statistics.compute_vargha_delaney(a, b) == pytest.approx(expected.statistic / size**2)
    assert statistics.run_signed_rank_test(a - b).p_value == pytest.approx(stats.wilcoxon(a, b).pvalue)


@pytest.mark.parametrize("is_paired", [False, True])
@pytest.mark.parametrize("sample", [np.ones(1), np.ones(30), np.arange(30.0)])
def test_identical_samples_do_not_differ(sample, is_paired):
    assert run_rank_test(sample, sample, is_paired).p_value == 1
    assert statistics.compute_vargha_delaney(sample, sample) == 0.5


def test_rank_test_is_selected_by_sample_type():
    varied, constant = np.arange(1.0, 31), np.zeros(30)
    assert run_rank_test(varied, constant, False) == ("signed-rank", pytest.approx(2 / 2**30), 465)
    assert run_rank_test(constant, varied, False).direction == -465
    assert run_rank_test(varied, varied + 0.5, False).name == "rank-sum"
    assert run_rank_test(constant, constant + 1, False) == ("none", 1, 0)
    failed = np.where(varied > 10, np.nan, 1.01 * varied)
    assert run_rank_test(varied, failed, True) == ("signed-rank", pytest.approx(2 / 2**10), -55)
