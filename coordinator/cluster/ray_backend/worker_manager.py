"""Start, health checks and termination of worker actors."""

import logging
import re
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

import ray
from ray.exceptions import (
    ActorDiedError,
    GetTimeoutError,
    LocalRayletDiedError,
    NodeDiedError,
    ObjectLostError,
    OutOfMemoryError,
    RayActorError,
    RayTaskError,
    RpcError,
    WorkerCrashedError,
)

from skerry.coordinator.cluster.ray_backend.actor import RemoteActor, WorkerEnvironment
from skerry.coordinator.cluster.ray_backend.heartbeat import (
    HEARTBEAT_INTERVAL_SECONDS,
    Heartbeat,
    delete_heartbeat,
    read_heartbeats,
)
from skerry.coordinator.cluster.ray_backend.patches import is_actor_dead
from skerry.coordinator.cluster.task_execution import unwrap_result
from skerry.engine.errors import SkerryError

WORKER_FAILURE_ERRORS = (
    RayActorError,
    OutOfMemoryError,
    ObjectLostError,
    NodeDiedError,
    LocalRayletDiedError,
    WorkerCrashedError,
)
"""Ray's exceptions for a lost process or object. Any other exception is a bug."""

HEAD_TIMEOUT_SECONDS = 45  # After 60 s, Ray terminates this process before it can save a checkpoint.
_PROCESS_DIED = "its process or its node died"

_log = logging.getLogger("skerry")


@dataclass(eq=False)
class WorkerHandle:
    id: int
    actor: Any
    initialization_reference: Any
    """Resolves when the actor has run `prepare`."""
    heartbeat_key: bytes
    last_heartbeat: Heartbeat | None = None
    """None while the actor waits for a CPU."""
    missed_heartbeats: int = 0
    failure_reason: str | None = None
    """None unless the worker is lost."""


