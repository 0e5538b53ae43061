"""The connection of this process to Ray."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import ray
import ray.util.client

from skerry.coordinator.cluster.process_state import override_environment, override_sigterm
from skerry.coordinator.cluster.ray_backend.patches import patch_driver_init
from skerry.engine.errors import SkerryError

_connection_lock = threading.Lock()


def has_external_connection() -> bool:
    """Return whether Ray was initialized by the caller, and not by a pool that will shut it down."""
    return bool(ray.is_initialized()) and not _connection_lock.locked()


def reject_ray_client() -> None:
    """Raise SkerryError under Ray Client, which offers neither the head's tables nor shared memory."""
    if ray.util.client.ray.is_connected():  # type: ignore[no-untyped-call]
        raise SkerryError(
            "this process is connected through Ray Client (ray://), which Skerry does not support; use "
            "`ray job submit`, run on a cluster node with address='auto', or call ray.shutdown() first"
        )


@contextmanager
def reserve_connection() -> Iterator[None]:
    """Reserve the process's only Ray connection for `connect_to_ray`, and silence Ray's logger."""
    if not _connection_lock.acquire(blocking=False):
        raise SkerryError(
            "this process is already running a job on Ray; run one at a time, or call ray.init() first"
        )
    with ExitStack() as stack:
        stack.callback(_connection_lock.release)
        logger = logging.getLogger("ray")
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        yield


def connect_to_ray(address: str, **options: Any) -> None:
    """Call `ray.init` without its output, its SIGTERM handler or its project upload under `uv run`."""
    with (
        override_environment(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_UV_RUN_RUNTIME_ENV="0"),
        # Ray sets this variable to its debugger.
        override_environment(PYTHONBREAKPOINT=os.environ.get("PYTHONBREAKPOINT")),
        patch_driver_init(),
        override_sigterm(),  # Ray's compiled core sets a second handler, which prints a stack trace.
    ):
        ray.init(address, log_to_driver=False, **options)


def require_connection() -> None:
    """Raise unless connected. Most Ray functions would otherwise start a Ray that listens on the LAN."""
    if not ray.is_initialized():
        raise RuntimeError("the pool was used after its Ray was shut down")
