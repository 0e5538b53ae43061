"""The memory that this process can still allocate."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

from skerry.coordinator.cluster.pool import PoolCapacity

WORKER_PROCESS_BYTES = 200 * 10**6  # An idle Ray worker.

# By the controller field of /proc/self/cgroup (empty in cgroup v2): the mount point, the file with the limit,
# and the keys in memory.stat of the usage that cannot be reclaimed.
_CGROUP_LAYOUTS = {
    "": ("sys/fs/cgroup", "memory.max", ("anon", "shmem")),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", ("total_rss", "total_shmem")),
}


def get_available_memory(root: Path = Path("/")) -> int:
    """Return the free bytes of the machine or, if fewer, of any cgroup that contains this process."""
    return min([int(psutil.virtual_memory().available), *_iterate_cgroup_headroom(root)])


def get_local_capacity(worker_count: int, uses_object_store: bool) -> PoolCapacity:
    """Return the capacity of `worker_count` workers that share this machine with the coordinator."""
    resident_bytes = psutil.Process().memory_info().rss // worker_count
    memory_bytes = resident_bytes + get_available_memory() // worker_count
    if uses_object_store:
        return PoolCapacity(
            worker_count, memory_bytes, worker_count, resident_bytes + WORKER_PROCESS_BYTES, 2
        )
    return PoolCapacity(worker_count, memory_bytes, worker_count, resident_bytes)


def _iterate_cgroup_headroom(root: Path) -> Iterator[int]:
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, cgroup = line.split(":", 2)
        if controller not in _CGROUP_LAYOUTS:
            continue
        mount_point, limit_name, usage_keys = _CGROUP_LAYOUTS[controller]
        path = PurePosixPath(cgroup.lstrip("/"))
        for directory in (root / mount_point / ancestor for ancestor in (path, *path.parents)):
            with suppress(OSError, ValueError):  # The cgroup is not mounted here, or its limit is "max".
                limit = int((directory / limit_name).read_text())
                usage = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
                yield max(0, limit - sum(int(usage.get(key, 0)) for key in usage_keys))
