"""Execution of a run's fold searches and null runs, one per worker at a time."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from skerry.coordinator.cluster.inline import InlinePool
from skerry.coordinator.cluster.jobs import run_jobs
from skerry.coordinator.cluster.pool import Pool, TaskFuture, WorkerState
from skerry.coordinator.data.dataset import Dataset
from skerry.coordinator.holdout.evaluation import FittedSplit, HoldoutEvaluation, to_json_safe
from skerry.coordinator.holdout.permutation import permute_targets
from skerry.coordinator.holdout.run_context import RunContext, SearchJob
from skerry.coordinator.search.driver import run_search
from skerry.coordinator.search.result import SearchResult
from skerry.coordinator.search.state import SearchState
from skerry.engine.model.model import Model

_NULL_RUN_SEED_STREAM = 0x4E554C4C
_KEEPS_DEPENDENCE_KEY = "keeps_dependence"  # In the `metrics` of a null run that used `permute_targets`.

_log = logging.getLogger("skerry")


@dataclass(frozen=True)
class SearchJobResult:
    """A job that finished under `budget`. A larger budget resumes from its `checkpoint`."""

    budget: str
    model: Model
    metrics: dict[str, Any]
    checkpoint: SearchState | None


class JobStore(Protocol):
    def load_job_result(self, job: SearchJob) -> SearchJobResult | None: ...

    def save_job_result(self, job: SearchJob, result: SearchJobResult) -> None: ...


def run_search_jobs(
    context: RunContext, jobs: Sequence[SearchJob], pool: Pool, store: JobStore | None
) -> Iterator[tuple[SearchJob, SearchJobResult]]:
    """Yield each of `jobs` with its result, in any order. Results are saved in `store` and reused from it."""

    def load_result(job: SearchJob) -> SearchJobResult | None:
        result = store.load_job_result(job) if store else None
        if result and job.kind == "null" and _KEEPS_DEPENDENCE_KEY not in result.metrics:
            # An earlier release shuffled single rows. That is valid only for independent targets, and its
            # checkpoint belongs to another permutation.
            is_valid = context.evaluation_settings.horizon == 1 and context.dataset.groups is None
            return replace(result, checkpoint=None) if is_valid else None
        return result

    pending = []
    for job in jobs:
        if (result := load_result(job)) and result.budget == context.budget:
            yield job, replace(result, checkpoint=None)
        else:
            pending.append(job)
    if not pending:
        return
    _log.info("Repeating the search for %d of %d folds and null runs.", len(pending), len(jobs))
    for worker_id in pool.acquire_workers(len(context.plan.islands)):
        pool.submit(worker_id, _clear_worker_state)
    shared_context = pool.put_object(context._replace(dataset=_encode_entities(context.dataset)))

    def submit_job(worker_id: int, batch: list[SearchJob]) -> TaskFuture:
        (job,) = batch
        checkpoint = stored.checkpoint if (stored := load_result(job)) else None
        resume = checkpoint if checkpoint and context.is_within_budget(checkpoint) else None
        return pool.submit(worker_id, run_search_task, shared_context, job, resume)

    for finished_count, (job, result) in enumerate(run_jobs(pool, pending, submit_job), 1):
        if store:
            store.save_job_result(job, result)
        _log.info("[%d/%d] %s: test IC %.4f", finished_count, len(pending), job, result.metrics["test"]["ic"])
        yield job, replace(result, checkpoint=None)


def run_search_task(
    worker_state: WorkerState, context: RunContext, job: SearchJob, resume: SearchState | None
) -> tuple[list[SearchJobResult], None]:
    """Run the complete search of `job` in the worker's process, from the checkpoint `resume` if given."""
    plan, dataset, checkpoint = context.make_plan(job.split, resume), context.dataset, resume
    if job.kind == "null":
        rng = np.random.default_rng([plan.parameters.seed, _NULL_RUN_SEED_STREAM, job.number])
        dataset = permute_targets(dataset, rng)

    def record_checkpoint(result: SearchResult) -> None:
        nonlocal checkpoint
        checkpoint = result.state if result.is_complete else checkpoint

    result = run_search(
        plan,
        dataset,
        job.split,
        InlinePool(),
        imputation=context.imputation,
        callback=record_checkpoint,
        resume=resume,
    )
    evaluation = HoldoutEvaluation(dataset, context.evaluation_settings, FittedSplit(result.model, job.split))
    metrics = evaluation.compute_split_metrics()
    metrics |= {"size": result.model.size, "generations": result.generations}
    if job.kind == "null":
        metrics[_KEEPS_DEPENDENCE_KEY] = True
    return [SearchJobResult(context.budget, result.model, to_json_safe(metrics), checkpoint)], None


def _clear_worker_state(worker_state: WorkerState) -> tuple[None, None]:
    """Free the main search's islands."""
    worker_state.clear()
    return None, None


def _encode_entities(dataset: Dataset) -> Dataset:
    """Replace entity labels with integer codes, so that workers memory-map every array of `dataset`."""
    return replace(dataset, entities=dataset.entity_indices)
