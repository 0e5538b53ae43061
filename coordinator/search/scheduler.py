"""Assignment of islands to workers, and retries of an epoch whose worker is lost."""

import heapq
import logging
from collections import Counter
from dataclasses import replace
from typing import Any

from skerry.coordinator.cluster.pool import Pool, TaskFuture, WorkerLostError
from skerry.coordinator.search.plan import SearchPlan
from skerry.coordinator.search.state import HALL_OF_FAME_SOURCE, SearchState
from skerry.coordinator.search.transitions import list_immigrants
from skerry.engine.errors import SkerryError
from skerry.islands.host import run_epoch_task
from skerry.islands.messages import EpochRequest, EpochResult, SearchContext

MAX_RETRIES = 5
"""The number of times that one island's epoch is retried before the search fails."""
_REBALANCE_RATIO = 0.85  # Islands move only if that reduces the makespan to this fraction.

_log = logging.getLogger("skerry")


class IslandScheduler:
    """Runs the islands of `plan` on `pool`. Results depend on neither the assignment nor the retries."""

    def __init__(self, pool: Pool, plan: SearchPlan, context: SearchContext) -> None:
        self._pool, self._plan, self._context = pool, plan, pool.put_object(context)
        self._assignments: dict[int, int] = {}  # The worker that holds each island in its present state.
        self._reassigned: dict[int, list[int]] = {}  # The islands that each worker must release.
        self._payloads: dict[int, Any] = {}
        self._run_times = [1.0] * len(plan.islands)
        self._retry_counts: Counter[int] = Counter()
        self._sender_indices = {sender for senders in plan.senders for sender in senders}
        self._is_epoch_start = True
        pool.acquire_workers(len(plan.islands))  # Worker start-up is excluded from the search time.

    def advance_islands(
        self, state: SearchState, target_generation: int, ends_epoch: bool
    ) -> list[EpochResult]:
        """Evolve every island from `state` to `target_generation`; return the results if `ends_epoch`."""
        front = (
            [(entry.individual.size, entry.loss) for entry in state.hall_of_fame.front] if ends_epoch else []
        )
        template = EpochRequest(
            island_index=0,
            epoch=state.epoch,
            target_generation=target_generation,
            ends_epoch=ends_epoch,
            work_share=0.0,
            rebuild=None,
            immigrants=(),
            emigrant_count=0,
            front=front,
        )
        assignments = self._assign_workers(state.epoch if self._is_epoch_start else None)
        for index, worker in self._assignments.items():
            if assignments[index] != worker:
                self._reassigned.setdefault(worker, []).append(index)
        futures = {
            self._submit_request(state, template, index, assignments[index]): index for index in assignments
        }
        completed: dict[int, tuple[EpochResult, TaskFuture]] = {}
        while futures:
            lost: dict[int, WorkerLostError] = {}
            for future in self._pool.wait(futures):
                index = futures.pop(future)
                try:
                    completed[index] = future.get_result(), future
                except WorkerLostError as error:
                    lost[index] = error
            # Reassigned after the whole batch, so that none goes to a worker lost in the same batch.
            if lost:
                self._record_failures(state, lost)
                assignments = self._assign_workers()
                futures |= {
                    self._submit_request(state, template, index, assignments[index]): index for index in lost
                }
        self._is_epoch_start = ends_epoch
        if not ends_epoch:
            return []
        results = [completed[index][0] for index in range(len(completed))]
        self._payloads = {index: completed[index][1].payload for index in self._sender_indices}
        self._run_times = [result.seconds for result in results]
        self._retry_counts.clear()
        return results

    def _submit_request(
        self, state: SearchState, template: EpochRequest, index: int, worker: int
    ) -> TaskFuture:
        plan, is_resident = self._plan, self._assignments.get(index) == worker
        # Payloads carry the migrants' semantics. If one may be lost, the receiver recomputes them.
        senders = plan.senders[index]
        uses_payloads = (
            self._is_epoch_start
            and not self._retry_counts[index]
            and all(sender in self._payloads for sender in senders)
        )
        payloads = [self._payloads[sender] for sender in senders] if uses_payloads else []
        immigrants = list_immigrants(plan, state, index) if self._is_epoch_start or not is_resident else []
        request = replace(
            template,
            island_index=index,
            reassigned_islands=self._reassigned.pop(worker, ()),
            work_share=state.work_shares[index],
            rebuild=None if is_resident else (plan.islands[index], state.snapshots[index]),
            immigrants=[
                individual
                for source, individual in immigrants
                if source == HALL_OF_FAME_SOURCE or not uses_payloads
            ],
            emigrant_count=plan.algorithm.migration.migrants if index in self._sender_indices else 0,
        )
        self._assignments[index] = worker
        return self._pool.submit(worker, run_epoch_task, self._context, request, *payloads)

    def _record_failures(self, state: SearchState, lost: dict[int, WorkerLostError]) -> None:
        for index, error in lost.items():
            self._assignments.pop(index, None)
            self._retry_counts[index] += 1
            location, attempts = f"island {index} in epoch {state.epoch + 1}", self._retry_counts[index]
            _log.warning("lost %s (attempt %d of %d): %s", location, attempts, 1 + MAX_RETRIES, error)
            if attempts > MAX_RETRIES:
                raise SkerryError(f"{location} failed after {MAX_RETRIES} retries: {error}")

    def _assign_workers(self, epoch: int | None = None) -> dict[int, int]:
        """Return each island's worker. Moving an island requires a rebuild, so most assignments persist.

        Rebalancing is considered at the start of `epoch`, if it is a power of two or a worker is idle.
        """
        workers = set(self._pool.acquire_workers(len(self._run_times)))
        assignments = {index: worker for index, worker in self._assignments.items() if worker in workers}
        self._payloads = {index: payload for index, payload in self._payloads.items() if index in assignments}
        current = self._balance_load(workers, assignments)
        if epoch is not None and (epoch.bit_count() == 1 or workers - set(current.values())):
            rebalanced = self._balance_load(workers, {})
            if self._compute_makespan(rebalanced) < _REBALANCE_RATIO * self._compute_makespan(current):
                return rebalanced
        return current

    def _balance_load(self, workers: set[int], assignments: dict[int, int]) -> dict[int, int]:
        """Add the unassigned islands to `assignments`, longest run time first, on the least loaded worker."""
        loads = self._compute_loads(assignments)
        queue = sorted((loads.get(worker, 0.0), worker) for worker in workers)
        for index in sorted(
            set(range(len(self._run_times))) - set(assignments), key=lambda index: -self._run_times[index]
        ):
            load, assignments[index] = queue[0]
            heapq.heapreplace(queue, (load + self._run_times[index], assignments[index]))
        return assignments

    def _compute_loads(self, assignments: dict[int, int]) -> dict[int, float]:
        loads: dict[int, float] = {}
        for index, worker in assignments.items():
            loads[worker] = loads.get(worker, 0.0) + self._run_times[index]
        return loads

    def _compute_makespan(self, assignments: dict[int, int]) -> float:
        return max(self._compute_loads(assignments).values())
