"""`skerry.campaign`: executes the missing runs, then writes the results, comparisons and report."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from skerry.coordinator.campaign.config import CampaignConfig, load_campaign
from skerry.coordinator.campaign.dispatch import execute_runs
from skerry.coordinator.campaign.outputs import COMPARISONS_NAME, RESULTS_NAME, CampaignOutputs
from skerry.coordinator.campaign.plan import CampaignPlan, plan_campaign
from skerry.coordinator.campaign.results import CampaignTables
from skerry.coordinator.campaign.run_task import prepare_worker
from skerry.coordinator.campaign.store import CampaignStore, RunFailure, RunId
from skerry.coordinator.cluster.factory import open_pool
from skerry.coordinator.cluster.pool import Pool
from skerry.coordinator.config import ConfigSource
from skerry.coordinator.data.io.csv_writer import format_csv
from skerry.coordinator.storage.directory import lock_directory
from skerry.islands.warmup import log_pending_compilation

_log = logging.getLogger("skerry")
_MAX_LOGGED_FAILURES = 5


@dataclass(frozen=True)
class CampaignProgress:
    """Counts of the runs that were missing when the command started. `done` includes `failed`."""

    done: int
    total: int
    failed: int
    seconds: float

    @property
    def eta(self) -> float:
        """The remaining seconds, extrapolated from the mean time per run."""
        return self.seconds * (self.total - self.done) / self.done


@dataclass(frozen=True, eq=False)
class CampaignResult:
    """The contents of `results.parquet` and `comparisons.csv`, and the output directory."""

    results: pd.DataFrame
    comparisons: pd.DataFrame
    out: Path | None


def campaign(
    config: ConfigSource | CampaignConfig,
    out: str | PathLike[str] | None = None,
    workers: int | None = None,
    address: str | None = None,
    inline: bool = False,
    report: bool = True,
    callback: Callable[[CampaignProgress], Any] | None = None,
) -> CampaignResult:
    """Run every method of `config` on every dataset with every seed, and compare the methods.

    Runs are stored in the directory `out`, if set, and those already there are reused. The results include
    the cause of each failed run. `callback` receives the progress after each run is stored.
    """
    settings = config if isinstance(config, CampaignConfig) else load_campaign(config)
    plan = plan_campaign(settings)
    with ExitStack() as stack:
        store = CampaignStore(Path(stack.enter_context(TemporaryDirectory()) if out is None else out))
        stack.enter_context(lock_directory(store.path))
        _check_output_directory(store, settings, report)
        missing = list(store.find_missing_runs(runs := plan.manifest.list_runs()))
        CampaignOutputs(store).save_index()
        store.write_manifest(plan.manifest)
        _log.info("%s runs, of which %s are to do.", f"{len(runs):,}", f"{len(missing):,}")
        if missing:
            keys = {run.key for run in missing} & plan.search_plans.keys()
            if kinds := frozenset(kind for key in keys for kind in plan.search_plans[key].kinds):
                log_pending_compilation(kinds)
            with open_pool(workers, address, inline, partial(prepare_worker, kinds)) as pool:
                _execute_and_store_runs(plan, missing, store, pool, callback)
        results, comparisons = write_results(store, report and out is not None)
    return CampaignResult(results, comparisons, None if out is None else store.path)


def count_pending_runs(config: CampaignConfig, out: Path | None, report: bool = True) -> pd.DataFrame:
    """Return the total and pending run counts of each dataset and method, without writing any file."""
    manifest = plan_campaign(config).manifest
    missing = set(manifest.list_runs())
    if out is not None:
        _check_output_directory(store := CampaignStore(out), config, report)
        missing = set(store.find_missing_runs(manifest.list_runs()))
    rows = []
    for experiment in manifest.experiments:
        runs = set(map(experiment.get_run_id, manifest.seeds))
        rows.append((experiment.dataset, experiment.method, len(runs), len(runs & missing)))
    return pd.DataFrame(rows, columns=["dataset", "method", "runs", "to do"])


def write_results(store: CampaignStore, report: bool = True) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Write the results and comparisons of the stored runs and, if `report` is true, the report."""
    from skerry.coordinator.campaign.comparisons import compare_methods

    results, outputs = CampaignTables(store, store.read_manifest()), CampaignOutputs(store)
    outputs.check_conflicts(report)
    comparisons = compare_methods(results)
    files = {
        RESULTS_NAME: results.table.to_parquet(index=False),
        COMPARISONS_NAME: format_csv(comparisons).encode(),
    }
    outputs.replace_files(files)  # Rendering is slow, and the results are usable without it.
    if report:
        from skerry.coordinator.report.campaign_page import render_campaign_report

        outputs.replace_files(files | render_campaign_report(results, comparisons))
    return results.table, comparisons


def _check_output_directory(store: CampaignStore, config: CampaignConfig, include_report: bool) -> None:
    store.check_directory()
    paths = [Path(dataset.path).expanduser() for dataset in config.datasets.values() if dataset.path]
    CampaignOutputs(store).check_conflicts(include_report, filter(Path.exists, paths))


def _execute_and_store_runs(
    plan: CampaignPlan,
    runs: list[RunId],
    store: CampaignStore,
    pool: Pool,
    callback: Callable[[CampaignProgress], Any] | None,
) -> None:
    experiments = {experiment.key: experiment for experiment in plan.manifest.experiments}
    pool.acquire_workers(len(runs))  # Start-up time would distort the ETA.
    start_time, failure_count = time.monotonic(), 0
    for done_count, (run, outcome) in enumerate(execute_runs(plan, runs, pool), 1):
        store.save_run(run, outcome)
        if isinstance(outcome, RunFailure):
            failure_count += 1
            if failure_count <= _MAX_LOGGED_FAILURES:
                method, dataset = experiments[run.key].method, experiments[run.key].dataset
                _log.warning("%s failed on %s with seed %d: %s", method, dataset, run.seed, outcome.cause)
        if callback:
            callback(CampaignProgress(done_count, len(runs), failure_count, time.monotonic() - start_time))
