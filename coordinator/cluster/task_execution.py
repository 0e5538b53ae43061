"""Task invocation and error propagation, common to all pools."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from skerry.coordinator.cluster.pool import Task, WorkerLostError, WorkerState


@dataclass(frozen=True, slots=True)
class TaskFailure:
    """Replaces both the result and the payload of a task that raised `error`."""

    error: Exception


def execute_task(worker_state: WorkerState, task: Task, arguments: Sequence[Any]) -> tuple[Any, Any]:
    """Call `task` and return its result and payload, which are both a `TaskFailure` if it raises."""
    try:
        for argument in arguments:
            if isinstance(argument, TaskFailure):
                raise WorkerLostError(f"an argument is the payload of a failed task: {argument.error!r}")
        result, payload = task(worker_state, *arguments)
    except Exception as error:
        return TaskFailure(error), TaskFailure(error)
    return result, payload


def unwrap_result(result: Any) -> Any:
    """Return `result`, or raise its error if it is a `TaskFailure`."""
    if isinstance(result, TaskFailure):
        raise result.error
    return result
