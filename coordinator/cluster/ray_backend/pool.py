"""The pool of Ray actors."""

import logging
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import ray
from ray.exceptions import RayTaskError

from skerry.coordinator.cluster.inline import CompletedFuture
from skerry.coordinator.cluster.pool import PoolCapacity, Task, TaskFuture, WorkerLostError
from skerry.coordinator.cluster.ray_backend.connection import require_connection
from skerry.coordinator.cluster.ray_backend.heartbeat import HEARTBEAT_INTERVAL_SECONDS
from skerry.coordinator.cluster.ray_backend.worker_manager import (
    WORKER_FAILURE_ERRORS,
    WorkerHandle,
    WorkerManager,
    describe_failure,
    wait_for_references,
)
from skerry.coordinator.cluster.system_memory import WORKER_PROCESS_BYTES, get_local_capacity
from skerry.coordinator.cluster.task_execution import TaskFailure, unwrap_result
from skerry.engine.errors import SkerryError

_MAX_FAILED_STARTS_PER_WORKER = 3
_MAX_WORKERS = 4096  # An autoscaler request is a list with one entry per CPU.

_log = logging.getLogger("skerry")


@dataclass(eq=False, slots=True)
class _RayFuture:
    pool: RayPool
    worker: WorkerHandle
    result_reference: Any
    payload: Any
    is_resolved: bool = False

    def get_result(self) -> Any:
        require_connection()
        if not self.is_resolved:
            self.pool.wait([self])
        if not self.is_resolved:
            raise WorkerLostError(self.worker.failure_reason)
        try:
            result = ray.get(self.result_reference)
        except WORKER_FAILURE_ERRORS as error:
            cause = describe_failure(error)
            if isinstance(error, RayTaskError):  # The worker is alive, but could not fetch an argument.
                raise WorkerLostError(f"a payload was lost with its worker: {cause}") from None
            self.pool.worker_manager.mark_worker_lost(self.worker, cause)
            raise WorkerLostError(self.worker.failure_reason) from None
        return unwrap_result(result)


