#!/usr/bin/env python3
"""A multi-node Ray cluster on this machine, for tests and fault injection. Needs Linux, root and iproute2.

Each node is a network namespace, connected only to the other nodes through a bridge.
Node 0 is the head. A cluster is identified by its directory, so any process can control it:

    local_cluster.py /tmp/c up --nodes 2 --jobs --hide ~/data
    local_cluster.py /tmp/c run skerry run panel.toml --address auto --out runs/a
    local_cluster.py /tmp/c kill 1          # also: freeze, thaw, add
    local_cluster.py /tmp/c down

From Python:

    with open_local_cluster(node_count=2) as cluster:
        subprocess.run(cluster.build_command("ray", "status"), env=cluster.build_environment())
"""

import argparse
import json
import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

SUBNET = "10.213.0"
ADDRESS = f"{SUBNET}.1:6379"
JOBS_ADDRESS = "http://127.0.0.1:8265"
OBJECT_STORE_BYTES = 2**30
COMMAND_TIMEOUT_SECONDS = 180
KILL_TIMEOUT_SECONDS = 30

# `ray start`, for the node whose address is the first argument. In multi-node mode, Ray's processes derive
# their address from a route to the internet. Only this process uses that mode, with the lookup replaced.
RAY_START_SOURCE = """
import os, sys
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"
from ray.scripts.scripts import services, start
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
services.node_ip_address_from_perspective = lambda address=None: sys.argv[1]
start(["--node-ip-address", *sys.argv[1:]])
"""


class ClusterError(Exception):
    """A cluster operation failed. The message includes the output of the failed command."""


