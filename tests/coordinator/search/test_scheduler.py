"""A search on a pool that loses workers and payloads at seeded times."""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest

from skerry.coordinator.cluster.inline import InlinePool
from skerry.coordinator.cluster.pool import WorkerLostError
from skerry.coordinator.config import AlgorithmConfig, validate_settings
from skerry.coordinator.data.conversion import from_arrays
from skerry.coordinator.data.settings import SplitSettings
from skerry.coordinator.data.split import split_rows
from skerry.coordinator.search.driver import run_search
from skerry.coordinator.search.plan import make_plan
from skerry.coordinator.search.scheduler import MAX_RETRIES, IslandScheduler
from skerry.engine.errors import SkerryError
from skerry.islands.host import IslandHost
from skerry.islands.settings import ROW_WISE_KINDS


@dataclass(eq=False)
class FailedFuture:
    cause: str
    payload: Any = None

    def get_result(self):
        raise WorkerLostError(self.cause)


class FlakyPool:
    """Three workers. A task may lose its worker, another worker, a payload or its result."""

    def __init__(self, seed, rate):
        self.random, self.rate = random.Random(seed), rate
        self.alive, self.inline_pools, self.faults = [0, 1, 2], defaultdict(InlinePool), Counter()

    def acquire_workers(self, requested_count):
        return self.alive[:requested_count]

    def put_object(self, value):
        return value

    def submit(self, worker, task, context, request, *payloads):
        faults = ["worker", "other", "result", *["payload"] * bool(payloads)]
        fault = self.random.choice(faults) if self.random.random() < self.rate else None
        self.faults[fault] += 1
        if fault in ("worker", "other") and worker in self.alive:
            self.alive.append(self.alive[-1] + 1)
            self.alive.remove(worker if fault == "worker" else self.random.choice(self.alive[:-1]))
        if worker not in self.alive or fault == "payload":
            return FailedFuture("worker exited")
        future = self.inline_pools[worker].submit(0, task, context, request, *payloads)
        return FailedFuture("result was lost") if fault == "result" else future

    def wait(self, futures, requested_count=0):
        return self.random.sample(list(futures), self.random.randint(1, len(futures)))


def run_test_search(pool, topology="ring"):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    dataset = from_arrays(X, X[:, 0] * X[:, 1] + rng.normal(size=200), np.arange(200) // 10)
    keys = {
        "search": {"generations": 12, "population": 4},
        "migration": {"topology": topology, "every": 3, "hall_of_fame": 1},
        "islands": list(ROW_WISE_KINDS),
    }
    split = split_rows(dataset, SplitSettings(), 0)
    plan = make_plan(validate_settings(AlgorithmConfig, keys), dataset, split, 0)
    result = run_search(plan, dataset, split, pool, curves=True)
    return result.model, result.history.to_csv(), result.migrations.to_csv()


@pytest.fixture
def enable_single_steps(monkeypatch):
    """Return a function that makes the scheduler advance one generation per request."""
    advance_islands = IslandScheduler.advance_islands

    def advance_stepwise(scheduler, state, target_generation, ends_epoch):
        for generation in range(state.generation, target_generation + 1):
            advance_islands(scheduler, state, generation, False)
        return advance_islands(scheduler, state, target_generation, ends_epoch)

    return lambda: monkeypatch.setattr(IslandScheduler, "advance_islands", advance_stepwise)


@pytest.mark.parametrize("topology", ["ring", "star"])
def test_worker_failures_do_not_change_result(topology, enable_single_steps):
    expected, faults = run_test_search(InlinePool(), topology), Counter()
    for seed in range(6):
        if seed == 3:
            enable_single_steps()
        pool = FlakyPool(seed, 0.15 if seed < 3 else 0.04)
        assert run_test_search(pool, topology) == expected
        faults += pool.faults
    assert set(faults) == {None, "worker", "other", "result", "payload"}


def test_retries_are_bounded_and_logged(caplog):
    pool = FlakyPool(0, 0)
    pool.submit = lambda *_: FailedFuture("worker exited")
    with pytest.raises(SkerryError, match=rf"island \d in epoch 1 failed after {MAX_RETRIES} retries"):
        run_test_search(pool)
    assert f"(attempt {1 + MAX_RETRIES} of {1 + MAX_RETRIES}): worker exited" in caplog.text


def test_island_exception_is_raised_and_not_retried(monkeypatch, caplog):
    run_epoch = IslandHost.run_epoch

    def run_faulty_epoch(host, request, payloads):
        return (
            1 / 0 if (request.island_index, request.epoch) == (2, 1) else run_epoch(host, request, payloads)
        )

    monkeypatch.setattr(IslandHost, "run_epoch", run_faulty_epoch)
    with pytest.raises(ZeroDivisionError):
        run_test_search(FlakyPool(0, 0))
    assert not caplog.text
