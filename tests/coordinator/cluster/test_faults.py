"""Detection and replacement of killed and stopped workers."""

import os
import signal
import time

import numpy as np
import psutil
import pytest

from skerry.coordinator.cluster.factory import open_pool
from skerry.coordinator.cluster.jobs import run_jobs
from skerry.coordinator.cluster.pool import WorkerLostError
from skerry.coordinator.cluster.ray_backend import worker_manager
from skerry.engine.errors import SkerryError

from . import stub_tasks

TIMEOUT_SECONDS = 3


@pytest.fixture(autouse=True)
def short_worker_timeout(monkeypatch):
    monkeypatch.setenv("SKERRY_PATIENCE", str(TIMEOUT_SECONDS))


def acquire_ready_workers(pool, worker_count):
    """Acquire workers with a long timeout, since a start can exceed the short one on a busy machine."""
    pool.worker_manager.timeout_seconds = 60
    workers = pool.acquire_workers(worker_count)
    pool.worker_manager.timeout_seconds = TIMEOUT_SECONDS
    return workers


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_lost_worker_fails_its_tasks_and_is_replaced(fault, caplog):
    with open_pool(workers=2) as pool:
        lost_worker, other = acquire_ready_workers(pool, 2)
        earlier = pool.submit(lost_worker, stub_tasks.append_to_state, "old")
        pid = pool.submit(lost_worker, stub_tasks.get_process_id).get_result()
        running = pool.submit(lost_worker, stub_tasks.make_array, 10, 600)
        dependent = pool.submit(other, stub_tasks.sum_arrays, running.payload)
        os.kill(pid, fault)

        for future in (dependent, running):
            with pytest.raises(WorkerLostError):
                future.get_result()
        late = pool.submit(lost_worker, stub_tasks.return_payload, 0)
        for future in (late, pool.submit(other, stub_tasks.return_payload, late.payload)):
            with pytest.raises(WorkerLostError):
                future.get_result()
        assert earlier.get_result() == ["old"]
        assert len(caplog.messages) == 1
        assert f"worker {lost_worker} " in caplog.text

        stub_tasks.wait_until(lambda: len(pool.acquire_workers(2)) == 2)
        live_worker, replacement = pool.acquire_workers(2)
        assert live_worker == other
        assert replacement != lost_worker
        assert pool.submit(replacement, stub_tasks.append_to_state, "new").get_result() == ["new"]
        stub_tasks.wait_until(lambda: not stub_tasks.is_running(pid))


def test_idle_worker_is_replaced_after_exit():
    with open_pool(workers=1) as pool:
        (lost_worker,) = acquire_ready_workers(pool, 1)
        os.kill(pool.submit(lost_worker, stub_tasks.get_process_id).get_result(), signal.SIGKILL)
        stub_tasks.wait_until(lambda: acquire_ready_workers(pool, 1) != [lost_worker])
        assert pool.submit(pool.acquire_workers(1)[0], stub_tasks.return_payload, 0).get_result() == "created"


def test_slow_and_blocked_workers_do_not_time_out():
    with open_pool(workers=2) as pool:
        workers = acquire_ready_workers(pool, 2)
        slow = pool.submit(workers[0], stub_tasks.return_payload, np.ones(3), TIMEOUT_SECONDS + 2)
        pool.submit(workers[1], stub_tasks.hold_gil, 1)
        assert pool.submit(workers[1], stub_tasks.sum_arrays, slow.payload).get_result() == 3
        assert pool.acquire_workers(2) == workers


def test_stopped_head_is_reported_and_killed(monkeypatch):
    monkeypatch.setattr(worker_manager, "HEAD_TIMEOUT_SECONDS", 1)
    with open_pool(workers=1) as pool:
        future = pool.submit(acquire_ready_workers(pool, 1)[0], stub_tasks.return_payload, 0, 600)
        (head,) = (child for child in psutil.Process().children() if child.name() == "gcs_server")
        head.suspend()
        with pytest.raises(SkerryError, match="head does not respond"):
            future.get_result()
    assert not head.is_running()


def test_error_in_prepare_is_raised(monkeypatch):
    def prepare():
        raise SkerryError("the cache is read-only")

    monkeypatch.delenv("SKERRY_PATIENCE")
    with open_pool(workers=1, prepare=prepare) as pool, pytest.raises(SkerryError, match="read-only"):
        pool.acquire_workers(1)


def test_failed_starts_are_bounded(monkeypatch):
    monkeypatch.delenv("SKERRY_PATIENCE")
    with (
        open_pool(workers=1, prepare=lambda: os._exit(1)) as pool,
        pytest.raises(SkerryError, match="no worker could start"),
    ):
        pool.acquire_workers(1)


@pytest.mark.skipif(not os.environ.get("SKERRY_SLOW_TESTS"), reason="set SKERRY_SLOW_TESTS=1")
def test_prepare_may_exceed_worker_timeout():
    with open_pool(workers=2, prepare=lambda: time.sleep(3 * TIMEOUT_SECONDS)) as pool:
        assert len(pool.acquire_workers(2)) == 2


@pytest.mark.skipif(not os.environ.get("SKERRY_SLOW_TESTS"), reason="set SKERRY_SLOW_TESTS=1")
def test_out_of_memory_worker_is_replaced(monkeypatch):
    def allocate_memory(worker_state):
        worker_state["buffer"] = np.ones(4 * 2**30, np.uint8)
        time.sleep(30)
        return "survived", None

    from ray._common.utils import get_system_memory
    from ray._private.utils import get_used_memory

    if psutil.virtual_memory().available < 8 * 2**30:
        pytest.skip("needs 8 GB of free memory")
    threshold = (get_used_memory() + 2 * 2**30) / get_system_memory()
    monkeypatch.setenv("RAY_memory_usage_threshold", str(threshold))
    with open_pool(workers=1) as pool:
        (worker,) = acquire_ready_workers(pool, 1)
        with pytest.raises(WorkerLostError, match="out of memory"):
            pool.submit(worker, allocate_memory).get_result()
        assert acquire_ready_workers(pool, 1) != [worker]


def test_replacement_worker_receives_job_during_long_task():
    with open_pool(workers=2) as pool:
        first, _ = acquire_ready_workers(pool, 2)
        pool.worker_manager.timeout_seconds = 60
        first_pid = pool.submit(first, stub_tasks.get_process_id).get_result()

        def submit_batch(worker, batch):
            if worker == first:
                os.kill(first_pid, signal.SIGKILL)
            return pool.submit(worker, stub_tasks.return_result, batch, 600 if batch == ["long"] else 0)

        assert next(run_jobs(pool, ["short", "long"], submit_batch))[0] == "short"
