import numpy as np
import pytest
from scipy import signal, stats

from skerry.coordinator.metrics.mean_tests import run_cosine_test, run_t_test


def make_noise(rng, length, overlap, persistence=0.0):
    shocks = signal.lfilter([1], [1, -persistence], rng.normal(size=length + 200))
    return np.convolve(shocks, np.ones(overlap), "valid")[-length:]


@pytest.mark.parametrize(
    ("length", "horizon", "component_count"), [(60, 1, 20), (250, 5, 16), (100, 20, 2), (7, 1, 2)]
)
def test_cosine_test_matches_definition(length, horizon, component_count):
    series = 0.3 + make_noise(np.random.default_rng(1), length, horizon)
    cosines = np.cos(np.pi * np.outer(np.arange(1, component_count + 1), np.arange(length) + 0.5) / length)
    variance = np.mean((np.sqrt(2 / length) * cosines @ series) ** 2)
    test = run_cosine_test(series, horizon)
    assert (test.degrees_of_freedom, test.correlation_length) == (component_count, horizon)
    assert test.p_value == pytest.approx(
        stats.t.sf(series.mean() * np.sqrt(length / variance), component_count)
    )


def test_t_test_matches_scipy():
    values = np.random.default_rng(0).normal(0.2, size=40)
    expected = stats.ttest_1samp(values, 0, alternative="greater").pvalue
    assert run_t_test(values).p_value == pytest.approx(expected)


def test_autocorrelation_reduces_degrees_of_freedom():
    test = run_cosine_test(make_noise(np.random.default_rng(0), 20_000, 1, persistence=0.8), 1)
    assert test.correlation_length == pytest.approx((1 + 0.8) / (1 - 0.8), abs=2)
    assert test.degrees_of_freedom == 20_000 // (3 * test.correlation_length)


@pytest.mark.parametrize(
    ("length", "overlap", "horizon", "persistence"),
    [(6, 1, 1, 0), (60, 1, 1, 0), (60, 20, 20, 0), (250, 20, 20, 0), (250, 20, 1, 0), (250, 1, 1, 0.9)],
)
def test_false_positive_rate_is_near_five_percent(length, overlap, horizon, persistence):
    rng = np.random.default_rng(0)
    tests = [run_cosine_test(make_noise(rng, length, overlap, persistence), horizon) for _ in range(2000)]
    assert 0.035 < np.mean([test.p_value < 0.05 for test in tests]) < 0.08


@pytest.mark.parametrize(("value", "p_value"), [(1.0, 0), (0.0, 1), (-1.0, 1)])
def test_constant_series_has_exact_p_value(value, p_value):
    assert run_cosine_test(np.full(12, value), 1).p_value == p_value
