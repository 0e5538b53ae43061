"""Parallelism of a campaign: one worker per run, or one run at a time with its islands on all workers."""

from collections.abc import Iterator, Sequence
from functools import cache
from math import inf
from typing import Any

from skerry.coordinator.campaign.config import prefix_errors
from skerry.coordinator.campaign.plan import CampaignPlan
from skerry.coordinator.campaign.run_task import execute_run, make_run_failure, run_batch_task
from skerry.coordinator.campaign.store import RunId, RunOutcome, RunSuccess
from skerry.coordinator.cluster.jobs import run_jobs
from skerry.coordinator.cluster.pool import Pool, TaskFuture
from skerry.coordinator.cluster.thread_limits import limit_threads
from skerry.coordinator.search.memory_estimate import DataShape, check_memory


def execute_runs(plan: CampaignPlan, runs: Sequence[RunId], pool: Pool) -> Iterator[tuple[RunId, RunOutcome]]:
    """Yield each of `runs` with its outcome, in order of completion. Outcomes do not depend on `pool`."""
    is_sequential = _prefers_island_parallelism(plan, runs, pool)
    _check_run_memory(plan, runs, pool, is_sequential)
    return (_run_sequentially if is_sequential else _run_concurrently)(plan, runs, pool)


def _prefers_island_parallelism(plan: CampaignPlan, runs: Sequence[RunId], pool: Pool) -> bool:
    """Return whether the islands of one run would use more workers than all `runs` together.

    A run with a time budget always gets one core, so that methods stay comparable.
    """
    search_plans = [plan.search_plans.get(key) for key in {run.key for run in runs}]
    island_count = min(
        len(search_plan.islands) if search_plan and not search_plan.algorithm.search.seconds else 1
        for search_plan in search_plans
    )
    return island_count > len(runs) and len(pool.acquire_workers(island_count)) > len(runs)


def _check_run_memory(plan: CampaignPlan, runs: Sequence[RunId], pool: Pool, is_sequential: bool) -> None:
    keys = {run.key for run in runs} & plan.search_plans.keys()
    metadata_by_name = {metadata.name: metadata for metadata in plan.manifest.datasets}
    for experiment in plan.manifest.experiments:
        if (key := experiment.key) in keys:
            metadata = metadata_by_name[experiment.dataset]
            shape = DataShape(
                *metadata.row_counts[:2], metadata.feature_count, plan.run_specs[key].has_curves
            )
            with prefix_errors(f"methods.{experiment.method} on {experiment.dataset}"):
                check_memory(plan.search_plans[key], shape, pool, 0 if is_sequential else len(runs))


def _run_sequentially(
    plan: CampaignPlan, runs: Sequence[RunId], pool: Pool
) -> Iterator[tuple[RunId, RunOutcome]]:
    for run in runs:
        spec = plan.run_specs[run.key]
        with limit_threads():
            outcome = execute_run(spec, run.seed, plan.datasets[spec.data_hash], pool)
        yield run, outcome


def _run_concurrently(
    plan: CampaignPlan, runs: Sequence[RunId], pool: Pool
) -> Iterator[tuple[RunId, RunOutcome]]:
    assignments: dict[RunId, int] = {}
    cached: set[tuple[int, str]] = set()  # (worker ID, key of a run spec or dataset in that worker's state)
    latest_seconds: dict[str, float] = {}  # By run key.

    @cache
    def put_dataset(data_hash: str) -> Any:
        return pool.put_object(plan.datasets[data_hash])

    def submit_batch(worker_id: int, batch: list[RunId]) -> TaskFuture:
        assignments.update(dict.fromkeys(batch, worker_id))
        specs = {key: plan.run_specs[key] for key, _ in batch if (worker_id, key) not in cached}
        hashes = list(
            {spec.data_hash for spec in specs.values() if (worker_id, spec.data_hash) not in cached}
        )
        return pool.submit(worker_id, run_batch_task, batch, specs, hashes, *map(put_dataset, hashes))

    def estimate_seconds(run: RunId) -> float:
        return latest_seconds.get(run.key, inf)

    for run, outcome in run_jobs(pool, runs, submit_batch, make_run_failure, estimate_seconds):
        worker_id = assignments.pop(run)
        if isinstance(outcome, RunSuccess):
            cached |= {(worker_id, run.key), (worker_id, plan.run_specs[run.key].data_hash)}
            latest_seconds[run.key] = outcome.record.metrics["seconds"]
        yield run, outcome
