"""Context managers that temporarily change process-wide state."""

import logging
import os
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import FrameType
from typing import Any


@contextmanager
def override_environment(**values: str | None) -> Iterator[None]:
    """Set the environment variables in `values`. A value of None unsets its variable."""
    previous = {name: os.environ.get(name) for name in values}
    try:
        _set_variables(values)
        yield
    finally:
        _set_variables(previous)


@contextmanager
def override_attributes(owner: object, **values: object) -> Iterator[None]:
    """Set the attributes in `values` on `owner`, a module or a class."""
    previous = {name: getattr(owner, name) for name in values}
    try:
        for name, value in values.items():
            setattr(owner, name, value)
        yield
    finally:
        for name, value in previous.items():
            setattr(owner, name, value)


@contextmanager
def override_sigterm(handler: Callable[[int, FrameType | None], Any] | None = None) -> Iterator[None]:
    """Install `handler` for SIGTERM, if not None, and restore the previous handler on exit.

    Has no effect outside the main thread, which alone receives signals.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, handler) if handler else signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL if previous is None else previous)


@contextmanager
def defer_sigint() -> Iterator[None]:
    """Deliver a SIGINT after the block. Has no effect outside the main thread."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGINT) is None:
        yield
        return
    received: list[int] = []
    previous = signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if received:
            signal.raise_signal(signal.SIGINT)


@contextmanager
def redirect_stderr_to_log() -> Iterator[None]:
    """Redirect file descriptor 2, to which native code also writes, to the debug log."""
    with tempfile.TemporaryFile("w+", errors="replace") as capture_file:
        original_descriptor = os.dup(2)
        try:
            os.dup2(capture_file.fileno(), 2)
            yield
        finally:
            os.dup2(original_descriptor, 2)
            os.close(original_descriptor)
            capture_file.seek(0)
            if text := capture_file.read():
                logging.getLogger("skerry").debug("%s", text)


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