class LocalCluster:
    """A handle to the cluster whose state is in `directory`."""

    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory).resolve()

    def start_cluster(
        self,
        node_count: int = 2,
        cpu_count: int = 1,
        head_cpu_count: int = 0,
        has_job_server: bool = False,
        hidden_directories: Sequence[str | Path] = (),
    ) -> None:
        """Start a head, and `node_count` worker nodes with `cpu_count` CPUs each.

        If there are `hidden_directories`, worker nodes see those and the cluster's directory as empty, and
        do not share a cache directory.
        """
        if reason := find_missing_requirement():
            raise ClusterError(reason)
        if self.directory.exists() and any(self.directory.iterdir()):
            raise ClusterError(f"{self.directory} is not empty")
        self.directory.mkdir(exist_ok=True)
        self.directory.chmod(0o700)
        state = {
            "name": f"skerry-{secrets.token_hex(4)}",
            "token": secrets.token_hex(32),
            "hide": [str(Path(path).resolve()) for path in hidden_directories],
        }
        (self.directory / "cluster.json").write_text(json.dumps(state))
        try:
            self._start_head(head_cpu_count, has_job_server)
            for _ in range(node_count):
                self.add_node(cpu_count)
        except BaseException:
            self.remove_cluster()
            raise

    def add_node(self, cpu_count: int = 1) -> int:
        """Start a worker node with `cpu_count` CPUs, and return its index."""
        node_index = self._create_node()
        port, namespace = f"port{node_index}", self.get_namespace(node_index)
        self._run_ip(0, "link", "add", port, "type", "veth", "peer", "name", "lan", "netns", namespace)
        self._run_ip(0, "link", "set", port, "master", "lan", "up")
        self._start_ray(node_index, cpu_count, f"--address={ADDRESS}")
        return node_index

    def build_command(self, *arguments: str | Path, node_index: int = 0) -> list[str]:
        """Return a command line that runs `arguments` on a node. It needs `build_environment()`."""
        return ["nsenter", f"--net=/run/netns/{self.get_namespace(node_index)}", *map(str, arguments)]

    def build_environment(self) -> dict[str, str]:
        """Return this process's environment variables, with the cluster's address and token."""
        inherited = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        return inherited | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "RAY_ADDRESS": ADDRESS,
            "RAY_API_SERVER_ADDRESS": JOBS_ADDRESS,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self._read_state()["token"],
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # See RAY_START_SOURCE.
            "RAY_TMPDIR": str(self.directory),
            "RAY_worker_niceness": "0",  # By default, other processes would starve the workers of CPU time.
            "RAY_USAGE_STATS_ENABLED": "0",
            # A head posts one report even if usage statistics are disabled.
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        }

    def get_ip_address(self, node_index: int) -> str:
        return f"{SUBNET}.{node_index + 1}"

    def get_namespace(self, node_index: int) -> str:
        return f"{self._read_state()['name']}-{node_index}"

    def list_process_ids(self, node_index: int) -> list[int]:
        """Return the IDs of a node's processes, including those started through `build_command`."""
        return list(map(int, _run_command("ip", "netns", "pids", self.get_namespace(node_index)).split()))

    def freeze_node(self, node_index: int) -> None:
        stopped: set[int] = set()
        while running := set(self.list_process_ids(node_index)) - stopped:
            _send_signal(list(running), signal.SIGSTOP)
            stopped |= running

    def resume_node(self, node_index: int) -> None:
        _send_signal(self.list_process_ids(node_index), signal.SIGCONT)

    def kill_node(self, node_index: int) -> None:
        self.freeze_node(node_index)  # Otherwise one process could report the exit of another.
        deadline = time.monotonic() + KILL_TIMEOUT_SECONDS
        while process_ids := self.list_process_ids(node_index):
            if time.monotonic() > deadline:
                raise ClusterError(f"processes {process_ids} of node {node_index} did not exit on SIGKILL")
            _send_signal(process_ids, signal.SIGKILL)
            time.sleep(0.02)

    def remove_cluster(self) -> None:
        """Kill every process in the cluster's namespaces, then delete the namespaces and the directory."""
        prefix = self._read_state()["name"]
        for namespace in _run_command("ip", "netns", "list").split():
            if namespace.startswith(prefix):
                self.kill_node(int(namespace.rpartition("-")[2]))
                _run_command("ip", "netns", "delete", namespace)
        shutil.rmtree(self.directory)

    def _read_state(self) -> Any:
        try:
            return json.loads((self.directory / "cluster.json").read_text())
        except OSError:
            raise ClusterError(f"there is no cluster in {self.directory}") from None

    def _run_ip(self, node_index: int, *arguments: str) -> None:
        _run_command("ip", "-n", self.get_namespace(node_index), *arguments)

    def _create_node(self) -> int:
        node_index = len(list(self.directory.glob("node*")))
        (self.directory / f"node{node_index}").mkdir()
        _run_command("ip", "netns", "add", self.get_namespace(node_index))
        self._run_ip(node_index, "link", "set", "lo", "up")
        return node_index

    def _start_head(self, cpu_count: int, has_job_server: bool) -> None:
        self._create_node()
        self._run_ip(0, "link", "add", "lan", "type", "bridge")
        # By default, a bridge changes its MAC address when a node joins, which disconnects the other nodes.
        self._run_ip(0, "link", "set", "lan", "address", "02:00:00:00:00:01")
        # A head probes cloud metadata addresses unless this file is in its home directory.
        (self.directory / "node0" / "ray_bootstrap_config.yaml").write_text("{}")
        self._start_ray(0, cpu_count, "--head", "--port=6379", f"--include-dashboard={has_job_server}")

    def _start_ray(self, node_index: int, cpu_count: int, *options: str) -> None:
        ip_address, home = self.get_ip_address(node_index), self.directory / f"node{node_index}"
        self._run_ip(node_index, "address", "add", f"{ip_address}/24", "dev", "lan")
        self._run_ip(node_index, "link", "set", "lan", "up")
        command = [sys.executable, "-c", RAY_START_SOURCE, ip_address, *options]
        command += [f"--num-cpus={cpu_count}", f"--object-store-memory={OBJECT_STORE_BYTES}"]
        cache_directory = os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")
        if node_index and (hidden := self._read_state()["hide"]):
            cache_directory = home / ".cache"
            steps = [["mount", "-t", "tmpfs", "hidden", path] for path in [*hidden, str(self.directory)]]
            steps += [["mkdir", "-p", str(home)], ["cd", str(home)], ["exec", *command]]
            command = ["unshare", "--mount", "sh", "-c", " && ".join(map(shlex.join, steps))]
        variables = self.build_environment() | {"HOME": str(home), "XDG_CACHE_HOME": str(cache_directory)}
        del variables["RAY_ADDRESS"]
        command = self.build_command(*command, node_index=node_index)
        _run_command(*command, env=variables, cwd=home, start_new_session=True)


