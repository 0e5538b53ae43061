"""The pool protocol, which separates tasks from the processes that run them."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Protocol

type WorkerState = dict[str, Any]
"""Values that persist between the tasks of one worker. A replacement worker starts with none."""

type Task = Callable[..., tuple[Any, Any]]
"""`task(worker_state, *arguments)` returns a small result for the coordinator and a payload for tasks."""


class WorkerLostError(Exception):
    """A task's worker died, timed out or ran out of memory, or a payload that the task needs is lost."""


class PoolCapacity(NamedTuple):
    """The number of workers available to a job, and the memory of each."""

    worker_count: int
    memory_bytes: int
    workers_per_node: int
    resident_bytes: int = 0
    """The part of `memory_bytes` that the processes and the loaded table already use."""
    data_copy_count: int = 1
    """Copies of the training data per node: 2 if the node also runs the coordinator."""


class TaskFuture(Protocol):
    """A task submitted to one worker."""

    @property
    def payload(self) -> Any:
        """A handle to the task's payload. `Pool.submit` resolves it when it is passed as an argument."""

    def get_result(self) -> Any:
        """Return the task's result. Raise `WorkerLostError`, or the exception that the task raised."""


class Pool(Protocol):
    """Single-threaded workers, one per CPU. Each runs its tasks in order of submission."""

    def acquire_workers(self, requested_count: int) -> Sequence[int]:
        """Return the IDs of 1 to `requested_count` live workers. IDs of lost workers are never reused."""

    def put_object(self, value: Any) -> Any:
        """Store `value` once, and return a handle that `submit` resolves without copying."""

    def submit(self, worker_id: int, task: Task, *arguments: Any) -> TaskFuture:
        """Queue `task`, a module-level function, on the worker `worker_id`."""

    def wait(self, futures: Collection[TaskFuture], requested_count: int = 0) -> list[TaskFuture]:
        """Block until some of `futures` have completed or are lost, and return those.

        A pool with fewer than `requested_count` workers starts more, and also returns when one is ready.
        """

    def get_capacity(self, requested_count: int) -> PoolCapacity:
        """Return the resources available to a job that can use `requested_count` workers."""
