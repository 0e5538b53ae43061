"""Thread limits for numerical libraries, which keep results independent of the core count."""

import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController


@lru_cache(maxsize=1)
def _get_controller(module_count: int) -> Any:
    """Scan the loaded libraries, which takes milliseconds. Cached until `module_count` changes."""
    return ThreadpoolController()


def limit_threads_permanently() -> None:
    """Limit the loaded libraries to one thread for the life of the process."""
    _get_controller(len(sys.modules)).limit(limits=1)


class _ProcessWideLimit:
    """The limit of libraries with one thread count for the process. The last overlapping user restores it."""

    def __init__(self) -> None:
        self._lock, self._user_count, self._restorers = threading.Lock(), 0, ExitStack()

    @contextmanager
    def acquire_limit(self, libraries: Any) -> Iterator[None]:
        with self._lock_libraries(libraries):
            if any(library.num_threads != 1 for library in libraries.lib_controllers):
                self._restorers.callback(libraries.limit(limits=1).restore_original_limits)
            self._user_count += 1
        try:
            yield
        finally:
            with self._lock_libraries(libraries):
                self._user_count -= 1
                if not self._user_count:
                    self._restorers.close()

    @contextmanager
    def _lock_libraries(self, libraries: Any) -> Iterator[None]:
        """Serialize changes. threadpoolctl locks OpenBLAS for a thread until it exits a `limit` block."""
        with self._lock, libraries.select(filepath=[]).limit():
            yield


_process_wide_limit = _ProcessWideLimit()


def _has_limit_per_thread(library: Any) -> bool:
    return library.internal_api in ("openmp", "mkl") or (
        library.internal_api == "openblas" and library.threading_layer == "openmp"
    )


@contextmanager
def limit_threads() -> Iterator[None]:
    """Limit the loaded libraries to one thread. Blocks in different threads may overlap."""
    controller, paths = _get_controller(len(sys.modules)), defaultdict[bool, list[str]](list)
    for library in controller.lib_controllers:
        paths[_has_limit_per_thread(library)].append(library.filepath)
    per_thread, process_wide = (controller.select(filepath=paths[key]) for key in (True, False))
    with _process_wide_limit.acquire_limit(process_wide), per_thread.limit(limits=1):
        yield
