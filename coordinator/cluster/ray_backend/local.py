"""A private single-node Ray: loopback only, with token authentication, and removed on exit."""

import os
import secrets
import signal
import site
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ray

from skerry.coordinator.cluster.process_state import override_environment
from skerry.coordinator.cluster.ray_backend.connection import connect_to_ray, reserve_connection
from skerry.coordinator.cluster.ray_backend.patches import (
    get_cpu_quota,
    patch_private_shutdown,
    patch_private_start,
)
from skerry.coordinator.cluster.ray_backend.process_group import ManagedProcessGroup
from skerry.engine.errors import SkerryError

MAX_PRESTARTED_WORKERS = 8
"""The number of workers that start with the private Ray. Further ones start on demand."""

_AUTH_TOKEN = secrets.token_hex(32)


def count_usable_cores() -> int:
    """Return the number of cores that the CPU affinity and the container's quota allow."""
    return max(1, min(get_cpu_quota(), os.process_cpu_count() or 1))


@contextmanager
def start_private_ray(cpu_count: int) -> Iterator[None]:
    """Start Ray with `cpu_count` CPUs and connect. On Linux, its processes exit with the calling thread."""
    if os.name != "posix":
        raise SkerryError("a private Ray needs Linux, macOS or WSL; on this system, run inline")
    with reserve_connection(), ManagedProcessGroup() as process_group:
        try:
            with patch_private_start(process_group.spawn_process):
                _initialize_ray(process_group.directory, cpu_count)
            yield
        finally:
            process_group.send_signal(signal.SIGCONT)  # A stopped process would block the shutdown.
            with patch_private_shutdown():
                ray.shutdown()


def _initialize_ray(directory: str, cpu_count: int) -> None:
    # Ray's API server probes cloud metadata addresses unless this file is in its home directory.
    Path(directory, "ray_bootstrap_config.yaml").write_text("{}")
    variables = override_environment(
        HOME=directory,
        PYTHONUSERBASE=site.getuserbase(),
        XDG_CACHE_HOME=os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # On every system, this is what keeps Ray on loopback.
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=_AUTH_TOKEN,
        RAY_JOB_CONFIG_JSON_ENV_VAR=None,  # These two would refer to another cluster.
        RAY_REDIS_ADDRESS=None,
        no_grpc_proxy="127.0.0.1,localhost",
    )
    system_config = {
        "enable_metrics_collection": False,
        "task_events_report_interval_ms": 0,
        "enable_worker_prestart": cpu_count <= MAX_PRESTARTED_WORKERS,
        "prestart_worker_first_driver": cpu_count <= MAX_PRESTARTED_WORKERS,
        "worker_niceness": 0,
        "kill_worker_timeout_milliseconds": 500,
        "process_group_cleanup_enabled": False,  # Workers stay in the managed process group.
    }
    with variables:
        connect_to_ray(
            "local",
            num_cpus=cpu_count,
            num_gpus=0,
            include_dashboard=False,
            _temp_dir=directory,
            _system_config=system_config,
        )
