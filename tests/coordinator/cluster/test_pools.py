"""The contract of all pools, and the behavior specific to the Ray pool."""

import os
import sys
import threading

import numpy as np
import psutil
import pytest

from skerry.coordinator.cluster.factory import open_pool
from skerry.coordinator.cluster.inline import InlinePool
from skerry.coordinator.cluster.pool import WorkerLostError
from skerry.engine.errors import SkerryError

from . import stub_tasks

ARRAY_SIZE = 100_000
EXPECTED_SUM = ARRAY_SIZE * (ARRAY_SIZE - 1) / 2


@pytest.fixture(scope="module")
def ray_pool():
    def prepare():
        os.environ["PREPARED"] = os.environ.get("PREPARED", "") + "once"

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "4")
        patch.setenv("NUMBA_NUM_THREADS", "4")
        with open_pool(workers=3, prepare=prepare) as pool:
            assert len(pool.acquire_workers(3)) == 3
            yield pool


@pytest.fixture(params=["inline", "ray"])
def pool(request):
    return InlinePool() if request.param == "inline" else request.getfixturevalue("ray_pool")


def test_tasks_run_in_order_when_first_awaits_payload(pool):
    workers = pool.acquire_workers(2)
    slow = pool.submit(workers[0], stub_tasks.return_payload, "first", 0.3)
    pool.submit(workers[-1], stub_tasks.append_to_state, slow.payload)
    assert pool.submit(workers[-1], stub_tasks.append_to_state, "second").get_result()[-2:] == [
        "first",
        "second",
    ]


def test_payloads_and_stored_objects_are_resolved(pool):
    workers = pool.acquire_workers(2)
    array = pool.submit(workers[0], stub_tasks.make_array, ARRAY_SIZE)
    buffer = pool.submit(workers[0], stub_tasks.make_buffer, ARRAY_SIZE)
    handles = [array.payload, buffer.payload, pool.put_object(np.ones(5))]
    assert pool.submit(workers[-1], stub_tasks.sum_arrays, *handles).get_result() == 2 * EXPECTED_SUM + 5
    assert array.get_result() == array.get_result() == "created"


def test_skerry_error_keeps_type_and_message(pool):
    future = pool.submit(pool.acquire_workers(1)[0], stub_tasks.raise_error, SkerryError("no column 'x'"))
    assert pool.wait([future]) == [future]
    with pytest.raises(SkerryError) as raised:
        future.get_result()
    assert (type(raised.value), str(raised.value)) == (SkerryError, "no column 'x'")


def test_failed_task_loses_payload_but_not_worker(pool):
    workers = pool.acquire_workers(2)
    failed = pool.submit(workers[0], stub_tasks.raise_error, KeyError("bug"))
    second = pool.submit(workers[-1], stub_tasks.return_payload, failed.payload)
    for future in (second, pool.submit(workers[0], stub_tasks.return_payload, second.payload)):
        with pytest.raises(WorkerLostError):
            future.get_result()
    with pytest.raises(KeyError, match="bug"):
        failed.get_result()
    assert pool.acquire_workers(2) == workers


def test_wait_returns_for_empty_collection(pool):
    assert pool.wait([]) == []


def test_capacity_does_not_exceed_system_memory(pool):
    assert (
        0 < pool.get_capacity(3).memory_bytes * len(pool.acquire_workers(3)) <= psutil.virtual_memory().total
    )


def test_inline_pool_propagates_keyboard_interrupt():
    with pytest.raises(KeyboardInterrupt):
        InlinePool().submit(0, stub_tasks.raise_error, KeyboardInterrupt())


def test_workers_are_separate_processes_in_stable_order(ray_pool):
    workers = ray_pool.acquire_workers(100)
    assert ray_pool.acquire_workers(2) == workers[:2]
    assert (
        len(
            {ray_pool.submit(worker, stub_tasks.get_process_id).get_result() for worker in workers}
            - {os.getpid()}
        )
        == 3
    )


def test_wait_returns_only_completed_futures(ray_pool, tmp_path):
    def wait_for_file(worker_state):
        stub_tasks.wait_until((tmp_path / "go").exists)
        return "released", None

    first, second = ray_pool.acquire_workers(2)
    slow, quick = ray_pool.submit(first, wait_for_file), ray_pool.submit(second, stub_tasks.return_payload, 0)
    assert ray_pool.wait([slow, quick]) == [quick]
    (tmp_path / "go").touch()
    assert slow.get_result() == "released"


def test_unpicklable_error_keeps_traceback(ray_pool):
    def raise_unpicklable_error(worker_state):
        raise OSError(threading.Lock())

    with pytest.raises(RuntimeError, match="OSError") as raised:
        ray_pool.submit(ray_pool.acquire_workers(1)[0], raise_unpicklable_error).get_result()
    assert "in raise_unpicklable_error" in raised.value.__notes__[0]


@pytest.mark.skipif(sys.platform != "linux", reason="reads the memory map")
def test_large_values_are_read_without_copying(ray_pool):
    producer, consumer = ray_pool.acquire_workers(2)
    handles = [
        ray_pool.submit(producer, task, ARRAY_SIZE).payload
        for task in (stub_tasks.make_array, stub_tasks.make_buffer)
    ]
    for handle in [*handles, ray_pool.put_object(np.ones(ARRAY_SIZE))]:
        assert "plasma" in ray_pool.submit(consumer, stub_tasks.get_mapped_path, handle).get_result()


def test_worker_calls_prepare_once_and_inherits_home(ray_pool):
    variables = ray_pool.submit(ray_pool.acquire_workers(1)[0], stub_tasks.get_environment).get_result()
    assert (variables["PREPARED"], variables["HOME"]) == ("once", os.environ["HOME"])


def test_worker_libraries_are_single_threaded(ray_pool):
    def get_thread_counts(worker_state):
        import numba
        import pyarrow
        import sklearn.ensemble  # noqa: F401  (loads OpenMP and SciPy's BLAS)
        from threadpoolctl import threadpool_info

        pools = {library["user_api"]: library["num_threads"] for library in threadpool_info()}
        return pools | {"numba": numba.config.NUMBA_NUM_THREADS, "arrow": pyarrow.cpu_count()}, None

    counts = ray_pool.submit(ray_pool.acquire_workers(1)[0], get_thread_counts).get_result()
    assert counts == {"blas": 1, "openmp": 1, "numba": 1, "arrow": 1}


@pytest.mark.skipif(not os.environ.get("SKERRY_SLOW_TESTS"), reason="set SKERRY_SLOW_TESTS=1")
def test_memory_does_not_grow_with_task_count(ray_pool):
    def measure_resident_bytes(task_count):
        for _ in range(task_count // 2):
            producer, consumer = ray_pool.acquire_workers(2)
            future = ray_pool.submit(producer, stub_tasks.make_array, 1000)
            ray_pool.submit(consumer, stub_tasks.sum_arrays, future.payload).get_result()
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return np.array([process.memory_info().rss for process in processes])

    before = measure_resident_bytes(10_000)
    assert (measure_resident_bytes(40_000) - before).max() < 8e6
