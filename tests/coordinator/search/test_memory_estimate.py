"""A job that exceeds the memory is rejected before it starts."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import skerry
from skerry.coordinator.cluster import system_memory
from skerry.coordinator.cluster.inline import InlinePool
from skerry.coordinator.cluster.pool import PoolCapacity
from skerry.coordinator.cluster.ray_backend import pool
from skerry.coordinator.cluster.system_memory import get_available_memory
from skerry.coordinator.config import AlgorithmConfig, validate_settings
from skerry.coordinator.data.conversion import from_arrays
from skerry.coordinator.data.loading import load_dataset
from skerry.coordinator.data.settings import DataSettings
from skerry.coordinator.data.split import Split
from skerry.coordinator.search.memory_estimate import DataShape, check_memory, estimate_memory, estimate_peak
from skerry.coordinator.search.plan import make_plan
from skerry.engine.errors import SkerryError

X = np.random.default_rng(0).normal(size=(20_000, 3))
Y = X[:, 0] * X[:, 1] + X[:, 2] ** 2
DATA = {
    "frame": pd.DataFrame(X, columns=list("abc")).assign(y=Y, week=np.arange(20_000) // 500),
    "target": "y",
}
LARGE = {"islands": [{"kind": "gsgp", "population": 5000}], "search": {"generations": 1}}


def build_plan(islands):
    split = Split(np.arange(len(Y)), np.arange(0), np.arange(0))
    return make_plan(validate_settings(AlgorithmConfig, {"islands": islands}), from_arrays(X, Y), split, 0)


@pytest.fixture
def make_pool(monkeypatch):
    """Return a function that creates a Ray pool from each node's CPU count and gigabytes."""

    def create_pool(*nodes):
        resources = [  # As on KubeRay, "memory" is the container's limit, which includes the object store.
            {"CPU": cpus, "memory": 1e9 * size, "object_store_memory": 3e8 * size} for cpus, size in nodes
        ]
        monkeypatch.setattr(pool, "_get_worker_node_resources", lambda: resources)
        monkeypatch.setattr(pool, "require_connection", lambda: None)
        return pool.RayPool(None, None)

    return create_pool


@pytest.mark.parametrize("shape", [DataShape(3_000_000, 750_000, 20), DataShape(5_000_000, 0, 20)])
def test_default_islands_fit_five_million_rows_in_8_gb(make_pool, shape):
    check_memory(build_plan(None), shape, make_pool((2, 8)))


def test_estimate_counts_colocated_islands_and_workers(make_pool):
    shape, one, four = DataShape(2_000_000, 0, 5), build_plan(["gsgp"]), build_plan(["gsgp"] * 4)
    check_memory(one, shape, make_pool((64, 8)))
    check_memory(four, shape, make_pool(*[(64, 4)] * 4))
    with pytest.raises(SkerryError, match=r"2 of the 4 islands.* 6\.\d GB.*has 4\.0 GB.*lower population"):
        check_memory(four, shape, make_pool((2, 8)))
    with pytest.raises(SkerryError, match=r"4 workers share its machine.*use fewer workers"):
        check_memory(one, shape, make_pool((4, 8)), jobs=30)
    with pytest.raises(SkerryError, match="lower tree_pool"):
        check_memory(build_plan([{"kind": "gsgp", "tree_pool": 5000}]), shape, make_pool((2, 8)))


def test_object_store_is_not_added_to_node_memory(make_pool):
    assert make_pool((2, 8)).get_capacity(2).memory_bytes == 4 * 10**9


@pytest.mark.parametrize("limited_cgroup", ["", "slurm", "slurm/job"])
@pytest.mark.parametrize(
    ("membership", "mount_point", "limit_name", "unlimited", "usage"),
    [
        ("0::/slurm/job", "", "memory.max", "max", "anon 200\nfile 500\nshmem 100\n"),
        (
            "4:memory:/slurm/job\n1:cpu:/\n0::/",
            "memory",
            "memory.limit_in_bytes",
            "9223372036854771712",
            "total_rss 200\ntotal_cache 500\ntotal_shmem 100\n",
        ),
    ],
    ids=["v2", "v1"],
)
def test_cgroup_limit_applies_at_any_depth(
    tmp_path, limited_cgroup, membership, mount_point, limit_name, unlimited, usage
):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(membership)
    for cgroup in ("", "slurm", "slurm/job"):
        (directory := tmp_path / "sys/fs/cgroup" / mount_point / cgroup).mkdir(parents=True)
        (directory / limit_name).write_text("1000\n" if cgroup == limited_cgroup else unlimited)
        (directory / "memory.stat").write_text(usage)
    assert get_available_memory(tmp_path) == 700


