"""`skerry.run`: the main search, the folds and null runs, the evaluation, and the output files."""

import logging
import signal
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from skerry.coordinator.cluster.factory import open_pool
from skerry.coordinator.cluster.pool import Pool
from skerry.coordinator.cluster.process_state import override_sigterm
from skerry.coordinator.cluster.thread_limits import limit_threads
from skerry.coordinator.config import ConfigSource, RunConfig, load_config
from skerry.coordinator.data.split import Split
from skerry.coordinator.holdout.evaluation import FittedSplit, HoldoutEvaluation
from skerry.coordinator.holdout.repeated_searches import SearchJobResult, run_search_jobs
from skerry.coordinator.holdout.run_context import RunContext, SearchJob, prepare_run
from skerry.coordinator.mining.delivery import build_delivery
from skerry.coordinator.model import Model
from skerry.coordinator.search.driver import run_search
from skerry.coordinator.search.memory_estimate import DataShape, check_memory
from skerry.coordinator.search.result import SearchResult
from skerry.coordinator.search.state import SearchState
from skerry.coordinator.storage.directory import lock_directory
from skerry.coordinator.storage.run_identity import RunIdentity
from skerry.coordinator.storage.run_store import REPORT_NAME, FinalSearchState, RunStore
from skerry.coordinator.storage.summary import summarize_mining, summarize_run
from skerry.engine.errors import SkerryError
from skerry.islands.warmup import log_pending_compilation, warm_up

type Callback = Callable[[SearchResult], Any]

_UNFINISHED_STOP_REASONS = ("interrupted", "callback")

_log = logging.getLogger("skerry")


@dataclass(frozen=True)
class RunResult:
    """The champion, the content of `summary.json`, and the output directory."""

    model: Model
    summary: dict[str, Any]
    out: Path | None

    @property
    def factors(self) -> pd.DataFrame:
        """A row for each factor of a mined model, with its formula and metrics. Other runs have none."""
        return pd.DataFrame(self.summary.get("factors", []))


def run(
    config: ConfigSource | RunConfig,
    out: str | PathLike[str] | None = None,
    workers: int | None = None,
    address: str | None = None,
    inline: bool = False,
    report: bool = True,
    callback: Callback | None = None,
) -> RunResult:
    """Run the search of `config`, and evaluate its champion on the test rows. `out` is the output directory.

    The same `config` and `out` resume a run, and a larger budget continues it. Without `out`, nothing is
    written. `callback` receives each epoch's result, and stops the search by returning True. On
    KeyboardInterrupt, the best model so far is saved before the exception propagates.
    """
    config = config if isinstance(config, RunConfig) else load_config(config)
    store = None if out is None else RunStore(Path(out))
    stored_identity = store.read_identity() if store else None
    context, split, jobs = prepare_run(config, stored_identity.data_hash if stored_identity else None)
    with (
        lock_directory(store.path) if store else nullcontext(),
        override_sigterm(signal.default_int_handler),
        limit_threads(),  # The final fits run in this process, and must not depend on its core count.
    ):
        checkpoint = None
        if store:
            identity = RunIdentity.from_config(config, context.dataset.digest)
            store.check_identity(identity)
            if identity == store.read_identity() and (stored_results := store.load_results()):
                _log.info("This run has already finished.")
                if report and not (store.path / REPORT_NAME).exists():
                    _write_report(store)
                return RunResult(*stored_results, store.path)
            checkpoint = _load_checkpoint(context, store)
            store.write_identity(identity)
        log_pending_compilation(context.plan.kinds)
        with open_pool(workers, address, inline, partial(warm_up, context.plan.kinds)) as pool:
            if jobs:
                largest = max((job.split for job in jobs), key=lambda split: len(split.train))
                check_memory(context.plan, DataShape.from_split(context.dataset, largest), pool, len(jobs))
            search = _run_main_search(context, split, pool, store, checkpoint, callback)
            for note in search.notes:
                _log.info("note: %s", note)
            if store:
                store.save_model(search.model)
            search, job_results = _run_jobs(context, search, jobs, pool, store)
        folds = [FittedSplit(job_results[job].model, job.split) for job in job_results if job.kind == "fold"]
        main_fit = FittedSplit(search.model, search.split)
        evaluation = HoldoutEvaluation(context.dataset, context.evaluation_settings, main_fit, folds)
        summary, model = summarize_run(config, search, evaluation, job_results), search.model
        if search.plan.is_mining:
            model, factors = build_delivery(search.factor_combination, context.dataset, search.split)
            summary |= summarize_mining(search, evaluation, model, factors)
        if store:
            store.save_model(model)
            store.save_results(search, evaluation, summary)
            if search.stopped == "interrupted":
                raise KeyboardInterrupt
            if search.stopped not in _UNFINISHED_STOP_REASONS:
                store.mark_finished()
            if report:
                _write_report(store)
    return RunResult(model, summary, store.path if store else None)


def _load_checkpoint(context: RunContext, store: RunStore) -> SearchState | None:
    if (checkpoint := store.load_checkpoint()) and not context.is_within_budget(checkpoint):
        raise SkerryError(
            f"{store.path} contains a run that is already at generation {checkpoint.generation}, but this "
            f"budget ends at generation {context.plan.last_generation}; use another output directory"
        )
    return checkpoint


def _run_main_search(
    context: RunContext,
    split: Split,
    pool: Pool,
    store: RunStore | None,
    checkpoint: SearchState | None,
    callback: Callback | None,
) -> SearchResult:
    """Run the search on `split` from `checkpoint`, unless `store` has its final state for this budget."""
    dataset, imputation = context.dataset, context.imputation
    if store and (final := store.load_final_state()) and final.budget == context.budget:
        plan = context.make_plan(split, final.state)
        result = SearchResult.from_state(plan, final.state, dataset, split, imputation)
        return replace(result, is_complete=False, stopped=final.stopped)
    plan = context.make_plan(split, checkpoint)
    latest_result: SearchResult | None = None

    def handle_epoch(result: SearchResult) -> Any:
        nonlocal latest_result
        latest_result = result
        if store and result.is_complete:
            store.save_checkpoint(result.state)
        return callback and callback(result)

    _log.info(
        "%s on %s training rows of %d features.",
        f"Resuming at generation {checkpoint.generation}" if checkpoint else "Searching",
        f"{len(split.train):,}",
        len(dataset.feature_names),
    )
    try:
        result = run_search(
            plan, dataset, split, pool, imputation=imputation, callback=handle_epoch, resume=checkpoint
        )
    except KeyboardInterrupt:
        if not (store and latest_result):
            raise
        result = replace(latest_result, stopped="interrupted")
    finally:
        if store:
            store.flush_checkpoint()
    if store and result.stopped not in _UNFINISHED_STOP_REASONS:
        store.save_final_state(FinalSearchState(context.budget, result.state, result.stopped))
    return result


def _run_jobs(
    context: RunContext, search: SearchResult, jobs: Sequence[SearchJob], pool: Pool, store: RunStore | None
) -> tuple[SearchResult, dict[SearchJob, SearchJobResult]]:
    """Run `jobs` after a finished `search`. On an interrupt, mark `search` and return no job results."""
    if search.stopped in _UNFINISHED_STOP_REASONS:
        return search, {}
    try:
        results = dict(run_search_jobs(context, jobs, pool, store))
    except KeyboardInterrupt:
        if not store:
            raise
        return replace(search, stopped="interrupted"), {}
    return search, {job: results[job] for job in jobs}


def _write_report(store: RunStore) -> None:
    from skerry.coordinator.report.run_page import write_run_report  # Matplotlib is slow to import.

    write_run_report(store.path)
