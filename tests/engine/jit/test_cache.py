"""The kernel cache: its key, and recovery from damage."""

import errno
import os
import subprocess
import sys
from importlib import import_module

import pytest
from numba import types
from numba.core.caching import IndexDataCacheFile

from skerry.engine.errors import SkerryError
from skerry.engine.jit import cache, decorators

compute_cache_directory = cache.get_cache_directory.__wrapped__


def add_one(value):
    return value + 1


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "get_cache_directory", lambda: tmp_path)
    return tmp_path


@pytest.mark.parametrize("package", ["skerry.engine", "skerry.islands"])
@pytest.mark.parametrize("name", ["limits.py", "nested/deeper/limits.py"])
def test_cache_key_covers_every_source_file(tmp_path, monkeypatch, package, name):
    monkeypatch.setenv("SKERRY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(import_module(package), "__path__", [str(tmp_path / "package")])
    (path := tmp_path / "package" / name).parent.mkdir(parents=True)
    directories = []
    for limit in (1, 1, 2):
        path.write_text(f"LIMIT = {limit}")
        directories.append(compute_cache_directory())
    assert directories[0] == directories[1] != directories[2]


@pytest.mark.parametrize("pattern", ["*.nbc", "*.nbi", "checksum"])
@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda content: content[:30], lambda content: content[:40] + b"\xff" * 8 + content[48:]],
    ids=["empty", "truncated", "overwritten"],
)
def test_damaged_cache_file_is_rebuilt(cache_directory, pattern, damage):
    def count_cache_hits():
        kernel = decorators.jit_kernel(add_one)
        assert kernel(1) == 2
        return kernel.stats.cache_hits.total()

    assert [count_cache_hits(), count_cache_hits()] == [0, 1]
    (path,) = cache_directory.rglob(pattern)
    path.write_bytes(damage(path.read_bytes()))
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]


def test_damaged_callback_is_rebuilt(cache_directory):
    signature = types.int64(types.int64)
    decorators.compile_cfunc(add_one, signature)
    next(cache_directory.rglob("*.nbc")).write_bytes(b"")
    assert decorators.compile_cfunc(add_one, signature).ctypes(1) == 2
    assert decorators.compile_cfunc(add_one, signature).cache_hits == 1


def test_unwritable_cache_error_names_variable(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SKERRY_CACHE", str(tmp_path / "file"))
    with pytest.raises(SkerryError, match="SKERRY_CACHE"):
        compute_cache_directory()


def test_full_disk_error_names_variable(cache_directory, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(IndexDataCacheFile, "save", raise_disk_full)
    with pytest.raises(SkerryError, match=r"No space left.*SKERRY_CACHE"):
        decorators.jit_kernel(add_one)(1)


def test_forked_process_loads_kernels():
    code = (
        "import os, skerry; skerry.arc_fitness([1, 2], [1, 2])\n"
        "if os.fork(): raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))\n"
        "assert skerry.fit_wff('regress x1;', [1, 2, 4], [2, 4, 8]).predict([3]).round() == 6"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
