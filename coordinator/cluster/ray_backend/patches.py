"""Every use of a Ray internal, each with its reason. Review this file when Ray's pinned version changes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from ray._private import ray_constants, services, utils, worker
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray._private.node import Node
from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]
from ray.core.generated.gcs_pb2 import ActorTableData  # type: ignore[attr-defined]
from ray.experimental import internal_kv

from skerry.coordinator.cluster.process_state import override_attributes


@contextmanager
def patch_driver_init() -> Iterator[None]:
    """Patch every `ray.init` that Skerry calls."""
    # Authentication. This patch stays in place, since a later `ray.init` of the caller needs it too.
    worker.ensure_token_if_auth_enabled = _reload_token  # type: ignore[attr-defined]
    with (
        # Privacy: under `uv run`, Ray uploads the working directory. It reads the variable on import.
        override_attributes(ray_constants, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False),
        # Clean-up: Ray's SIGTERM handler exits before the job has saved its state.
        override_attributes(utils, set_sigterm_handler=_do_nothing),
        # Clean-up: Ray's log handlers and its error-printing thread would write to the caller's stderr.
        override_attributes(worker, setup_logger=_do_nothing, listen_error_messages=_do_nothing),
    ):
        yield


@contextmanager
def patch_private_start(spawn_process: Callable[..., Any]) -> Iterator[None]:
    """Patch the start of a private Ray, whose processes are started with `spawn_process`."""
    with (
        # Privacy: this keeps Ray on loopback. It reads the corresponding variable on import.
        override_attributes(ray_constants, ENABLE_RAY_CLUSTER=False),
        # Privacy: the API server is the process that probes cloud metadata addresses and reports usage.
        override_attributes(Node, start_api_server=_do_nothing),
        # Privacy: with `ray[default]` installed, the node's agent would serve jobs and logs over HTTP.
        override_attributes(utils, get_dashboard_dependency_error=ImportError),
        # Clean-up: Ray's reaper leaves agents behind when the driver is killed. ManagedProcessGroup replaces
        # it, and must contain all processes.
        override_attributes(Node, start_reaper_process=_do_nothing),
        override_attributes(services, ConsolePopen=spawn_process),
    ):
        yield


@contextmanager
def patch_private_shutdown() -> Iterator[None]:
    """Patch `ray.shutdown` of a private Ray."""
    # Clean-up: ManagedProcessGroup kills all processes at once, so Ray need not stop and await each process.
    with override_attributes(Node, kill_all_processes=_do_nothing):
        yield


@contextmanager
def patch_cluster_join(timeout_seconds: int, check_socket: Callable[[str], None]) -> Iterator[None]:
    """Patch joining a cluster. `check_socket` gets the path of the local raylet's socket, and may raise."""
    find_node = partial(services.get_node_to_connect_for_driver, timeout_seconds=timeout_seconds)

    def find_accessible_node(client: Any, **options: Any) -> Any:
        node = find_node(client, **options)
        check_socket(node.raylet_socket_name)
        return node

    with (
        # Privacy: Ray would replace a loopback address with this machine's LAN address.
        override_attributes(services, resolve_ip_for_localhost=str),
        # Clean-up: given a node whose socket it cannot open, Ray aborts the process.
        override_attributes(services, get_node_to_connect_for_driver=find_accessible_node),
    ):
        yield


def get_cpu_quota() -> int:
    """Return the CPU count that Ray detects, which respects a container's quota."""
    return int(utils.get_num_cpus())


def find_running_cluster() -> str:
    """Return the address that Ray resolves "auto" to, or raise ConnectionError."""
    return str(services.get_ray_address_from_environment("auto", None))


def get_gcs_client() -> Any:
    """Return the client of the head's Global Control Service, whose calls accept a timeout."""
    return internal_kv.internal_kv_get_gcs_client()  # type: ignore[no-untyped-call]


def is_actor_dead(actor: Any) -> bool:
    """Return whether Ray has reported the death of `actor`. The public API needs a task to find out."""
    return bool(actor._get_local_state() == ActorTableData.DEAD)


def _reload_token(*arguments: Any, **options: Any) -> None:
    """Make every `ray.init` read the token again: Ray keeps the first one for the life of the process.

    Clearing it at shutdown is not safe, since a Ray thread that then finds no token aborts the process.
    """
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()
    ensure_token_if_auth_enabled(*arguments, **options)


def _do_nothing(*arguments: object, **options: object) -> None:
    """Replace a step that Ray has no option to omit."""
