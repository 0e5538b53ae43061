"""Thread limits of numerical libraries."""

from concurrent.futures import ThreadPoolExecutor

import numpy  # noqa: F401  Loads BLAS.
import pytest
from threadpoolctl import threadpool_info

from skerry.coordinator.cluster.thread_limits import limit_threads


def get_blas_thread_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.mark.parametrize("exit_order", [(0, 1), (1, 0)])
def test_last_overlapping_block_restores_blas_threads(exit_order):
    if len(original := get_blas_thread_counts()) != 1 or original == {1}:
        pytest.skip("needs a BLAS that starts with several threads")
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        threads, blocks = (first, second), (limit_threads(), limit_threads())
        for thread, block in zip(threads, blocks, strict=True):
            thread.submit(block.__enter__).result()
        for index, expected in zip(exit_order, ({1}, original), strict=True):
            threads[index].submit(blocks[index].__exit__, None, None, None).result()
            assert get_blas_thread_counts() == expected
