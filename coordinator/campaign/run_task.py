"""One run of a campaign. It reads and writes no files, so it can run on any node."""

import time
import traceback
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from skerry.coordinator.campaign.config import METRIC_NAMES, SPLIT_NAMES
from skerry.coordinator.campaign.store import (
    CURVE_NAMES,
    RunFailure,
    RunId,
    RunOutcome,
    RunRecord,
    RunSuccess,
)
from skerry.coordinator.cluster.inline import InlinePool
from skerry.coordinator.cluster.pool import Pool, WorkerState
from skerry.coordinator.config import AlgorithmConfig
from skerry.coordinator.data.dataset import Dataset
from skerry.coordinator.data.prices.bar_panel import BAR_PREPARATION
from skerry.coordinator.data.settings import SplitSettings
from skerry.coordinator.data.split import Split, split_rows, split_walk_forward
from skerry.coordinator.metrics.metrics import compute_metrics
from skerry.coordinator.metrics.naive_baseline import NaiveRule
from skerry.coordinator.metrics.style_factors import build_style_dataset
from skerry.coordinator.search.driver import run_search
from skerry.coordinator.search.plan import make_plan
from skerry.coordinator.search.result import SearchResult
from skerry.coordinator.training_data import TrainingData, predict_dataset
from skerry.engine.arrays import Floats, Ints
from skerry.engine.errors import SkerryError
from skerry.engine.model.serialization import encode_model
from skerry.engine.objectives.base import DEFAULT_ORDER_WEIGHT
from skerry.islands.warmup import warm_up

_MAX_CAUSE_LENGTH = 2000
_MAX_TRACEBACK_LENGTH = 20_000
_MAX_ABSOLUTE_ERROR = 1e150  # Sums of squared errors must not overflow.


@dataclass(frozen=True)
class RunSpec:
    """The inputs of an experiment's runs, apart from the dataset and the seed."""

    data_hash: str
    split: SplitSettings
    imputation: str
    learner: Any  # An `AlgorithmConfig`, a `NaiveRule` or a scikit-learn estimator.
    has_curves: bool


def prepare_worker(island_kinds: frozenset[str]) -> None:
    """Compile the kernels of `island_kinds`. Unpickling this function imports all that a run needs."""
    warm_up(island_kinds)


def run_batch_task(
    worker_state: WorkerState,
    runs: list[RunId],
    new_specs: dict[str, RunSpec],
    new_data_hashes: list[str],
    *new_datasets: Dataset,
) -> tuple[list[RunOutcome], None]:
    """Execute `runs` on a worker. Specs and datasets are sent once, and cached in `worker_state`."""
    worker_state |= new_specs | dict(zip(new_data_hashes, new_datasets, strict=True))
    outcomes = []
    for key, seed in runs:
        spec = worker_state[key]
        outcomes.append(execute_run(spec, seed, worker_state[spec.data_hash], InlinePool()))
    return outcomes, None


def execute_run(spec: RunSpec, seed: int, dataset: Dataset, pool: Pool) -> RunOutcome:
    """Fit and evaluate `spec.learner` with `seed`. An exception is returned as a `RunFailure`."""
    try:
        return _evaluate_learner(spec, seed, dataset, pool)
    except Exception as error:
        return make_run_failure(error)


def make_run_failure(error: Exception) -> RunFailure:
    """Return the message and traceback of `error`, truncated and encodable as UTF-8."""
    cause = str(error) if isinstance(error, SkerryError) else f"{type(error).__name__}: {error}"
    texts = cause[:_MAX_CAUSE_LENGTH], "".join(traceback.format_exception(error))[-_MAX_TRACEBACK_LENGTH:]
    return RunFailure(*(text.encode(errors="replace").decode() for text in texts))


def find_seed_parameters(estimator: Any) -> list[str]:
    """Return the names of the `random_state` parameters of `estimator` and its nested estimators."""
    return [name for name in estimator.get_params() if name.rpartition("__")[2] == "random_state"]


