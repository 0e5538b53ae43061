"""The `faults.log` file of an output directory."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_log = logging.getLogger("skerry")


@contextmanager
def record_warnings(path: Path) -> Iterator[None]:
    """Append this thread's warnings to `path`. A filter does it: a handler would disable `lastResort`."""
    thread_id = threading.get_ident()

    def append_record(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING and record.thread == thread_id:
            with suppress(OSError), path.open("a", encoding="utf-8", errors="replace") as file:
                file.write(f"{time.strftime('%Y-%m-%dT%H:%M:%S%z')} {record.getMessage()}\n")
        return True

    _log.addFilter(append_record)
    try:
        yield
    finally:
        _log.removeFilter(append_record)
