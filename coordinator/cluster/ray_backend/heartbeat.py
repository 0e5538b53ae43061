"""Worker heartbeats, written to the head's key-value store.

Actor method calls cannot serve as heartbeats: they queue behind a task that runs or waits for an argument.
"""

import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

import ray
from ray.exceptions import RayError

from skerry.coordinator.cluster.ray_backend.patches import get_gcs_client

HEARTBEAT_INTERVAL_SECONDS = 1.0
"""The interval between heartbeats, and between health checks. Timeouts count health checks, not elapsed
time, so that workers do not time out while the coordinator is busy or suspended."""

_NAMESPACE = b"skerry"


@dataclass(frozen=True)
class Heartbeat:
    sequence_number: str
    location: str


def start_heartbeat(key: bytes) -> None:
    """Start a daemon thread that writes a heartbeat under `key` whenever it can acquire the GIL."""
    location = f"process {os.getpid()} on {ray.util.get_node_ip_address()}"  # type: ignore[no-untyped-call]

    def send_heartbeats() -> None:
        for sequence_number in count():
            with suppress(RayError):
                value = f"{sequence_number} {location}".encode()
                get_gcs_client().internal_kv_put(key, value, True, _NAMESPACE)
            time.sleep(HEARTBEAT_INTERVAL_SECONDS)

    threading.Thread(target=send_heartbeats, name="heartbeat", daemon=True).start()


def read_heartbeats(keys: Sequence[bytes], timeout_seconds: float) -> dict[bytes, Heartbeat]:
    """Return the latest heartbeat for each of `keys` that has one."""
    values = get_gcs_client().internal_kv_multi_get(list(keys), _NAMESPACE, timeout_seconds)
    return {key: Heartbeat(*value.decode().split(" ", 1)) for key, value in values.items()}


def delete_heartbeat(key: bytes) -> None:
    get_gcs_client().internal_kv_del(key, False, _NAMESPACE)
