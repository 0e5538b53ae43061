"""Connection to an existing Ray cluster."""

import logging
import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import ray
from ray.exceptions import AuthenticationError

from skerry.coordinator.cluster.process_state import override_environment, redirect_stderr_to_log
from skerry.coordinator.cluster.ray_backend.connection import connect_to_ray, reserve_connection
from skerry.coordinator.cluster.ray_backend.patches import find_running_cluster, patch_cluster_join
from skerry.engine.errors import SkerryError

_CONNECT_TIMEOUT_SECONDS = 10


@contextmanager
def join_cluster(address: str) -> Iterator[None]:
    """Connect to the head at `address`, which is HOST:PORT or "auto"."""
    with reserve_connection():
        try:
            _connect_to_head(_resolve_address(address))
            yield
        finally:
            ray.shutdown()


def check_connected_address(address: str | None) -> None:
    """Raise SkerryError if `address` differs from that of the Ray which the caller has initialized."""
    connected_address = ray.get_runtime_context().gcs_address
    if address not in (None, "auto", connected_address):
        raise SkerryError(
            f"this process is already connected to the Ray at {connected_address}, so it cannot join "
            f"{address}; omit the address, or call ray.shutdown() first"
        )


def _resolve_address(address: str) -> str:
    """Return `address` as HOST:PORT, after checking that it accepts TCP connections."""
    if address == "auto":
        try:
            address = find_running_cluster()
        except ConnectionError:
            raise SkerryError(
                "no Ray cluster is running on this machine; start one, or set address to its head's HOST:PORT"
            ) from None
    address_match = re.fullmatch(r"\[?([^/\s\]]+)\]?:(\d{1,5})", address)
    if not address_match or int(address_match[2]) > 65535:
        raise SkerryError(
            f"the address {address!r} is neither 'auto' nor the HOST:PORT of a Ray head (usually port 6379); "
            "Ray Client (ray://) is not supported, so from outside the cluster, use `ray job submit`"
        )
    try:
        socket.create_connection(
            (address_match[1], int(address_match[2])), timeout=_CONNECT_TIMEOUT_SECONDS
        ).close()
    except (OSError, UnicodeError) as error:
        raise SkerryError(f"cannot reach a Ray cluster at {address}: {error}") from None
    return address


def _connect_to_head(head_address: str) -> None:
    variables = override_environment(
        RAY_AUTH_MODE=os.environ.get("RAY_AUTH_MODE", "token"),
        RAY_gcs_server_port_wait_time_s="1",  # One attempt instead of twenty.
        RAY_py_gcs_connect_timeout_s=str(_CONNECT_TIMEOUT_SECONDS),
    )
    try:
        with (
            variables,
            patch_cluster_join(_CONNECT_TIMEOUT_SECONDS, _require_writable_socket),
            redirect_stderr_to_log(),
        ):
            connect_to_ray(head_address)
    except AuthenticationError:
        raise SkerryError(
            f"the token for the Ray cluster at {head_address} is wrong or missing; put the cluster's "
            "token in RAY_AUTH_TOKEN, or in the file that RAY_AUTH_TOKEN_PATH names"
        ) from None
    except (ConnectionError, RuntimeError) as error:
        logging.getLogger("skerry").debug("Ray could not connect", exc_info=True)
        raise SkerryError(_describe_connection_error(head_address, str(error.__cause__ or error))) from None


def _require_writable_socket(socket_path: str) -> None:
    if not os.access(socket_path, os.W_OK):
        raise ConnectionError(f"cannot open {socket_path}")


def _describe_connection_error(head_address: str, ray_message: str) -> str:
    if len(versions := re.findall(r"Ray: (\S+)\s+Python: (\S+)", ray_message)) == 2:
        cluster_versions, local_versions = (
            f"Ray {ray_version} on Python {python}" for ray_version, python in versions
        )
        return (
            f"the cluster at {head_address} runs {cluster_versions}, and this is {local_versions}; "
            "the versions must match"
        )
    return (
        f"cannot join a Ray cluster at {head_address}; check that this is the head's port (usually 6379) "
        "and that this machine is one of its nodes, or use `ray job submit`"
    )
