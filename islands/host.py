"""Execution of epoch requests on the islands of one worker."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from skerry.islands.individual import Individual, Migrant
from skerry.islands.messages import EpochRequest, EpochResult, SearchContext, ValidatedCandidate
from skerry.islands.migration import build_migrant, from_arrow, to_arrow
from skerry.islands.problem import Problem
from skerry.islands.protocol import Island
from skerry.islands.registry import ISLAND_KINDS, IslandKind, create_island
from skerry.islands.validation import compute_learning_curve, compute_validation_parts


@dataclass
class _HostedIsland:
    island: Island
    kind: IslandKind
    problem: Problem
    result: EpochResult | None = None  # None between epochs.


class IslandHost:
    """Holds a worker's islands between requests. No island has access to the held-out rows."""

    def __init__(self, context: SearchContext) -> None:
        self.search_id, parameters = context.search_id, context.parameters
        self._problem = Problem(context.training.to_panel(), parameters, context.history)
        self._refit_problem = (
            Problem(context.train_validation.to_panel(), parameters)
            if context.train_validation
            else self._problem
        )
        self._validation = context.validation and parameters.create_objective(context.validation.to_panel())
        self._monitoring_panel = context.monitoring and context.monitoring.to_panel()
        self._islands: dict[int, _HostedIsland] = {}

    def run_epoch(
        self, request: EpochRequest, payloads: Sequence[pa.Buffer]
    ) -> tuple[EpochResult | None, pa.Buffer | None]:
        """Execute `request`, and return the result and the serialized emigrants if it ends the epoch.

        `payloads` are the serialized emigrants of the islands that send to this one.
        """
        start_time = time.thread_time()
        for index in request.reassigned_islands:
            self._islands.pop(index, None)
        if request.rebuild:
            settings, snapshot = request.rebuild
            kind = ISLAND_KINDS[settings.kind]
            problem = self._refit_problem if kind.trains_on_validation else self._problem
            island = create_island(problem, settings, request.island_index, snapshot)
            self._islands[request.island_index] = _HostedIsland(island, kind, problem)
        hosted = self._islands[request.island_index]
        island = hosted.island
        if hosted.result is None:
            hosted.result = EpochResult(island.accept_migrants(_build_immigrants(hosted, request, payloads)))
        result = hosted.result
        history = island.run_generations(request.target_generation - island.generation, request.work_share)
        result.history = np.vstack([result.history, history])
        payload = self._finish_epoch(hosted, request, result) if request.ends_epoch else None
        result.seconds += time.thread_time() - start_time
        return result if request.ends_epoch else None, payload

    def _finish_epoch(
        self, hosted: _HostedIsland, request: EpochRequest, result: EpochResult
    ) -> pa.Buffer | None:
        """Complete `result` and return the serialized emigrants."""
        island, training, payload = hosted.island, self._problem.panel, None
        validation = None if hosted.kind.trains_on_validation else self._validation
        for individual, loss_parts in island.get_candidates():
            if hosted.kind.archive != "front" or self._improves_front(individual, request.front):
                parts = (
                    compute_validation_parts(individual.graph, training, validation)
                    if validation
                    else np.empty(0)
                )
                result.candidates.append(ValidatedCandidate(individual, loss_parts, parts))
        if request.emigrant_count:
            elites = island.get_elites(request.emigrant_count)
            result.emigrants = [individual for individual, _ in elites]
            payload = to_arrow([build_migrant(*elite, island, hosted.problem) for elite in elites])
        if self._monitoring_panel:
            curves = [
                compute_learning_curve(island, training, panel)
                for panel in (training, self._monitoring_panel)
            ]
            result.history = np.column_stack([result.history, *curves])
        result.snapshot, hosted.result = island.finish_epoch(), None
        return payload

    def _improves_front(self, individual: Individual, front: Sequence[tuple[int, float]]) -> bool:
        is_dominated = any(size <= individual.size and loss <= individual.loss for size, loss in front)
        return individual.size <= self._problem.max_size and not is_dominated


def _build_immigrants(
    hosted: _HostedIsland, request: EpochRequest, payloads: Sequence[pa.Buffer]
) -> list[Migrant]:
    """Return the migrants of `payloads` and of `request`, with this migration in their provenance."""
    migrants = [migrant for payload in payloads for migrant in from_arrow(payload)]
    migrants += [
        build_migrant(individual, None, hosted.island, hosted.problem) for individual in request.immigrants
    ]
    immigrants = []
    for migrant in migrants:
        origins = migrant.individual.origins.record_migration(request.epoch, request.island_index)
        immigrants.append(replace(migrant, individual=replace(migrant.individual, origins=origins)))
    return immigrants


def run_epoch_task(
    worker_state: dict[str, Any], context: SearchContext, request: EpochRequest, *payloads: pa.Buffer
) -> tuple[Any, Any]:
    """Execute `request` as a pool task. A worker hosts the islands of one search at a time."""
    if "host" not in worker_state or worker_state["host"].search_id != context.search_id:
        worker_state.pop("host", None)  # Release the previous search's memory first.
        worker_state["host"] = IslandHost(context)
    host: IslandHost = worker_state["host"]
    return host.run_epoch(request, payloads)
