"""Assignment of runs to a pool whose workers are added and lost."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

import pytest

from skerry.coordinator.campaign.config import load_campaign
from skerry.coordinator.campaign.dispatch import execute_runs
from skerry.coordinator.campaign.plan import plan_campaign
from skerry.coordinator.campaign.run_task import run_batch_task
from skerry.coordinator.campaign.store import RunFailure
from skerry.coordinator.cluster.inline import InlinePool
from skerry.coordinator.cluster.jobs import MAX_RETRIES, run_jobs
from skerry.coordinator.cluster.pool import WorkerLostError


@dataclass(eq=False)
class LostFuture:
    def get_result(self):
        raise WorkerLostError("it died")


class FakePool:
    """Has `get_size(submitted task count)` workers. A run whose seed `is_fatal` kills its worker."""

    def __init__(self, get_size, is_fatal=lambda seed: False):
        self.get_size, self.is_fatal = get_size, is_fatal
        self.workers, self.dead, self.submitted, self.put_count = defaultdict(InlinePool), set(), Counter(), 0
        self.spec_counts, self.batches = Counter(), []

    def acquire_workers(self, requested_count):
        alive = [worker for worker in range(100) if worker not in self.dead]
        return alive[: min(requested_count, self.get_size(self.submitted.total()))]

    def put_object(self, value):
        self.put_count += 1
        return value

    def submit(self, worker, function, *arguments):
        self.submitted[worker] += 1
        runs, specs = arguments[:2] if function is run_batch_task else ([], {})
        self.spec_counts[worker] += len(specs)
        self.batches.append([run.seed for run in runs])
        if worker in self.dead or any(self.is_fatal(run.seed) for run in runs):
            self.dead.add(worker)
            return LostFuture()
        return self.workers[worker].submit(0, function, *arguments)

    def wait(self, futures, requested_count=0):
        return list(futures)[::-1]

    def get_capacity(self, requested_count):
        return InlinePool().get_capacity(requested_count)


def collect_outcomes(config, pool):
    plan = plan_campaign(load_campaign(config))
    outcomes = list(execute_runs(plan, plan.manifest.list_runs(), pool))
    assert sorted(run for run, _ in outcomes) == sorted(plan.manifest.list_runs())
    return {
        run: outcome
        if isinstance(outcome, RunFailure)
        else (outcome.record.metrics["test_mae"], outcome.encoded_model)
        for run, outcome in outcomes
    }


def test_added_workers_are_used_and_dataset_is_stored_once(config):
    config["seeds"], pool = 12, FakePool(lambda submitted: 1 + submitted // 2)
    assert collect_outcomes(config, pool) == collect_outcomes(config, InlinePool())
    assert len(pool.submitted) >= 3
    assert pool.put_count == 1


def test_cached_run_spec_is_not_resent(config):
    config |= {"seeds": 12, "methods": {"naive": {"baseline": "naive"}}}
    collect_outcomes(config, pool := FakePool(lambda _: 1))
    assert pool.spec_counts[0] == 2  # The second run was queued behind the first.


def test_lost_run_is_retried(config):
    config["seeds"], fatal_flags = 8, iter([False, True, False, False, True])
    pool = FakePool(lambda _: 2, lambda _: next(fatal_flags, False))
    assert collect_outcomes(config, pool) == collect_outcomes(config, InlinePool())
    assert len(pool.dead) == 2


@pytest.mark.parametrize(("seconds", "max_batch_size"), [(0.001, 16), (0.3, 3), (0.6, 1), (math.inf, 1)])
def test_short_jobs_are_batched_except_last_ones(seconds, max_batch_size):
    pool, batch_sizes = FakePool(lambda _: 2), []

    def submit_batch(worker, batch):
        batch_sizes.append(len(batch))
        return pool.submit(worker, lambda _: ([-job for job in batch], None))

    results = list(run_jobs(pool, range(200), submit_batch, estimate_seconds=lambda _: seconds))
    assert sorted(results) == [(job, -job) for job in range(200)]
    assert max(batch_sizes) == max_batch_size
    assert batch_sizes[-4:] == [1] * 4


def test_run_that_kills_workers_does_not_fail_its_batch(config):
    config |= {"seeds": 40, "methods": {"naive": {"baseline": "naive"}}}
    pool = FakePool(lambda _: 1, lambda seed: seed == 5)
    failures = {
        run.seed: outcome.cause
        for run, outcome in collect_outcomes(config, pool).items()
        if isinstance(outcome, RunFailure)
    }
    assert list(failures) == [5]
    assert failures[5].endswith("/5 after 3 retries: it died")
    assert len(pool.dead) == 1 + MAX_RETRIES
    assert any(5 in batch and len(batch) > 1 for batch in pool.batches)


def test_islands_are_distributed_when_runs_are_few(config):
    method = {"search": {"generations": 12, "population": 10}, "islands": ["gsgp", "hybrid", "gsgp"]}
    config |= {"seeds": 2, "methods": {"m": method}}
    pool = FakePool(lambda _: 8)
    assert collect_outcomes(config, pool) == collect_outcomes(config, InlinePool())
    assert len(pool.submitted) == 3