class WorkerManager:
    """The live actors of one pool, by worker ID. `ready` is ordered by the time of becoming ready."""

    def __init__(
        self, environment: WorkerEnvironment, prepare: Callable[[], None] | None, timeout_seconds: float
    ) -> None:
        self.ready: dict[int, WorkerHandle] = {}
        self.starting: dict[int, WorkerHandle] = {}
        self.start_failures: list[str] = []
        """The causes of failed starts since the last successful one."""
        self.is_head_lost = False
        self.timeout_seconds = timeout_seconds
        self.last_check_time = time.monotonic()
        self._environment = environment
        self._prepare = prepare
        self._worker_ids = count()

    def __len__(self) -> int:
        return len(self.ready) + len(self.starting)

    def start_workers(self, total_count: int) -> None:
        """Create actors until there are `total_count`, without blocking. Ray queues those without a CPU."""
        for _ in range(total_count - len(self)):
            worker_id, heartbeat_key = next(self._worker_ids), secrets.token_bytes(16)
            actor = RemoteActor.remote(heartbeat_key, self._environment)
            reference = actor.initialize_worker.remote(self._prepare)
            self.starting[worker_id] = WorkerHandle(worker_id, actor, reference, heartbeat_key)

    def poll_starting_workers(self, timeout_seconds: float = 0) -> bool:
        """Move initialized workers to `ready`. Return whether any start ended within `timeout_seconds`."""
        if not self.starting:
            time.sleep(timeout_seconds)
        workers = {worker.initialization_reference: worker for worker in self.starting.values()}
        references = wait_for_references(list(workers), timeout_seconds)
        for reference in references:
            worker = workers[reference]
            try:
                unwrap_result(ray.get(reference))
            except WORKER_FAILURE_ERRORS as error:
                self.mark_worker_lost(worker, describe_failure(error))
                if isinstance(error, ActorDiedError) and error.actor_init_failed:
                    raise _make_node_error(error) from None
            else:
                self.ready[worker.id] = self.starting.pop(worker.id)
                self.start_failures.clear()
                _log.debug("Worker %d is ready", worker.id)
        return bool(references)

    def check_health(self) -> None:
        """Mark dead and timed-out workers as lost. Runs at most once per heartbeat interval."""
        if time.monotonic() - self.last_check_time < HEARTBEAT_INTERVAL_SECONDS:
            return
        self.last_check_time = time.monotonic()
        workers = [*self.ready.values(), *self.starting.values()]
        try:
            heartbeats = read_heartbeats([worker.heartbeat_key for worker in workers], HEAD_TIMEOUT_SECONDS)
        except RpcError, GetTimeoutError:
            self.is_head_lost = True
            raise SkerryError("the Ray head does not respond; run the same command again to resume") from None
        for worker in workers:
            if worker.id in self.ready and is_actor_dead(worker.actor):
                self.mark_worker_lost(worker, _PROCESS_DIED)
            elif (heartbeat := heartbeats.get(worker.heartbeat_key)) != worker.last_heartbeat:
                worker.last_heartbeat, worker.missed_heartbeats = heartbeat, 0
            elif worker.last_heartbeat or worker.id in self.ready:
                worker.missed_heartbeats += 1
                if worker.missed_heartbeats * HEARTBEAT_INTERVAL_SECONDS >= self.timeout_seconds:
                    self.mark_worker_lost(worker, f"it sent no heartbeat for {self.timeout_seconds:g} s")

    def mark_worker_lost(self, worker: WorkerHandle, cause: str) -> None:
        """Remove `worker` and kill its process, which fails its unfinished tasks."""
        if worker.failure_reason:
            return
        location = f" ({worker.last_heartbeat.location})" if worker.last_heartbeat else ""
        worker.failure_reason = f"worker {worker.id}{location} was lost: {cause}"
        if self.starting.pop(worker.id, None):
            self.start_failures.append(cause)
            _log.info("While starting, %s", worker.failure_reason)
        else:
            del self.ready[worker.id]
            _log.warning("Ray %s", worker.failure_reason)
        _kill_worker(worker)

    def terminate_workers(self) -> None:
        for workers in (self.ready, self.starting):
            while workers:
                _, worker = workers.popitem()
                worker.failure_reason = "the pool is closed"
                _kill_worker(worker)


def _kill_worker(worker: WorkerHandle) -> None:
    ray.kill(worker.actor)
    delete_heartbeat(worker.heartbeat_key)


def wait_for_references(references: list[Any], timeout_seconds: float) -> list[Any]:
    """Wait up to `timeout_seconds` for one of `references`, and return all that are resolved."""
    if not references:
        return []
    resolved, pending = ray.wait(references, timeout=timeout_seconds)
    if resolved and pending:
        resolved += ray.wait(pending, num_returns=len(pending), timeout=0)[0]
    return resolved


def describe_failure(error: BaseException) -> str:
    """Return the cause of `error`, one of `WORKER_FAILURE_ERRORS`, and log Ray's message at level DEBUG."""
    _log.debug("Ray reports: %s", error)
    if isinstance(error, RayTaskError):
        return describe_failure(error.cause)
    if isinstance(error, OutOfMemoryError) or "running low on memory" in str(error):
        return "its node ran out of memory"
    if isinstance(error, ObjectLostError):
        return "the node that stored its data is unavailable"
    return _PROCESS_DIED


def _make_node_error(error: ActorDiedError) -> SkerryError:
    """Convert a failure of the actor's constructor: its node lacks this Skerry build or a dependency."""
    message = re.sub(r"\x1b\[\d+m", "", str(error)).strip()
    ip_match = re.search(r"ip=([^,)]+)", message)
    cause = message.splitlines()[-1].split("Error: ", 1)[-1]
    return SkerryError(
        f"node {ip_match[1] if ip_match else '?'} cannot run this job: {cause}; "
        "install the same Skerry on every node"
    )
