"""A process group and a temporary directory that are removed even if their parent process is killed."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from typing import Any, Self

from skerry.coordinator.cluster.process_state import defer_sigint

# The watchdog's `read` returns when the parent process dies, which closes the pipe on its standard input.
_WATCHDOG_SCRIPT = 'trap "" HUP; read -r _; rm -rf "$1"; kill -s KILL 0'
_MAX_TEMP_PATH_BYTES = 16  # Ray's socket paths are up to 87 bytes longer, and macOS limits them to 103.


class ManagedProcessGroup:
    """A new process group, led by a watchdog. Signals to the parent's process group do not reach it."""

    def __init__(self) -> None:
        parent_directory = tempfile.gettempdir()
        if len(os.fsencode(parent_directory)) > _MAX_TEMP_PATH_BYTES:
            parent_directory = "/tmp"
        self.directory = tempfile.mkdtemp(prefix="skerry-", dir=parent_directory)
        command = ["/bin/sh", "-c", _WATCHDOG_SCRIPT, "skerry-watchdog", self.directory]
        self._processes = [subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0)]
        self._group_id = self._processes[0].pid

    def spawn_process(self, command: list[str], **options: Any) -> subprocess.Popen[bytes]:
        """Start `command` in the group. `options` are those of `subprocess.Popen`."""
        with defer_sigint():  # Python discards a KeyboardInterrupt that is raised in a fork callback.
            self._processes.append(subprocess.Popen(command, process_group=self._group_id, **options))
        return self._processes[-1]

    def send_signal(self, signal_number: signal.Signals) -> None:
        """Send `signal_number` to every process in the group."""
        with suppress(ProcessLookupError):
            os.killpg(self._group_id, signal_number)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.send_signal(signal.SIGKILL)
        for process in self._processes:
            process.communicate()
        shutil.rmtree(self.directory, ignore_errors=True)
