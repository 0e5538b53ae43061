"""Stub tasks and polling functions for the pool tests."""

import ctypes
import os
import sys
import time

import numpy as np
import psutil
import pyarrow as pa
import ray.cloudpickle

ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])  # Workers cannot import the tests.


def get_process_id(worker_state):
    return os.getpid(), None


def append_to_state(worker_state, *values):
    worker_state.setdefault("values", []).extend(values)
    return list(worker_state["values"]), None


def return_result(worker_state, result, seconds):
    time.sleep(seconds)
    return result, None


def return_payload(worker_state, payload, seconds=0):
    time.sleep(seconds)
    return "created", payload


def make_array(worker_state, size, seconds=0):
    time.sleep(seconds)
    return "created", np.arange(size, dtype=float)


def make_buffer(worker_state, size):
    return "created", pa.py_buffer(np.arange(size, dtype=float))


def sum_arrays(worker_state, *arrays):
    return sum(float(np.frombuffer(array).sum()) for array in arrays), None


def get_mapped_path(worker_state, array):
    """Return the path of the memory-mapped file that contains `array`."""
    address = np.frombuffer(array).ctypes.data
    for region in psutil.Process().memory_maps(grouped=False):
        low, high = (int(bound, 16) for bound in region.addr.split("-"))
        if low <= address < high:
            return region.path, None
    raise LookupError(address)


def raise_error(worker_state, error):
    raise error


def hold_gil(worker_state, seconds):
    ctypes.PyDLL(None).sleep(seconds)
    return "done", None


def get_environment(worker_state):
    return dict(os.environ), None


def wait_until(condition, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition is still false after {timeout_seconds} s"
        time.sleep(0.05)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