def test_private_ray_uses_local_available_memory(make_pool, monkeypatch):
    make_pool((2, 8))
    monkeypatch.setattr(system_memory, "get_available_memory", lambda: 1000)
    capacity = pool.RayPool(None, None, is_private=True).get_capacity(2)
    assert capacity.memory_bytes - (capacity.resident_bytes - system_memory.WORKER_PROCESS_BYTES) == 500


def test_peak_includes_resident_memory_and_a_copy_of_the_data_on_each_machine():
    plan, shape = build_plan(["mvl"] * 4), DataShape(1_000_000, 0, 99)
    one_machine, four_machines = (
        estimate_peak(plan, shape, PoolCapacity(4, 0, count, 123)) for count in (4, 1)
    )
    assert four_machines["data"] - one_machine["data"] == 0.75 * 8 * 100 * shape.training_row_count
    assert one_machine["resident"] == 123


def test_small_job_and_disabled_check_do_not_query_pool(monkeypatch):
    check_memory(build_plan(None), DataShape(1000, 200, 10), pool=None)
    monkeypatch.setenv("SKERRY_MEMORY_CHECK", "0")
    check_memory(build_plan(None), DataShape(10**9, 0, 10), pool=None)


@pytest.mark.parametrize(
    "start_job",
    [
        lambda: skerry.Regressor(LARGE["islands"], generations=1).fit(X, Y),
        lambda: skerry.run(LARGE | {"data": DATA}, inline=True),
        lambda: skerry.campaign({"datasets": {"d": DATA}, "methods": {"m": LARGE}}, inline=True),
    ],
    ids=["estimator", "run", "campaign"],
)
def test_every_job_type_checks_memory(monkeypatch, start_job):
    monkeypatch.setattr(InlinePool, "get_capacity", lambda *_: PoolCapacity(1, 10**8, 1))
    monkeypatch.setattr(InlinePool, "submit", pytest.fail)
    with pytest.raises(SkerryError, match="not enough memory"):
        start_job()


def test_concurrent_folds_are_checked_before_first_search(monkeypatch):
    monkeypatch.setattr(
        InlinePool,
        "get_capacity",
        lambda _, worker_count: PoolCapacity(worker_count, 2 * 10**9 // worker_count, worker_count),
    )
    monkeypatch.setattr(InlinePool, "submit", pytest.fail)
    with pytest.raises(SkerryError, match="use fewer workers"):
        skerry.run(LARGE | {"data": DATA | {"period": "week"}, "split": {"folds": 4}}, inline=True)


def test_estimate_matches_measured_peak():
    islands = [{"kind": "gsgp", "population": 300, "tree_pool": 200}]
    regressor = skerry.Regressor(islands, generations=2, validation=0).fit(X[:100], Y[:100])
    tracemalloc.start()
    regressor.fit(X, Y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (
        0.6 * peak < sum(estimate_memory(build_plan(islands), DataShape(len(Y), 0, 3)).values()) < 1.1 * peak
    )


def test_loading_parquet_releases_the_table(tmp_path):
    pd.DataFrame(np.random.default_rng(0).normal(size=(200_000, 100))).add_prefix("x").to_parquet(
        path := tmp_path / "table.parquet", compression=None, use_dictionary=False
    )
    script = f"""
import psutil
from {load_dataset.__module__} import load_dataset
from {DataSettings.__module__} import DataSettings
from skerry.coordinator.data.split import Split
before = psutil.Process().memory_info().rss
dataset = load_dataset(DataSettings(path={str(path)!r}, target="x0"))
print((psutil.Process().memory_info().rss - before) / dataset.columns.nbytes)
"""
    assert float(subprocess.check_output([sys.executable, "-c", script])) < 1.8
