"""Creation of output directories, and exclusive access to them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from skerry.coordinator.storage.fault_log import record_warnings
from skerry.engine.errors import SkerryError


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create and lock `directory`, and record warnings in its `faults.log`. Raise if it is already locked."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = FileLock(directory / ".lock", timeout=0).acquire()
    except Timeout:
        raise SkerryError(
            f"another process has locked {directory}; wait for it, or use another output directory"
        ) from None
    except OSError as error:
        raise SkerryError(f"cannot use {directory} as the output directory: {error.strerror}") from None
    with lock, record_warnings(directory / "faults.log"):
        clear_partial_files(directory)
        yield


def create_directory(directory: Path) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SkerryError(
            f"cannot write {directory}: {error.strerror}; what was stored before is intact"
        ) from None


def clear_partial_files(directory: Path) -> None:
    """Remove the temporary files that a killed `write_atomically` left in `directory`."""
    for path in directory.glob(".*.partial"):
        if path.stem.rpartition(".")[2].isdigit():  # The writer's process ID; other files are the user's.
            path.unlink()
