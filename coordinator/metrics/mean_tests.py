"""One-sided tests that a mean is positive, for independent and for autocorrelated values."""

from typing import NamedTuple

import numpy as np

from skerry.engine.arrays import Floats

_MIN_SAMPLE_SIZE = 6
_CORRELATION_LENGTHS_PER_COMPONENT = 3
_NORMAL_95TH_PERCENTILE = 1.645


class MeanTestResult(NamedTuple):
    """A one-sided t-test that allows for autocorrelation over `correlation_length` values."""

    mean: float
    standard_error: float
    degrees_of_freedom: int
    correlation_length: int

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.mean + self.standard_error))

    @property
    def p_value(self) -> float:
        from scipy.special import stdtr

        if not self.is_finite:
            return 1.0
        if not self.standard_error:
            return float(self.mean <= 0)
        return float(stdtr(self.degrees_of_freedom, -self.mean / self.standard_error))


def get_min_sample_size(horizon: int) -> int:
    """Return the length below which even two cosine components underestimate the variance of the mean."""
    return max(_MIN_SAMPLE_SIZE, _CORRELATION_LENGTHS_PER_COMPONENT * horizon)


def run_t_test(values: Floats) -> MeanTestResult:
    """Test the mean of independent `values`."""
    standard_error = float(values.std(ddof=1) / np.sqrt(len(values)))
    return MeanTestResult(float(values.mean()), standard_error, len(values) - 1, 1)


def run_cosine_test(series: Floats, horizon: int) -> MeanTestResult:
    """Test the mean of `series` with the equal-weighted cosine estimator of its long-run variance.

    Each low-frequency component is one degree of freedom. `horizon` is the minimum correlation length.
    """
    length, correlation_length = len(series), _estimate_correlation_length(series, horizon)
    component_count = max(2, length // (_CORRELATION_LENGTHS_PER_COMPONENT * correlation_length))
    # Component j, from 1, is the sum of series[t] * cos(pi * j * (t + 1/2) / length).
    spectrum = np.fft.rfft(series - series.mean(), 2 * length)[1 : component_count + 1]
    components = (spectrum * np.exp(-0.5j * np.pi * np.arange(1, component_count + 1) / length)).real
    standard_error = float(np.sqrt(2 * np.mean(components**2)) / length)
    return MeanTestResult(float(series.mean()), standard_error, component_count, correlation_length)


def _estimate_correlation_length(series: Floats, horizon: int) -> int:
    """Return `horizon`, or the integrated autocorrelation time if the lag `horizon` is significant."""
    length = len(series)
    covariances = np.fft.irfft(abs(np.fft.rfft(series - series.mean(), 2 * length)) ** 2)[:length]
    if not 0 < covariances[0] < np.inf:
        return horizon
    correlations = covariances / covariances[0]
    standard_error = np.sqrt((2 * (correlations[:horizon] ** 2).sum() - 1) / length)  # Bartlett's formula
    if correlations[horizon] <= _NORMAL_95TH_PERCENTILE * standard_error:
        return horizon
    first_nonpositive_lag = horizon + np.argmax(np.append(correlations[horizon:], 0) <= 0)
    return max(horizon, int(np.ceil(2 * correlations[:first_nonpositive_lag].sum() - 1)))
