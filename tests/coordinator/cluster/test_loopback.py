"""The private Ray listens and connects on loopback only.

It is traced in a network namespace with a LAN address and a default route, which Ray would use by default.
The interface's peer is in the same namespace, so no packet can leave it.
"""

import ipaddress
import re
import shutil
import subprocess
import sys

import pytest

LAN = "10.213.1.2"
NAMESPACE_SCRIPT = f"""
ip link set lo up
ip link add lan type veth peer name unconnected
ip address add {LAN}/24 dev lan
ip link set lan up
ip link set unconnected up
ip route add default dev lan
exec "$@"
"""
DRIVER_SOURCE = """
import time
import ray  # A user's script may have done this, before any setting is made.
from skerry.coordinator.cluster.factory import open_pool

with open_pool(workers=1) as pool:
    print(pool.submit(pool.acquire_workers(1)[0], lambda _: (time.sleep(2) or "ran", None)).get_result())
"""


def trace_sockets(script, directory):
    """Return the output of `script`, and the (system call, IP address) pairs of all its processes."""
    if not all(map(shutil.which, ("ip", "strace", "unshare"))):
        pytest.skip("needs ip, strace and unshare")
    isolated = ["unshare", "--net", "sh", "-ec", NAMESPACE_SCRIPT, "sh"]
    log = directory / "trace"
    strace = ["strace", "-f", "--seccomp-bpf", "-o", log, "-e", "trace=bind,connect,sendto,sendmsg,sendmmsg"]
    if subprocess.run([*isolated, *strace, "true"], capture_output=True).returncode:
        pytest.skip("needs permission to create a network namespace and to trace processes")
    output = subprocess.check_output(
        [*isolated, *strace, sys.executable, "-c", script], text=True, timeout=120
    )
    pattern = r'^\d+ +(\w+)\(.*?(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"'
    return output, set(re.findall(pattern, log.read_text(), re.MULTILINE))


def select_non_loopback(socket_calls):
    return {
        call for call in socket_calls if not ipaddress.ip_address(call[1].removeprefix("::ffff:")).is_loopback
    }


def test_trace_detects_lan_use_in_child_process(tmp_path):
    script = f"""
import os, socket
if os.fork() == 0:
    server = socket.create_server(("0.0.0.0", 8000))
    socket.create_connection(("{LAN}", 8000))
else:
    os.wait()
"""
    assert select_non_loopback(trace_sockets(script, tmp_path)[1]) == {("bind", "0.0.0.0"), ("connect", LAN)}


def test_private_ray_uses_only_loopback(tmp_path):
    output, socket_calls = trace_sockets(DRIVER_SOURCE, tmp_path)
    assert output == "ran\n"
    assert {"bind", "connect"} <= {call for call, _ in socket_calls}
    assert not select_non_loopback(socket_calls)
