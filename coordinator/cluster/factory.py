"""Pool selection and cleanup."""

import math
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from skerry.coordinator.cluster.inline import InlinePool
from skerry.coordinator.cluster.pool import Pool
from skerry.coordinator.cluster.process_state import override_sigterm
from skerry.coordinator.cluster.thread_limits import limit_threads
from skerry.engine.errors import SkerryError

_DEFAULT_TIMEOUT_SECONDS = 30
_MIN_TIMEOUT_SECONDS = 2


@contextmanager
def open_pool(
    workers: int | None = None,
    address: str | None = None,
    inline: bool = False,
    prepare: Callable[[], None] | None = None,
) -> Iterator[Pool]:
    """Open a pool: in-process if `inline`, else on the caller's Ray, at `address`, or on a private Ray.

    `workers` is the CPU count of a private Ray (default: all usable cores), and an upper bound on any other.
    Each worker calls `prepare` before its first task. Inside the block, SIGTERM raises KeyboardInterrupt.
    """
    if workers is not None and workers < 1:
        raise SkerryError(f"workers must be at least 1, not {workers}")
    if inline and address is not None:
        raise SkerryError(f"inline does not use Ray, but address is {address!r}; set only one of them")
    if inline and workers not in (None, 1):
        raise SkerryError(f"inline runs in a single process, so it cannot have {workers} workers")
    with ExitStack() as stack:
        stack.enter_context(override_sigterm(signal.default_int_handler))
        if inline:
            yield _open_inline_pool(stack, prepare)
        else:
            yield _open_ray_pool(stack, workers, address, prepare)


def _open_inline_pool(stack: ExitStack, prepare: Callable[[], None] | None) -> Pool:
    if prepare:
        prepare()
    stack.enter_context(limit_threads())
    return InlinePool()


def _open_ray_pool(
    stack: ExitStack, max_workers: int | None, address: str | None, prepare: Callable[[], None] | None
) -> Pool:
    from skerry.coordinator.cluster.ray_backend import actor, connection, local, remote
    from skerry.coordinator.cluster.ray_backend.pool import RayPool
    from skerry.coordinator.cluster.ray_backend.worker_manager import WorkerManager

    timeout_seconds = _read_worker_timeout()
    connection.reject_ray_client()
    if connection.has_external_connection():
        remote.check_connected_address(address)
    elif address is not None:
        stack.enter_context(remote.join_cluster(address))
    else:
        cpu_count = max_workers or local.count_usable_cores()
        stack.enter_context(local.start_private_ray(cpu_count))
        environment = actor.WorkerEnvironment(variables={"HOME": str(Path.home())}, import_path=sys.path)
        manager = WorkerManager(environment, prepare, timeout_seconds)
        manager.start_workers(min(cpu_count, local.MAX_PRESTARTED_WORKERS))
        return RayPool(manager, cpu_count, is_private=True)
    manager = WorkerManager(actor.WorkerEnvironment(actor.get_build_id()), prepare, timeout_seconds)
    return stack.enter_context(closing(RayPool(manager, max_workers)))


def _read_worker_timeout() -> float:
    """Return the timeout in seconds for missed heartbeats and for a free CPU, from SKERRY_PATIENCE."""
    text = os.environ.get("SKERRY_PATIENCE", str(_DEFAULT_TIMEOUT_SECONDS))
    with suppress(ValueError):
        if _MIN_TIMEOUT_SECONDS <= float(text) < math.inf:
            return float(text)
    raise SkerryError(
        f"SKERRY_PATIENCE must be a number of seconds, {_MIN_TIMEOUT_SECONDS} or more, not {text!r}"
    )
