"""Drivers that run on the head of a local cluster: `scenarios.py NAME DIRECTORY`."""

import json
import os
import runpy
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import ray

import skerry
from skerry.coordinator.cluster.factory import open_pool
from skerry.coordinator.cluster.pool import WorkerLostError
from skerry.coordinator.cluster.ray_backend import actor
from skerry.coordinator.cluster.ray_backend.pool import RayPool
from skerry.engine.errors import SkerryError

ARRAY_SIZE = 1_000_000
TIMEOUT_SECONDS = 90


def get_node_address(worker_state):
    return ray.util.get_node_ip_address(), None


def list_directory(worker_state, directory):
    return os.listdir(directory), None


def make_ones(worker_state, seconds=0):
    time.sleep(seconds)
    return None, np.ones(ARRAY_SIZE)


def sum_arrays(worker_state, *arrays):
    return sum(array.sum() for array in arrays), None


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"the condition is still false after {TIMEOUT_SECONDS} s"
        time.sleep(0.1)


def get_workers_by_address(pool, requested_count):
    return {
        pool.submit(worker, get_node_address).get_result(): worker
        for worker in pool.acquire_workers(requested_count)
    }


def get_requested_cpu_count():
    from ray.experimental.internal_kv import _internal_kv_get

    return len(json.loads(_internal_kv_get("autoscaler_resource_request") or "[]"))


def check_worker_placement(cluster, hidden_directory):
    """Two workers start on two nodes, and receive data without a shared file system."""
    with open_pool(address="auto") as pool:
        workers = get_workers_by_address(pool, 2)
        assert set(workers) == {cluster.get_ip_address(1), cluster.get_ip_address(2)}
        producer, consumer = workers.values()
        assert os.listdir(hidden_directory)
        assert pool.submit(consumer, list_directory, hidden_directory).get_result() == []
        handles = pool.submit(producer, make_ones).payload, pool.put_object(np.ones(ARRAY_SIZE))
        assert pool.submit(consumer, sum_arrays, *handles).get_result() == 2 * ARRAY_SIZE


def check_connection_errors(cluster):
    """Each invalid setting raises its own error, and does not affect the process's next connection."""

    def assert_rejected(message, address="auto"):
        with pytest.raises(SkerryError, match=message), open_pool(address=address) as pool:
            pool.acquire_workers(1)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_AUTH_TOKEN", "wrong")
        assert_rejected("token .* wrong or missing")
        patch.delenv("RAY_AUTH_TOKEN")
        patch.setenv("HOME", str(cluster.directory))
        assert_rejected("token .* wrong or missing")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ray, "__version__", "2.0.0")
        assert_rejected(r"runs Ray 2\.6.* this is Ray 2\.0\.0")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(actor, "get_build_id", lambda: "0.0.1")
        assert_rejected(
            r"node 10\.213\.0\.\d cannot run this job: it has Skerry .* the coordinator has 0\.0\.1"
        )


def check_missing_local_node(cluster):
    with pytest.raises(SkerryError, match="this machine is one of its nodes"), open_pool(address="auto"):
        pass


def check_cpu_timeout(cluster):
    """With no free CPU the pool times out. Its autoscaler request is withdrawn when it closes."""
    ray.init("auto")
    cpu_count = int(ray.cluster_resources()["CPU"])
    ray.get(ray.util.placement_group([{"CPU": 1}] * cpu_count).ready())
    os.environ["SKERRY_PATIENCE"] = "2"
    with open_pool() as pool:
        with pytest.raises(SkerryError, match=f"no free CPU for 2 s .total CPUs: {cpu_count}"):
            pool.acquire_workers(cpu_count + 3)
        assert get_requested_cpu_count() == cpu_count + 3
    assert get_requested_cpu_count() == 0


def check_node_loss(cluster, fault):
    """The pool starts a worker on a new node, and loses only that node's tasks and payloads."""
    with open_pool(address="auto") as pool:
        initial_workers = get_workers_by_address(pool, 100)
        worker_count = len(pool.acquire_workers(100))
        node = cluster.add_node()
        wait_until(lambda: len(pool.acquire_workers(100)) == worker_count + 1)
        lost_worker, live_worker = (
            get_workers_by_address(pool, 100)[cluster.get_ip_address(node)],
            next(iter(initial_workers.values())),
        )
        stored = pool.submit(lost_worker, make_ones)
        stored.get_result()
        running = pool.submit(lost_worker, make_ones, 600)
        getattr(cluster, f"{fault}_node")(node)
        for future in (
            running,
            *(pool.submit(live_worker, sum_arrays, source.payload) for source in (running, stored)),
        ):
            with pytest.raises(WorkerLostError):
                future.get_result()
        assert get_workers_by_address(pool, 100) == initial_workers
        assert len(pool.acquire_workers(100)) == worker_count


def check_added_node(cluster, kind, directory):
    """A node that joins during a job receives tasks. The callback delays the job until it does."""
    addresses, submit, node = set(), RayPool.submit, None

    def record_submit(pool, worker, *arguments):
        if heartbeat := pool.worker_manager.ready[worker].last_heartbeat:
            addresses.add(heartbeat.location.split()[-1])
        return submit(pool, worker, *arguments)

    def add_node_and_delay(_):
        nonlocal node
        node = node or cluster.add_node()
        time.sleep(0 if cluster.get_ip_address(node) in addresses else 1)

    RayPool.submit = record_submit
    getattr(skerry, kind)(
        Path(directory, f"{kind}.toml"), Path(directory, kind), None, "auto", False, False, add_node_and_delay
    )
    assert addresses == {cluster.get_ip_address(1), cluster.get_ip_address(2), cluster.get_ip_address(node)}
    cluster.kill_node(node)
    with open_pool(address="auto"):
        wait_until(lambda: ray.cluster_resources()["CPU"] == 2)


def check_missing_installation(cluster):
    with (
        pytest.raises(SkerryError, match=r"node 10\.213\.0\.2 cannot run this job: No module named 'skerry"),
        open_pool(address="auto") as pool,
    ):
        pool.acquire_workers(1)


if __name__ == "__main__":
    script = runpy.run_path(str(Path(__file__).parents[2] / "deploy" / "local_cluster.py"))
    name, directory, *arguments = sys.argv[1:]
    globals()[name](script["LocalCluster"](directory), *arguments)
    print("passed")
