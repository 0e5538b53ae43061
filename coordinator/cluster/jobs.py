"""Execution of independent jobs on a pool, with batching and retries."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import accumulate, islice
from math import inf
from typing import Any

from skerry.coordinator.cluster.inline import InlinePool
from skerry.coordinator.cluster.pool import Pool, TaskFuture, WorkerLostError
from skerry.engine.errors import SkerryError

MAX_RETRIES = 3
"""How often a job is resubmitted after its worker is lost."""

# Short jobs are batched, since each task costs the coordinator about a millisecond.
_MAX_BATCH_SECONDS = 1.0
_MAX_BATCH_SIZE = 16
_MIN_PENDING_BATCHES_PER_WORKER = 3

_log = logging.getLogger("skerry")


def _raise_error(error: Exception) -> Any:
    raise error


def run_jobs[Job: Hashable](
    pool: Pool,
    jobs: Iterable[Job],
    submit_batch: Callable[[int, list[Job]], TaskFuture],
    handle_error: Callable[[Exception], Any] = _raise_error,
    estimate_seconds: Callable[[Job], float] = lambda _: inf,
) -> Iterator[tuple[Job, Any]]:
    """Yield each job with its result, in order of completion. Messages identify a job by `str(job)`.

    `submit_batch(worker_id, batch)` submits a task that returns a list with one result per job. Jobs are
    batched according to `estimate_seconds`, but retried one by one. `handle_error` returns the result of a
    job that has used up its retries, or that raised anything but a `SkerryError`.
    """
    pending, failure_counts = deque(jobs), Counter[Job]()
    running: dict[TaskFuture, tuple[int, list[Job]]] = {}  # In order of submission.
    while requested_count := len(pending) + len(running):
        task_counts = Counter(worker_id for worker_id, _ in running.values())
        for worker_id, max_size in _find_free_slots(pool, task_counts, len(pending)):
            cumulative_seconds = accumulate(
                inf if failure_counts[job] else estimate_seconds(job) for job in islice(pending, max_size)
            )
            batch_size = max(1, sum(seconds <= _MAX_BATCH_SECONDS for seconds in cumulative_seconds))
            batch = [pending.popleft() for _ in range(batch_size)]
            running[submit_batch(worker_id, batch)] = worker_id, batch
        completed = set(pool.wait(running, requested_count if pending else 0))
        for future in [future for future in running if future in completed]:
            if future not in running:
                continue
            worker_id, batch = running.pop(future)
            try:
                results = future.get_result()
            except WorkerLostError as error:
                # The failure counts against the running task only, not against those queued behind it.
                queued = [other for other, (other_id, _) in running.items() if other_id == worker_id]
                pending.extendleft(job for other in queued for job in running.pop(other)[1])
                failure_counts.update(batch)
                attempt, names = failure_counts[batch[0]], ", ".join(map(str, batch))
                _log.warning("lost %s (attempt %d of %d): %s", names, attempt, 1 + MAX_RETRIES, error)
                if attempt <= MAX_RETRIES:
                    pending.extendleft(batch)
                    continue
                message = f"gave up on {names} after {MAX_RETRIES} retries: {error}"
                results = [handle_error(SkerryError(message))]
            except SkerryError:
                raise
            except Exception as error:
                results = [handle_error(error)] * len(batch)
            yield from zip(batch, results, strict=True)


def _find_free_slots(pool: Pool, task_counts: Counter[int], pending_count: int) -> list[tuple[int, int]]:
    """Return (worker ID, maximum batch size) for each task that can be submitted now.

    While many jobs are pending, a worker has a second task queued, which runs while the coordinator stores
    the result of the first. Batch sizes decrease to 1, so that the workers finish together.
    """
    worker_ids = pool.acquire_workers(pending_count + task_counts.total()) if pending_count else ()
    min_batch_count = _MIN_PENDING_BATCHES_PER_WORKER * len(worker_ids)
    is_pipelined = pending_count > min_batch_count and not isinstance(pool, InlinePool)
    max_size = min(_MAX_BATCH_SIZE, pending_count // min_batch_count) if is_pipelined else 1
    return [
        (worker_id, max_size)
        for queue_depth in range(1 + is_pipelined)
        for worker_id in worker_ids
        if task_counts[worker_id] <= queue_depth
    ][:pending_count]
