"""Pool selection and cleanup."""

import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import psutil
import pytest
import ray

from skerry.coordinator.cluster.factory import open_pool
from skerry.coordinator.cluster.process_state import defer_sigint
from skerry.coordinator.cluster.ray_backend import connection
from skerry.coordinator.cluster.ray_backend.local import start_private_ray
from skerry.engine.errors import SkerryError

from . import stub_tasks

DRIVER_SOURCE = """
import time
from skerry.coordinator.cluster.factory import open_pool

try:
    with open_pool(workers=1) as pool:
        import ray
        worker = pool.acquire_workers(1)[0]
        future = pool.submit(worker, lambda worker_state: (time.sleep(600), None))
        try:
            print(ray._private.worker._global_node.get_temp_dir_path(), flush=True)
            future.get_result()
        except KeyboardInterrupt:
            print("saved")
            raise
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 0}, "at least 1"),
        ({"inline": True, "workers": 2}, "2 workers"),
        ({"inline": True, "address": "auto"}, "only one"),
        ({"address": "local"}, "HOST:PORT"),
        ({"address": ""}, "HOST:PORT"),
        ({"address": "127.0.0.1:99999"}, "HOST:PORT"),
        ({"address": "http://127.0.0.1:8265"}, "ray job submit"),
        ({"address": "ray://127.0.0.1:10001"}, "Ray Client"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(SkerryError, match=message), open_pool(**options):
        pass


@pytest.mark.parametrize("timeout", ["soon", "0", "nan"])
def test_invalid_worker_timeout_is_rejected(timeout, monkeypatch):
    monkeypatch.setenv("SKERRY_PATIENCE", timeout)
    with pytest.raises(SkerryError, match="SKERRY_PATIENCE"), open_pool():
        pass


@pytest.mark.parametrize("address", [None, "auto", "ray://127.0.0.1:10001"])
def test_ray_client_connection_is_rejected(address, monkeypatch):
    monkeypatch.setattr(ray.util.client.ray, "is_connected", lambda: True)
    with pytest.raises(SkerryError, match=r"Ray Client.*ray job submit"), open_pool(address=address):
        pass


def test_error_names_unreachable_address():
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{bound_socket.getsockname()[1]}"
        with pytest.raises(SkerryError, match=f"cannot reach .* {address}"), open_pool(address=address):
            pass


def test_inline_pool_calls_prepare_and_handles_sigterm_without_ray():
    script = """
import signal, sys
from skerry.coordinator.cluster.factory import open_pool

try:
    with open_pool(inline=True, prepare=lambda: print("prepared")) as pool:
        pool.submit(0, lambda worker_state: signal.raise_signal(signal.SIGTERM))
except KeyboardInterrupt:
    print("interrupted", "ray" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split() == ["prepared", "interrupted", "False"]


def test_private_ray_prints_nothing_and_cleans_up_on_any_thread(capfd):
    def use_pool():
        with open_pool(workers=1) as pool:
            assert (
                pool.submit(pool.acquire_workers(1)[0], stub_tasks.return_payload, 0).get_result()
                == "created"
            )
            with pytest.raises(SkerryError, match="already running"), open_pool():
                pass
            directory = Path(ray._private.worker._global_node.get_temp_dir_path())
            descendants = set(psutil.Process().children(recursive=True)) - unrelated_processes
        assert not directory.exists()
        stub_tasks.wait_until(lambda: not any(stub_tasks.is_running(process.pid) for process in descendants))
        with pytest.raises(RuntimeError, match="shut down"):
            pool.put_object(1)

    unrelated_processes = set(psutil.Process().children(recursive=True))
    before = dict(os.environ), signal.getsignal(signal.SIGTERM)
    use_pool()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(use_pool).result()
    assert (dict(os.environ), signal.getsignal(signal.SIGTERM)) == before
    assert not ray.is_initialized()
    assert capfd.readouterr() == ("", "")


def test_private_workers_inherit_import_path(tmp_path, monkeypatch):
    (tmp_path / "users_module.py").write_text("def run_task(worker_state): return __name__, None")
    monkeypatch.syspath_prepend(tmp_path)
    with open_pool(workers=1) as pool:
        future = pool.submit(pool.acquire_workers(1)[0], import_module("users_module").run_task)
        assert future.get_result() == "users_module"


def test_external_ray_is_used_and_left_running(monkeypatch):
    with start_private_ray(2):
        # Simulate a `ray.init` by the caller.
        monkeypatch.setattr(connection, "has_external_connection", ray.is_initialized)
        with open_pool(workers=1) as pool:
            (worker,) = pool.acquire_workers(2)
            pid = pool.submit(worker, stub_tasks.get_process_id).get_result()
        with pytest.raises(SkerryError, match="already connected"), open_pool(address="127.0.0.1:1"):
            pass
        stub_tasks.wait_until(
            lambda: not stub_tasks.is_running(pid) and ray.available_resources().get("CPU") == 2
        )


def list_session_processes(session_id):
    process_ids = []
    for pid in psutil.pids():
        with suppress(OSError):
            if os.getsid(pid) == session_id and stub_tasks.is_running(pid):
                process_ids.append(pid)
    return process_ids


@pytest.fixture
def driver():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", DRIVER_SOURCE], text=True, start_new_session=True, **pipes
    ) as driver:
        yield driver
        for pid in list_session_processes(driver.pid):
            os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("send_signal", "signal_number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.killpg, signal.SIGTERM)],
    ids=["ctrl-c", "sigterm", "sigterm-to-group"],
)
def test_signal_interrupts_caller_and_cleans_up(driver, send_signal, signal_number):
    directory = Path(driver.stdout.readline().strip())
    send_signal(driver.pid, signal_number)
    assert driver.communicate(timeout=30) == ("saved\ninterrupted\n", "")
    assert not directory.exists()
    stub_tasks.wait_until(lambda: not list_session_processes(driver.pid))


def test_sigint_during_startup_cleans_up(driver):
    stub_tasks.wait_until(lambda: len(list_session_processes(driver.pid)) >= 4)
    os.killpg(driver.pid, signal.SIGINT)
    assert driver.communicate(timeout=30)[0].endswith("interrupted\n")
    stub_tasks.wait_until(lambda: not list_session_processes(driver.pid))


def test_killed_driver_leaves_no_process_or_directory(driver):
    directory = driver.stdout.readline().strip()
    assert len(list_session_processes(driver.pid)) >= 4
    driver.kill()
    stub_tasks.wait_until(lambda: not list_session_processes(driver.pid))
    assert not Path(directory).exists()


def test_deferred_sigint_is_raised_after_the_block():
    steps = []

    def run_interrupted_block():
        with defer_sigint():
            signal.raise_signal(signal.SIGINT)
            steps.append("finished")

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_interrupted_block()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert steps == ["finished"]
