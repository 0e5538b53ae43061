"""The actor that runs in each worker process."""

import hashlib
import os
import pickle
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module, metadata
from pathlib import Path
from typing import Any, cast

import ray

from skerry.coordinator.cluster.pool import Task, WorkerState
from skerry.coordinator.cluster.ray_backend import heartbeat
from skerry.coordinator.cluster.task_execution import TaskFailure, execute_task
from skerry.coordinator.cluster.thread_limits import limit_threads_permanently
from skerry.engine.errors import SkerryError

_THREAD_COUNT_VARIABLES = (
    "BLIS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


@dataclass(frozen=True)
class WorkerEnvironment:
    """The settings that a new worker inherits from the coordinator."""

    build_id: str | None = None
    """The required `get_build_id()`, or None if the worker uses the coordinator's installation."""
    variables: Mapping[str, str] = field(default_factory=dict)
    import_path: Sequence[str] = ()


def get_build_id() -> str:
    """Return Skerry's version with a hash of its source, since two checkouts can have the same version."""
    digest = hashlib.sha256()
    for package in ("engine", "islands", "coordinator"):
        for path in sorted(Path(import_module(f"skerry.{package}").__path__[0]).rglob("*.py")):
            digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return f"{metadata.version('skerry')} (source {digest.hexdigest()[:8]})"


class WorkerActor:
    """Runs tasks in order, on one thread."""

    def __init__(self, heartbeat_key: bytes, environment: WorkerEnvironment) -> None:
        os.environ.update(environment.variables, **dict.fromkeys(_THREAD_COUNT_VARIABLES, "1"))
        sys.path += [directory for directory in environment.import_path if directory not in sys.path]
        if environment.build_id and (build_id := get_build_id()) != environment.build_id:
            raise SkerryError(f"it has Skerry {build_id}, and the coordinator has {environment.build_id}")
        self._worker_state: WorkerState = {}
        heartbeat.start_heartbeat(heartbeat_key)

    def initialize_worker(self, prepare: Callable[[], None] | None) -> TaskFailure | None:
        import pyarrow

        # The environment variables affect only libraries that are not yet loaded.
        limit_threads_permanently()
        pyarrow.set_cpu_count(1)
        try:
            if prepare:
                prepare()
        except Exception as error:
            return _make_picklable_failure(error)
        return None

    @ray.method(num_returns=2)
    def run_task(self, task: Task, *arguments: Any) -> tuple[Any, Any]:
        result, payload = execute_task(self._worker_state, task, arguments)
        if isinstance(result, TaskFailure):
            result = payload = _make_picklable_failure(result.error)
        return result, payload


RemoteActor = cast(Any, ray.remote(WorkerActor)).options(
    num_cpus=1,
    max_restarts=0,  # Ray would retry a task on an actor without its state, with a wrong result.
    max_task_retries=0,
    scheduling_strategy="SPREAD",
    enable_task_events=False,
)


def _make_picklable_failure(error: Exception) -> TaskFailure:
    """Wrap a picklable copy of `error`. Any error but a `SkerryError` gets its traceback as a note."""
    if isinstance(error, SkerryError):
        return TaskFailure(SkerryError(str(error)))
    note = "On the worker:\n" + "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(note)
    return TaskFailure(error)