class RayPool:
    """Up to `max_workers` actors on the Ray that this process is connected to. Not thread-safe."""

    def __init__(
        self, worker_manager: WorkerManager, max_workers: int | None, is_private: bool = False
    ) -> None:
        self.worker_manager = worker_manager
        self._is_private = is_private
        self._max_workers = max_workers or _MAX_WORKERS
        self._is_first_acquisition = True
        self._cluster_cpu_count = 0
        self._cpu_count_time: float | None = None
        self._autoscaler_cpu_count = 0

    def acquire_workers(self, requested_count: int) -> Sequence[int]:
        require_connection()
        requested_count = max(1, min(requested_count, self._max_workers))
        min_count = 1
        if self._is_first_acquisition:
            free_cpu_count = int(ray.available_resources().get("CPU", 0))
            min_count = max(1, min(requested_count, len(self.worker_manager) + free_cpu_count))
        self._resize_pool(requested_count)
        self._wait_for_workers(requested_count, min_count)
        self._is_first_acquisition = False
        return list(islice(self.worker_manager.ready, requested_count))

    def put_object(self, value: Any) -> Any:
        require_connection()
        return ray.put(value)

    def submit(self, worker_id: int, task: Task, *arguments: Any) -> TaskFuture:
        require_connection()
        if (worker := self.worker_manager.ready.get(worker_id)) is None:
            failure = TaskFailure(WorkerLostError(f"worker {worker_id} was lost"))
            return CompletedFuture(failure, failure)
        return _RayFuture(self, worker, *worker.actor.run_task.remote(task, *arguments))

    def wait(self, futures: Collection[TaskFuture], requested_count: int = 0) -> list[TaskFuture]:
        require_connection()
        manager = self.worker_manager
        unresolved = {
            future.result_reference: future
            for future in futures
            if isinstance(future, _RayFuture) and not future.is_resolved
        }
        timeout_seconds = 0.0 if any(map(_is_done, futures)) else HEARTBEAT_INTERVAL_SECONDS
        requested_count, initial_ids = min(requested_count, self._max_workers), set(manager.ready)
        while True:
            for reference in wait_for_references(list(unresolved), timeout_seconds):
                unresolved[reference].is_resolved = True
            manager.check_health()
            if (done := list(filter(_is_done, futures))) or not futures:
                return done
            if len(manager.ready) < requested_count:
                self._resize_pool(requested_count)
                if manager.ready.keys() - initial_ids:
                    return []

    def get_capacity(self, requested_count: int) -> PoolCapacity:
        require_connection()
        while not (nodes := _get_worker_node_resources()):
            self.acquire_workers(1)
        cpu_count = sum(int(node["CPU"]) for node in nodes)
        worker_count = min(requested_count, self._max_workers, cpu_count)
        if self._is_private:  # Ray's memory total ignores the limits of nested cgroups.
            return get_local_capacity(worker_count, uses_object_store=True)

        def compute_node_capacity(node: dict[str, float]) -> PoolCapacity:
            workers_per_node = math.ceil(worker_count * int(node["CPU"]) / cpu_count)
            # The object store is not added, since KubeRay declares the container's whole limit as "memory".
            memory_bytes = int(node.get("memory", 0) / workers_per_node)
            return PoolCapacity(worker_count, memory_bytes, workers_per_node, WORKER_PROCESS_BYTES)

        return min(map(compute_node_capacity, nodes))

    def close(self) -> None:
        """Terminate the workers and withdraw the autoscaler request, on a Ray that keeps running."""
        if ray.is_initialized() and not self.worker_manager.is_head_lost:
            self.worker_manager.terminate_workers()
            self._request_cpus(0)

    def _resize_pool(self, requested_count: int) -> None:
        """Start up to `requested_count` workers. The cluster's CPU count is read once per health check."""
        manager = self.worker_manager
        manager.check_health()
        manager.poll_starting_workers()
        if self._cpu_count_time != manager.last_check_time:
            self._cpu_count_time = manager.last_check_time
            self._cluster_cpu_count = sum(int(node["CPU"]) for node in _get_worker_node_resources())
            self._request_cpus(requested_count if requested_count > self._cluster_cpu_count else 0)
        manager.start_workers(min(requested_count, self._cluster_cpu_count))

    def _wait_for_workers(self, requested_count: int, min_count: int) -> None:
        """Wait for `min_count` ready workers. The timeout applies to the wait for a CPU, not to `prepare`."""
        manager, idle_seconds = self.worker_manager, 0.0
        while len(manager.ready) < min_count and idle_seconds < manager.timeout_seconds:
            if len(manager.start_failures) >= _MAX_FAILED_STARTS_PER_WORKER * max(1, len(manager)):
                break
            has_progress = manager.poll_starting_workers(HEARTBEAT_INTERVAL_SECONDS) or any(
                worker.last_heartbeat for worker in manager.starting.values()
            )
            idle_seconds = 0 if has_progress else idle_seconds + HEARTBEAT_INTERVAL_SECONDS
            self._resize_pool(requested_count)
        if manager.ready:
            return
        if manager.start_failures:
            raise SkerryError(
                f"no worker could start; the last one was lost because {manager.start_failures[-1]}"
            )
        raise SkerryError(
            f"the cluster had no free CPU for {manager.timeout_seconds:g} s (total CPUs: "
            f"{self._cluster_cpu_count}); add a node, stop other jobs, or increase SKERRY_PATIENCE"
        )

    def _request_cpus(self, cpu_count: int) -> None:
        """Set the autoscaler's request, of which a cluster has only one, to `cpu_count` CPUs."""
        if cpu_count != self._autoscaler_cpu_count:
            from ray.autoscaler.sdk import request_resources

            request_resources(num_cpus=cpu_count)
            self._autoscaler_cpu_count = cpu_count
            _log.debug("Requested %d CPUs from the autoscaler", cpu_count)


def _is_done(future: TaskFuture) -> bool:
    return (
        not isinstance(future, _RayFuture) or future.is_resolved or future.worker.failure_reason is not None
    )


def _get_worker_node_resources() -> list[dict[str, float]]:
    """Return the resources of each live node that has at least one CPU."""
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    return [node["Resources"] for node in nodes if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]
