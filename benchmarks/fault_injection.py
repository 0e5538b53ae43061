"""Seeded fault injection: `python benchmarks/fault_injection.py [SEED]`. Needs root and iproute2.

A run and a campaign execute on a head and two worker nodes that cannot read the data. The driver pauses after
each epoch or batch of runs, and each fault is injected shortly after it resumes. Each job must reproduce its
inline result, rewrite no finished run and leave no process running.
"""

import os
import random
import runpy
import select
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import psutil

import skerry
from skerry.engine.jit.cache import get_cache_directory

FULL_SCHEDULE = {
    "run": ["actor"] * 7 + ["node"] * 3 + ["freeze"] * 2 + ["driver"] * 3 + ["truncate"] * 2,
    "campaign": ["actor"] * 7 + ["node"] * 3 + ["freeze"] * 2 + ["driver"] * 3,
}
SHORT_SCHEDULE = {"run": ["actor", "node", "truncate"], "campaign": ["freeze", "driver"]}

_STEPS_PER_FAULT = 4
_CALLBACKS_PER_STEP = {"run": 1, "campaign": 8}  # Epochs, or runs, which arrive in batches.
_STEP_TIMEOUT_SECONDS = 180
_WORKER_EXIT_TIMEOUT_SECONDS = 60
_ROW_COUNT = 6000  # Makes migrants large enough to pass through the object store.
_WORKER_PROCESS_TITLE = "ray::WorkerActor"
_CLUSTER_SCRIPT = Path(__file__).parents[1] / "deploy" / "local_cluster.py"
_DATA_TOML = 'path = "panel.csv"\ntarget = "y"\nperiod = "week"\n'
_ISLANDS_TOML = """islands = [
    { kind = "mvl", population = 4, tries = 30 },
    { kind = "hybrid", population = 10, crossover = 0.1 },
    { kind = "slim", population = 10 },
    { kind = "open", population = 5, tries = 10 },
]
"""
_DRIVER_SOURCE = """
import sys, skerry
def wait_for_input(progress):
    if sys.argv[1] == "run" or progress.done % int(sys.argv[4]) == 0:
        print(flush=True)
        sys.stdin.readline()
getattr(skerry, sys.argv[1])(sys.argv[2], sys.argv[3], address="auto", report=False, callback=wait_for_input)
"""


class FaultToleranceError(Exception):
    """A job failed, changed its result, lost a finished run or leaked a process."""