@contextmanager
def open_local_cluster(**options: Any) -> Iterator[LocalCluster]:
    """Start a cluster in a temporary directory. `options` are those of `LocalCluster.start_cluster`."""
    cluster = LocalCluster(tempfile.mkdtemp(prefix="ray-", dir="/tmp"))  # Ray's socket paths must be short.
    cluster.start_cluster(**options)
    try:
        yield cluster
    finally:
        cluster.remove_cluster()


def find_missing_requirement() -> str | None:
    """Return why this machine cannot run a local cluster, or None if it can."""
    if missing := [program for program in ("ip", "nsenter", "unshare") if not shutil.which(program)]:
        return f"network namespaces need {', '.join(missing)}"
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        return "network namespaces need root"
    return None


def _run_command(*command: str, **options: Any) -> str:
    # The daemons of `ray start` would keep a pipe open, so the output goes to a file.
    with tempfile.TemporaryFile("w+") as output:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        process = subprocess.run(command, timeout=COMMAND_TIMEOUT_SECONDS, **streams, **options)
        output.seek(0)
        if process.returncode:
            raise ClusterError(f"{shlex.join(command)} failed:\n{output.read()}")
        return output.read()


def _send_signal(process_ids: list[int], signal_number: int) -> None:
    if os.getpid() in process_ids:
        raise ClusterError("a node cannot be stopped by one of its own processes")
    for process_id in process_ids:
        with suppress(ProcessLookupError):
            os.kill(process_id, signal_number)


def _exec_on_head(cluster: LocalCluster, arguments: list[str]) -> None:
    os.execvpe("nsenter", cluster.build_command(*arguments), cluster.build_environment())


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", help="for the cluster's state and logs; the path must be short")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)

    def add_command(name: str, function: Callable[..., Any], summary: str) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(name, help=summary)
        subparser.set_defaults(function=function)
        return subparser

    up = add_command("up", LocalCluster.start_cluster, "start a head and worker nodes")
    up.add_argument("--nodes", dest="node_count", type=int, default=2, help="number of worker nodes")
    up.add_argument("--cpus", dest="cpu_count", type=int, default=1, help="CPUs per worker node")
    up.add_argument("--head-cpus", dest="head_cpu_count", type=int, default=0)
    up.add_argument("--jobs", dest="has_job_server", action="store_true", help="start the Ray Jobs server")
    up.add_argument(
        "--hide", dest="hidden_directories", action="append", default=[], help="empty on the worker nodes"
    )
    add = add_command("add", LocalCluster.add_node, "add a node and print its index")
    add.add_argument("--cpus", dest="cpu_count", type=int, default=1)
    for name, function, summary in (
        ("kill", LocalCluster.kill_node, "send SIGKILL to a node's processes"),
        ("freeze", LocalCluster.freeze_node, "send SIGSTOP to a node's processes"),
        ("thaw", LocalCluster.resume_node, "send SIGCONT to a node's processes"),
    ):
        add_command(name, function, summary).add_argument("node_index", type=int)
    run = add_command("run", _exec_on_head, "run a command on the head")
    run.add_argument("arguments", nargs=argparse.REMAINDER)
    add_command("down", LocalCluster.remove_cluster, "kill all nodes and delete the directory")
    return parser


def main() -> None:
    options = vars(_build_parser().parse_args())
    cluster, function = LocalCluster(options.pop("directory")), options.pop("function")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if (node_index := function(cluster, **options)) is not None:
            print(node_index)
    except ClusterError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
