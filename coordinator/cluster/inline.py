"""The in-process pool, which does not use Ray."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from skerry.coordinator.cluster.pool import PoolCapacity, Task, TaskFuture, WorkerState
from skerry.coordinator.cluster.system_memory import get_local_capacity
from skerry.coordinator.cluster.task_execution import execute_task, unwrap_result


@dataclass(eq=False, slots=True)
class CompletedFuture:
    """A future whose `result` and `payload`, or `TaskFailure`, are already known."""

    result: Any
    payload: Any

    def get_result(self) -> Any:
        return unwrap_result(self.result)


class InlinePool:
    """A pool whose only worker is this process. Tasks run inside `submit`, and a handle is its value."""

    def __init__(self) -> None:
        self._worker_state: WorkerState = {}

    def acquire_workers(self, requested_count: int) -> Sequence[int]:
        return [0]

    def put_object(self, value: Any) -> Any:
        return value

    def submit(self, worker_id: int, task: Task, *arguments: Any) -> TaskFuture:
        return CompletedFuture(*execute_task(self._worker_state, task, arguments))

    def wait(self, futures: Collection[TaskFuture], requested_count: int = 0) -> list[TaskFuture]:
        return list(futures)

    def get_capacity(self, requested_count: int) -> PoolCapacity:
        return get_local_capacity(1, uses_object_store=False)