def _evaluate_learner(spec: RunSpec, seed: int, dataset: Dataset, pool: Pool) -> RunSuccess:
    """With folds, the test metrics are of their joined predictions, and all else is of the last fold."""
    splits, start_time, result = list_splits(dataset, spec.split, seed), time.perf_counter(), None
    test_predictions = np.full(len(dataset.targets), np.nan)
    for split in splits:
        if isinstance(spec.learner, AlgorithmConfig):
            plan = make_plan(spec.learner, dataset, split, seed)
            result = run_search(
                plan, dataset, split, pool, imputation=spec.imputation, curves=spec.has_curves
            )
            predictions = predict_dataset(result.model, dataset)
        else:
            predictions = _predict_baseline(spec, seed, dataset, split)
        test_predictions[split.test] = predictions[split.test]
    metrics = {"seconds": time.perf_counter() - start_time}
    parts = {
        "train": (splits[-1].train, predictions),
        "validation": (splits[-1].validation, predictions),
        "test": (np.concatenate([split.test for split in splits]), test_predictions),
    }
    if result is None:
        return RunSuccess(
            RunRecord(metrics | _compute_split_metrics(dataset, parts, DEFAULT_ORDER_WEIGHT)), None
        )
    counts = {"size": result.model.size, "generations": result.generations, "evaluations": result.evaluations}
    metrics = counts | metrics | _compute_split_metrics(dataset, parts, result.plan.parameters.order_weight)
    curves = _extract_curves(result).tobytes() if spec.has_curves else b""
    return RunSuccess(RunRecord(metrics, curves), encode_model(result.model))


def list_splits(dataset: Dataset, settings: SplitSettings, seed: int) -> list[Split]:
    """Return the walk-forward folds of one run, or else its one split."""
    return split_walk_forward(dataset, settings) if settings.folds else [split_rows(dataset, settings, seed)]


def _extract_curves(result: SearchResult) -> Floats:
    """Return, for each generation, the `CURVE_NAMES` of the island with the lowest training loss."""
    history, island_count = result.history, len(result.plan.islands)
    columns = [history[name] if name in history else np.full(len(history), np.nan) for name in CURVE_NAMES]
    curves = np.column_stack(columns).reshape(-1, island_count, len(CURVE_NAMES))
    losses = curves[:, :, 0] * (-1 if result.plan.parameters.objective_class.is_higher_better else 1)
    best_islands = np.where(np.isnan(losses), np.inf, losses).argmin(axis=1)
    return np.asarray(curves[np.arange(len(curves)), best_islands])


def _predict_baseline(spec: RunSpec, seed: int, dataset: Dataset, split: Split) -> Floats:
    """Fit a naive rule or an estimator on the training rows. Neither uses the validation rows."""
    if isinstance(spec.learner, NaiveRule):
        return spec.learner.predict(dataset, split.train)
    if BAR_PREPARATION in dataset.preparation:  # Adjusted price levels would leak later splits.
        dataset = build_style_dataset(dataset)
    return _fit_and_predict(spec.learner, seed, TrainingData(dataset, split.train, spec.imputation), split)


def _fit_and_predict(template: Any, seed: int, training_data: TrainingData, split: Split) -> Floats:
    """Fit a seeded clone of `template`, and return its predictions, with NaN for rows outside `split`."""
    from sklearn.base import clone
    from sklearn.exceptions import ConvergenceWarning

    estimator = clone(template).set_params(**dict.fromkeys(find_seed_parameters(template), seed))
    predictions = np.full(len(training_data.dataset.targets), np.nan)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        estimator.fit(training_data.panel.columns.T.copy(), training_data.panel.targets.copy())
    for rows in (getattr(split, split_name) for split_name in SPLIT_NAMES):
        if len(rows):
            features = training_data.build_panel(rows).columns.T.copy()
            predictions[rows] = np.reshape(estimator.predict(features), len(rows))
    return predictions


def _compute_split_metrics(
    dataset: Dataset, parts: dict[str, tuple[Ints, Floats]], order_weight: float
) -> dict[str, float]:
    """Return the metrics of `parts`, which has each split's rows, and predictions for all rows."""
    split_metrics: dict[str, float] = {}
    for split_name, (rows, predictions) in parts.items():
        if not (abs(predictions[rows] - dataset.targets[rows]) < _MAX_ABSOLUTE_ERROR).all():
            raise SkerryError(
                f"the predictions for the {split_name} rows are not finite, or have an error of "
                f"{_MAX_ABSOLUTE_ERROR:g} or more"
            )
        if metrics := compute_metrics(dataset, predictions, rows, order_weight):
            split_metrics |= {f"{split_name}_{name}": metrics[name] for name in METRIC_NAMES}
    return split_metrics
