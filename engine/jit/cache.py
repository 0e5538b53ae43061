"""The on-disk cache of compiled kernels: its directory, key, locks and checksums."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numba
import numpy as np
from filelock import FileLock
from numba.core.compiler_lock import global_compiler_lock
from platformdirs import user_cache_path

from skerry.engine.errors import SkerryError

_KERNEL_PACKAGES = ("skerry.engine", "skerry.islands")
_NUMBA_FILES = "*.nb[ci]"


@cache
def get_cache_directory() -> Path:
    """Return the kernel cache directory, keyed on all kernel source: Numba tracks only the defining file."""
    source_directories = [Path(path) for name in _KERNEL_PACKAGES for path in import_module(name).__path__]
    root = Path(os.environ.get("SKERRY_CACHE") or user_cache_path("skerry"))
    versions = f"{source_directories} {numba.__version__} {np.__version__}"
    directory = root / _hash_files(source_directories, "*.py", versions)[:16]
    with _explain_write_error(directory):
        directory.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=directory).close()
    return directory


def _hash_files(directories: Iterable[Path], pattern: str, salt: str = "") -> str:
    """Hash the names and contents of the files that match `pattern`, at any depth below `directories`."""
    digest = hashlib.sha256(salt.encode())
    for directory in directories:
        for path in sorted(filter(Path.is_file, directory.rglob(pattern))):
            digest.update(bytes(path.relative_to(directory)) + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


@contextmanager
def _explain_write_error(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SkerryError(
            f"cannot write the kernel cache {directory}: {error.strerror}; "
            "set SKERRY_CACHE to a writable directory"
        ) from None


def create_file_lock(name: str) -> FileLock:
    """Create the lock `name`, which all processes that use this kernel cache share."""
    return FileLock(get_cache_directory() / f"{name}.lock")


def _get_function_directory(function: Callable[..., Any]) -> Path:
    return get_cache_directory() / f"{function.__module__}.{function.__name__}"


@contextmanager
def lock_compilation(function: Callable[..., Any]) -> Iterator[None]:
    """Lock and verify the cache files of `function`. Numba's lock is acquired first, to prevent deadlock."""
    directory = _get_function_directory(function)
    with (
        global_compiler_lock,
        _explain_write_error(directory),
        create_file_lock(directory.name),
        _verify_cache(directory),
    ):
        yield


@contextmanager
def _verify_cache(directory: Path) -> Iterator[None]:
    """Delete a function's cache files unless they match their checksum, and update it after the block.

    Numba would fail on a truncated file at every start, and would execute damaged machine code.
    """
    checksum_path = directory / "checksum"
    expected = checksum_path.read_bytes() if checksum_path.exists() else None
    if _hash_files([directory], _NUMBA_FILES).encode() != expected:
        for path in directory.rglob(_NUMBA_FILES):
            path.unlink()
    yield
    if (actual := _hash_files([directory], _NUMBA_FILES).encode()) != expected:
        directory.mkdir(exist_ok=True)
        checksum_path.write_bytes(actual)


@contextmanager
def redirect_numba_cache(function: Callable[..., Any]) -> Iterator[None]:
    """Point Numba's cache setting at the directory of `function` for the duration of the block."""
    directory = _get_function_directory(function)
    with _explain_write_error(directory):
        directory.mkdir(parents=True, exist_ok=True)
    previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(directory)
    try:
        yield
    finally:
        numba.config.CACHE_DIR = previous
