"""`run_search`: the epoch loop of one search on one split."""

import math
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from skerry.coordinator.cluster.pool import Pool
from skerry.coordinator.data.dataset import Dataset
from skerry.coordinator.data.split import Split
from skerry.coordinator.mining.scored_rows import ScoredRows
from skerry.coordinator.search.memory_estimate import DataShape, check_memory
from skerry.coordinator.search.model_selection import ModelSelector
from skerry.coordinator.search.outliers import find_target_outliers
from skerry.coordinator.search.plan import SearchPlan
from skerry.coordinator.search.result import SearchResult
from skerry.coordinator.search.scheduler import IslandScheduler
from skerry.coordinator.search.state import SearchState
from skerry.coordinator.search.stopping import StopReason, get_stop_reason
from skerry.coordinator.search.transitions import apply_epoch_results, create_initial_state
from skerry.coordinator.training_data import TrainingData
from skerry.engine.errors import SkerryError
from skerry.islands.messages import ArrowPanel, EpochResult, SearchContext

_MAX_TARGET = 1e100
_STEP_TIME_FRACTION = 0.6  # The fraction of the remaining time that one request may use.
_MIN_REMAINING_GENERATIONS = 0.8  # A generation starts only if the time for this fraction of it remains.
_MAX_SLOWDOWN = 3  # Limits the effect of a wait for a lost worker on the estimated time per generation.


class EpochStatus(NamedTuple):
    """The state after an epoch. If a budget ended the epoch early, it is incomplete and cannot be resumed."""

    state: SearchState
    is_complete: bool
    stopped: StopReason | None


def run_search(
    plan: SearchPlan,
    dataset: Dataset,
    split: Split,
    pool: Pool,
    *,
    imputation: str = "median",
    curves: bool = False,
    callback: Callable[[SearchResult], Any] | None = None,
    resume: SearchState | None = None,
) -> SearchResult:
    """Evolve the islands of `plan` on the training rows, and select the champion on the validation rows.

    With `curves`, the history also has the training and test errors of each island's best individual.
    `callback` is called after each epoch, and stops the search by returning True.
    """
    excludes_outliers = plan.adaptive and not plan.parameters.objective_class.is_ranking
    state = resume or create_initial_state(
        plan, find_target_outliers(dataset, split) if excludes_outliers else ()
    )
    result = SearchResult.from_state(plan, state, dataset, split, imputation)
    training_data, split = result.training_data, result.filtered_split
    check_memory(plan, DataShape.from_split(dataset, split, curves), pool)
    if np.abs(training_data.panel.targets).max() > _MAX_TARGET:
        raise SkerryError(f"the target {dataset.target!r} has values beyond 1e100; rescale it")
    scheduler = IslandScheduler(pool, plan, _build_context(plan, training_data, split, curves))
    for status in run_epochs(plan, scheduler, state, result.selector):
        result = replace(result, state=status.state, is_complete=status.is_complete, stopped=status.stopped)
        response = callback(result) if callback else None
        if isinstance(response, bool | np.bool_) and response and not status.stopped:
            return replace(result, stopped="callback")
    return result


def _build_context(
    plan: SearchPlan, training_data: TrainingData, split: Split, curves: bool
) -> SearchContext:
    if plan.is_mining:  # The validation rows are reserved for the choice of the combining model.
        scored = ScoredRows(training_data.dataset, split.train, split.horizon)
        panel = ArrowPanel.from_panel(scored.panel)
        return SearchContext(
            uuid.uuid4().hex, plan.parameters, panel, None, None, history=scored.build_history()
        )
    validation, monitoring = (
        ArrowPanel.from_panel(training_data.build_panel(rows)) if len(rows) else None
        for rows in (split.validation, split.test if curves else split.test[:0])
    )
    train_validation = None
    if plan.trains_on_validation:
        train_validation = ArrowPanel.from_panel(
            replace(training_data, rows=np.union1d(split.train, split.validation)).panel
        )
    training = ArrowPanel.from_panel(training_data.panel)
    return SearchContext(
        uuid.uuid4().hex, plan.parameters, training, validation, monitoring, train_validation
    )


def run_epochs(
    plan: SearchPlan, scheduler: IslandScheduler, state: SearchState, selector: ModelSelector
) -> Iterator[EpochStatus]:
    """Evolve from `state`. The clock decides only the last generation, and never what happens before it."""
    time_limit, start_time = plan.algorithm.search.seconds, time.perf_counter() - state.seconds
    generation_seconds: float | None = None
    if stopped := get_stop_reason(plan, state):
        yield EpochStatus(state, True, stopped)
    while not stopped:
        epoch_end, generation = plan.get_epoch_end(state.generation), state.generation
        target_generation, results = min(epoch_end, plan.last_generation or epoch_end), list[EpochResult]()
        if time_limit and generation_seconds is None:  # Exclude the islands' construction from the estimate.
            scheduler.advance_islands(state, generation, ends_epoch=False)
        while not results:
            now, step = time.perf_counter(), target_generation - generation
            if time_limit:
                remaining = (
                    (time_limit - (now - start_time)) / generation_seconds if generation_seconds else 1
                )
                step = min(
                    step, max(int(_STEP_TIME_FRACTION * remaining), remaining > _MIN_REMAINING_GENERATIONS)
                )
            generation += step
            results = scheduler.advance_islands(
                state, generation, generation == target_generation or not step
            )
            if step:
                generation_seconds = min(
                    (time.perf_counter() - now) / step, _MAX_SLOWDOWN * (generation_seconds or math.inf)
                )
        state = apply_epoch_results(
            plan, selector, state, results, generation, time.perf_counter() - start_time
        )
        is_timed_out = generation < target_generation or (
            time_limit
            and generation_seconds
            and time_limit - state.seconds <= _MIN_REMAINING_GENERATIONS * generation_seconds
        )
        stopped = get_stop_reason(plan, state) or ("seconds" if is_timed_out else None)
        yield EpochStatus(state, generation == epoch_end, stopped)