def write_job_files(directory: Path, step_count: int) -> None:
    """Write a panel, a `run.toml` of `step_count` epochs and a `campaign.toml` of `step_count` runs."""
    a, b, c, noise = np.random.default_rng(0).normal(size=(4, _ROW_COUNT))
    table = pd.DataFrame({"week": np.arange(_ROW_COUNT) // 100, "a": a, "b": b, "c": c, "y": a * b + noise})
    table.to_csv(directory / "panel.csv", index=False)
    (directory / "run.toml").write_text(
        f"search = {{ generations = {step_count}, copies = 3 }}\n"
        f"migration = {{ every = 1, hall_of_fame = 1 }}\n{_ISLANDS_TOML}[data]\n{_DATA_TOML}"
    )
    (directory / "campaign.toml").write_text(
        f"seeds = {step_count}\n[datasets.panel]\n{_DATA_TOML}[methods.mixed]\n"
        f"search = {{ generations = 2 }}\nmigration = {{ every = 1 }}\n{_ISLANDS_TOML}"
    )


def read_outputs(output_directory: Path) -> dict[str, Any]:
    """Return every model and table in `output_directory` by name, without the `seconds` columns."""
    models = {
        str(path.relative_to(output_directory)): path.read_bytes()
        for path in output_directory.rglob("model.json")
    }
    return models | {
        path.name: pd.read_parquet(path).drop(columns="seconds", errors="ignore").to_csv()
        for path in output_directory.glob("*.parquet")
    }


def compute_inline_outputs(kind: str, directory: Path) -> dict[str, Any]:
    """Execute the job of `kind` ("run" or "campaign") in `directory` without Ray, and read its outputs."""
    output_directory = directory / f"inline-{kind}"
    getattr(skerry, kind)(directory / f"{kind}.toml", output_directory, inline=True, report=False)
    return read_outputs(output_directory)


class JobController:
    """Steps the driver of a run or a campaign on `cluster`, and injects faults into it."""

    def __init__(self, cluster: Any, worker_nodes: list[int], kind: str, directory: Path) -> None:
        self.output_directory = directory / kind
        self._cluster, self._worker_nodes = cluster, worker_nodes
        arguments = kind, directory / f"{kind}.toml", self.output_directory, str(_CALLBACKS_PER_STEP[kind])
        self._command = cluster.build_command(sys.executable, "-c", _DRIVER_SOURCE, *arguments)
        self._stderr_path = directory / "stderr"
        self._result_mtimes: dict[Path, int] = {}
        self._start_driver()

    def wait_for_pause(self) -> bool:
        """Block until the driver pauses or exits, and return whether it paused."""
        assert self._driver.stdout
        if not select.select([self._driver.stdout], [], [], _STEP_TIMEOUT_SECONDS)[0]:
            raise FaultToleranceError(f"the job timed out:\n{self._stderr_path.read_text()}")
        is_paused = bool(self._driver.stdout.readline())
        if not is_paused and self._driver.wait():
            raise FaultToleranceError(f"the job failed:\n{self._stderr_path.read_text()}")
        mtimes = {
            path: path.stat().st_mtime_ns for path in self.output_directory.glob("runs/*/*/result.json")
        }
        if not self._result_mtimes.items() <= mtimes.items():
            raise FaultToleranceError("a finished run was deleted or repeated")
        self._result_mtimes = mtimes
        return is_paused

    def resume_driver(self) -> None:
        assert self._driver.stdin
        self._driver.stdin.write(b"\n")

    def run_step(self) -> None:
        self.resume_driver()
        if not self.wait_for_pause():
            raise FaultToleranceError("the job finished before all faults were injected")

    def prepare_fault(self, fault: str) -> Callable[[], None]:
        """Return a function that injects `fault`. A worker fault selects the oldest running worker."""
        if fault in ("driver", "truncate"):
            while fault == "truncate" and not (self.output_directory / "checkpoint.previous.json").exists():
                time.sleep(1)
                self.run_step()
            return lambda: self._restart_driver(truncate_checkpoint=fault == "truncate")
        while not (
            workers := self._find_workers()
        ):  # The driver stores pending results before replacing any.
            self.run_step()
        worker = min(workers, key=lambda process: (_is_stopped(process), process.create_time()))
        if fault == "node":
            self._worker_nodes[self._worker_nodes.index(workers[worker])] = self._cluster.add_node()
            return lambda: self._cluster.kill_node(workers[worker])
        return lambda: worker.suspend() if fault == "freeze" else worker.kill()

    def wait_for_worker_exit(self) -> None:
        deadline = time.monotonic() + _WORKER_EXIT_TIMEOUT_SECONDS
        while workers := self._find_workers():
            if time.monotonic() > deadline:
                raise FaultToleranceError(f"workers are still running after their driver exited: {workers}")
            time.sleep(0.1)

    def _start_driver(self) -> None:
        with self._stderr_path.open("ab") as stderr_file:
            self._driver = subprocess.Popen(
                self._command,
                env=self._cluster.build_environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr_file,
                bufsize=0,
            )

    def _restart_driver(self, truncate_checkpoint: bool) -> None:
        self._driver.kill()
        self._driver.communicate()
        if truncate_checkpoint and (path := self.output_directory / "checkpoint.json").exists():
            os.truncate(path, path.stat().st_size // 2)
        self.wait_for_worker_exit()
        self._start_driver()

    def _find_workers(self) -> dict[psutil.Process, int]:
        """Return the node index of each worker process."""
        workers = {}
        for node_index in self._worker_nodes:
            for process_id in self._cluster.list_process_ids(node_index):
                with suppress(psutil.Error):
                    process = psutil.Process(process_id)
                    if "".join(process.cmdline()).startswith(_WORKER_PROCESS_TITLE):
                        workers[process] = node_index
        return workers


def _is_stopped(process: psutil.Process) -> bool:
    return bool(process.status() == psutil.STATUS_STOPPED)


def _run_with_faults(job: JobController, faults: Sequence[str], rng: random.Random) -> None:
    job.wait_for_pause()
    for fault in rng.sample(faults, len(faults)):
        inject_fault = job.prepare_fault(fault)
        job.resume_driver()
        time.sleep(rng.uniform(0, 0.05))
        inject_fault()
        job.wait_for_pause()
        for _ in range(_STEPS_PER_FAULT - 1):
            job.run_step()
    job.resume_driver()
    while job.wait_for_pause():
        job.resume_driver()
    job.wait_for_worker_exit()


def run_fault_schedule(schedule: Mapping[str, Sequence[str]], seed: int) -> Counter[str]:
    """Inject the faults that `schedule` lists for each job kind. Count them, and their log entries."""
    variables = {
        "SKERRY_PATIENCE": "10",
        "SKERRY_CACHE": str(get_cache_directory().parent),  # Avoids a compilation on each new node.
        "RAY_health_check_period_ms": "300",
        "RAY_health_check_initial_delay_ms": "0",
    }
    counts, rng, worker_nodes = Counter[str](), random.Random(seed), [1, 2]
    open_local_cluster = runpy.run_path(str(_CLUSTER_SCRIPT))["open_local_cluster"]
    with (
        TemporaryDirectory() as directory_name,
        patch.dict(os.environ, variables),
        open_local_cluster(node_count=2, hidden_directories=[directory_name]) as cluster,
    ):
        directory = Path(directory_name)
        for kind, faults in schedule.items():
            write_job_files(directory, _CALLBACKS_PER_STEP[kind] * _STEPS_PER_FAULT * (len(faults) + 2))
            expected = compute_inline_outputs(kind, directory)
            job = JobController(cluster, worker_nodes, kind, directory)
            _run_with_faults(job, faults, rng)
            if (actual := read_outputs(job.output_directory)) != expected:
                names = [name for name in expected | actual if actual.get(name) != expected.get(name)]
                raise FaultToleranceError(f"the outputs {names} differ from those of the inline {kind}")
            log = (job.output_directory / "faults.log").read_text()
            counts.update(faults, faults=len(faults), retries=log.count("(attempt "))
            counts.update(detected=log.count("Ray worker") + log.count("is damaged"))
        process_ids = [
            pid for node_index in (0, *worker_nodes) for pid in cluster.list_process_ids(node_index)
        ]
        processes = list(map(psutil.Process, process_ids))
    if running := psutil.wait_procs(processes, timeout=30)[1]:
        raise FaultToleranceError(f"processes are still running after the cluster stopped: {running}")
    return counts


if __name__ == "__main__":
    print(dict(run_fault_schedule(FULL_SCHEDULE, int(sys.argv[1]) if sys.argv[1:] else 0)))
