import numba
import numpy as np
from scipy import stats

from skerry.islands.rng import create_rng_state, draw_bits, draw_normal, draw_weighted_index


def draw_samples(draw, count, *arguments):
    compiled, rng = numba.njit(draw), create_rng_state(0)
    return [compiled(rng, *arguments) for _ in range(count)]


def test_bits_match_splitmix64_reference_sequence():
    assert draw_samples(draw_bits, 3) == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]


def test_normal_samples_follow_standard_normal_distribution():
    assert stats.kstest(draw_samples(draw_normal, 5000), "norm").pvalue > 0.01


def test_weighted_index_frequencies_match_weights():
    weights = np.array([0.0, 1.0, 0.0, 3.0, 0.0])
    counts = np.bincount(draw_samples(draw_weighted_index, 5000, weights.cumsum()), minlength=5)
    np.testing.assert_allclose(counts / 5000, weights / weights.sum(), rtol=0.1)
