"""The pool on a real cluster whose nodes are network namespaces."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import skerry.coordinator
from skerry.engine.jit.cache import get_cache_directory

SCRIPT = Path(__file__).parents[2] / "deploy" / "local_cluster.py"
SCENARIOS = Path(__file__).with_name("scenarios.py")
script = runpy.run_path(str(SCRIPT))
fault_injection = runpy.run_path(str(SCRIPT.parents[1] / "benchmarks" / "fault_injection.py"))
open_local_cluster = script["open_local_cluster"]

pytestmark = pytest.mark.skipif(bool(reason := script["find_missing_requirement"]()), reason=str(reason))
slow = pytest.mark.skipif(not os.environ.get("SKERRY_SLOW_TESTS"), reason="set SKERRY_SLOW_TESTS=1")


def run_on_head(cluster, *arguments):
    return subprocess.run(
        cluster.build_command(*arguments),
        env=cluster.build_environment(),
        capture_output=True,
        text=True,
        timeout=240,
    )


def run_scenario(cluster, scenario, *arguments, wrapper=()):
    process = run_on_head(
        cluster, *wrapper, sys.executable, SCENARIOS, scenario, cluster.directory, *arguments
    )
    assert process.stdout == "passed\n", process.stderr
    return process.stderr


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("input")
    fault_injection["write_job_files"](directory, step_count=40)
    return directory


@pytest.fixture(scope="module")
def cluster(data_directory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_health_check_period_ms", "300")  # Detects a dead node ten times sooner.
        patch.setenv("RAY_health_check_initial_delay_ms", "0")
        patch.setenv("SKERRY_CACHE", str(get_cache_directory().parent))  # Avoids a compilation on each node.
        with open_local_cluster(node_count=2, cpu_count=1, hidden_directories=[data_directory]) as cluster:
            yield cluster


def test_nodes_have_no_external_route(cluster):
    routes = run_on_head(cluster, "ip", "route").stdout.splitlines()
    assert [route.split()[0] for route in routes] == ["10.213.0.0/24"]


def test_workers_use_separate_nodes_without_shared_files(cluster, data_directory):
    assert run_scenario(cluster, "check_worker_placement", data_directory) == ""


@pytest.mark.parametrize("kind", ["run", pytest.param("campaign", marks=slow)])
def test_job_uses_added_node_and_matches_inline_result(cluster, data_directory, kind):
    run_scenario(cluster, "check_added_node", kind, data_directory)
    assert fault_injection["read_outputs"](data_directory / kind) == fault_injection[
        "compute_inline_outputs"
    ](kind, data_directory)


def test_short_fault_schedule_preserves_results():
    counts = fault_injection["run_fault_schedule"](fault_injection["SHORT_SCHEDULE"], seed=0)
    assert counts["detected"] >= 3


@slow
def test_full_fault_schedule_preserves_results():
    assert fault_injection["run_fault_schedule"](fault_injection["FULL_SCHEDULE"], seed=1)["faults"] >= 30


@slow
def test_ray_jobs_match_inline_result(data_directory):
    with open_local_cluster(
        node_count=2, has_job_server=True, hidden_directories=[data_directory]
    ) as cluster:
        for kind in ("run", "campaign"):
            out = data_directory / f"submitted-{kind}"
            arguments = ["skerry", kind, data_directory / f"{kind}.toml", "--address", "auto", "--out", out]
            process = run_on_head(cluster, "ray", "job", "submit", "--", *arguments)
            assert process.returncode == 0, process.stdout + process.stderr
            assert fault_injection["read_outputs"](out) == fault_injection["compute_inline_outputs"](
                kind, data_directory
            )


def test_invalid_token_or_version_raises_one_error(cluster):
    assert run_scenario(cluster, "check_connection_errors") == ""


def test_driver_without_local_node_raises_error(cluster):
    hide_sockets = f'mount -t tmpfs hidden {cluster.directory} && exec "$@"'
    assert (
        run_scenario(
            cluster,
            "check_missing_local_node",
            wrapper=["unshare", "--mount", "sh", "-c", hide_sockets, "sh"],
        )
        == ""
    )


def test_wait_for_free_cpu_times_out(cluster):
    run_scenario(cluster, "check_cpu_timeout")


@pytest.mark.parametrize("fault", ["kill", pytest.param("freeze", marks=slow)])
def test_pool_grows_with_added_node_and_tolerates_its_loss(cluster, fault):
    assert "was lost" in run_scenario(cluster, "check_node_loss", fault)


@slow
def test_error_names_node_without_skerry():
    with open_local_cluster(
        node_count=1, hidden_directories=[Path(skerry.coordinator.__file__).resolve().parent]
    ) as cluster:
        run_scenario(cluster, "check_missing_installation")


@slow
def test_ray_job_spreads_workers_when_one_node_would_suffice(data_directory):
    with open_local_cluster(
        node_count=2, cpu_count=2, has_job_server=True, hidden_directories=[data_directory]
    ) as cluster:
        entrypoint = [sys.executable, SCENARIOS, "check_worker_placement", cluster.directory, data_directory]
        process = run_on_head(cluster, "ray", "job", "submit", "--", *entrypoint)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "passed" in process.stdout


@slow
def test_down_command_removes_processes_and_namespaces():
    def run_cli(*arguments):
        return subprocess.check_output([sys.executable, SCRIPT, directory, *arguments], text=True)

    directory = Path(f"/tmp/ray-{os.getpid()}")
    run_cli("up", "--nodes", "0")
    try:
        assert run_cli("add", "--cpus", "3") == "1\n"
        print_cpu_count = "import ray; ray.init('auto'); print(ray.cluster_resources()['CPU'])"
        assert run_cli("run", "python", "-c", print_cpu_count) == "3.0\n"
        run_cli("freeze", "1")
        cluster = script["LocalCluster"](directory)
        name = cluster.get_namespace(0)
        processes = [psutil.Process(pid) for node in (0, 1) for pid in cluster.list_process_ids(node)]
    finally:
        run_cli("down")
    assert not psutil.wait_procs(processes, timeout=30)[1]
    assert not directory.exists()
    assert name not in subprocess.check_output(["ip", "netns", "list"], text=True)
